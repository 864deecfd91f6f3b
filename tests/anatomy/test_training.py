from unittest import mock

import numpy as np
import pytest
import torch

from helpers import detect_dark_lines, make_fundus, save_image
from retina_vessels.config import load_config
from retina_vessels.data.artery_vein_sources import find_labelled_samples, find_unlabelled_samples
from retina_vessels.errors import ConfigError, DataError
from retina_vessels.io import encode_label
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.models.registry import get_config_path, get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.networks import build_network
from retina_vessels.training.artery_vein_task import TASK
from retina_vessels.training.initialization import copy_weights
from retina_vessels.training.trainer import Trainer


@pytest.fixture(scope="module")
def config():
    return load_config(get_config_path("artery_vein")).with_changes(
        {
            "network": {"widths": [4, 8, 8, 8], "unshuffle": 2},
            "preprocessing": {"diameter": 256},
            "training": {
                "steps": 4,
                "epochs": 2,
                "batch_size": 2,
                "patch_size": 64,
                "cache_size": 3,
            },
        }
    )


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """A labelled set with arteries on the left and veins on the right, and an unlabelled one."""
    root = tmp_path_factory.mktemp("data")
    (root / "clinic/artery_vein").mkdir(parents=True)
    for variant in range(3):
        vessels = detect_dark_lines(make_fundus(variant))
        columns = np.arange(vessels.shape[1])
        masks = np.stack([vessels & (columns < 200), vessels & (columns > 400)])
        save_image(root / f"clinic/images/{variant}.png", make_fundus(variant), compress_level=1)
        label = encode_label(masks, ARTERY_VEIN_SCHEMA, vessels)
        (root / f"clinic/artery_vein/{variant}.png").write_bytes(label)
    for name in ("01_h", "06_h"):
        save_image(root / f"HRF/images/{name}.png", make_fundus(4), compress_level=1)
        save_image(root / f"HRF/manual1/{name}.png", detect_dark_lines(make_fundus(4)))
    return root / "clinic", root / "HRF"


def test_unlabelled_samples_exclude_test_photographs(directories):
    (sample,) = find_unlabelled_samples(directories[1])
    assert (sample.dataset, sample.image.stem, sample.vessels.stem) == ("HRF", "01_h", "01_h")


def test_loss_covers_classified_vessels_only(directories, config):
    unposed = {"flip": False, "rotate": False, "scale": [1, 1], "aperture_shift_prob": 0}
    config = config.with_changes({"training": {"augmentation": unposed}})
    dataset = TASK.build_dataset(find_labelled_samples(directories[0]), config, [])
    artery, vein, weight, _ = dataset[0].planes[-4:]
    assert 0 < weight.mean() < 0.2
    assert not weight[:, 110:150].any()
    assert np.array_equal((artery * weight)[:, :128], weight[:, :128])
    assert np.array_equal((vein * weight)[:, 128:], weight[:, 128:])


def test_shifted_aperture_cuts_loss_and_keeps_classes(directories, config):
    def sample_planes(probability):
        changes = {"training": {"augmentation": {"aperture_shift_prob": probability}}}
        samples = find_labelled_samples(directories[0])
        return TASK.build_dataset(samples, config.with_changes(changes), [])[0].planes

    whole, cut = sample_planes(0), sample_planes(1)
    assert np.array_equal(cut[-4:-2], whole[-4:-2])
    assert (cut[-1] <= whole[-1]).all()
    assert 0.3 < np.count_nonzero(cut[-1]) / np.count_nonzero(whole[-1]) < 0.99


@pytest.mark.parametrize(("start_from", "expected_count"), [(None, 2), ("artery_vein", 3)])
def test_warm_start_uses_model_labels_in_first_epoch(
    directories, tmp_path, start_from, expected_count
):
    config = load_config(get_config_path("artery_vein"))
    config = config.with_changes({"preprocessing": {"diameter": 256}})
    training, validation = TASK.find_samples(directories, config)
    with mock.patch("retina_vessels.training.trainer.PatchSampler") as sampler_class:
        Trainer(config, training, validation, tmp_path, start_from=start_from, device="cpu")
    assert len(sampler_class.call_args.args[0].sources) == expected_count


def test_relabelling_adds_both_classes_and_keeps_annotations(directories, config):
    training, validation = TASK.find_samples(directories, config)
    assert [source.coverage is None for source in training] == [False, False, True]
    assert [source.dataset for source in validation] == ["clinic"]
    model = Model.load(get_weights_path("artery_vein"))
    *annotated, relabelled = TASK.relabel(model, torch.device("cpu"), training)
    assert all(new is old for new, old in zip(annotated, training, strict=False))
    assert relabelled.coverage.any((0, 1)).all()
    assert not relabelled.coverage[~relabelled.topology.mask].any()


def test_resumed_self_training_matches_an_uninterrupted_run(directories, config, tmp_path):
    def train(name, **options):
        trainer = Trainer(config, *samples, tmp_path / name, device="cpu")
        trainer.run(**options)
        return trainer.network.state_dict()

    def interrupt(trainer):
        if trainer.progress.step == 3:
            raise KeyboardInterrupt

    samples = TASK.find_samples(directories, config)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", on_step=interrupt)
    torch.testing.assert_close(train("resumed"), train("whole"))


def test_vessel_model_initialises_the_trunk():
    config = load_config(get_config_path("artery_vein"))
    source, network = Model.load(get_weights_path("lea_unet_fast")), build_network(config).eval()
    copy_weights(source, network, config)
    inputs = torch.randn(1, 4, 32, 32)
    inputs[:, 2:] = 0
    expected = source.select_style().network.eval()
    for model in (network, expected):
        model.head = model.shuffle = torch.nn.Identity()
    torch.testing.assert_close(network(inputs), expected(inputs[:, :2]), atol=1e-4, rtol=1e-4)


def test_training_rejects_data_without_labels(directories, config, tmp_path):
    with pytest.raises(DataError, match="artery_vein/ labels, got none"):
        TASK.find_samples(directories[1:], config)
    with pytest.raises(DataError, match="found neither"):
        TASK.find_samples([tmp_path], config)
    (tmp_path / "artery_vein").mkdir()
    save_image(tmp_path / "images/alone.png", make_fundus())
    with pytest.raises(DataError, match="only one: alone"):
        TASK.find_samples([tmp_path], config)


def test_training_rejects_a_teacher(config):
    with pytest.raises(ConfigError, match=r"training\.teacher"):
        TASK.build_dataset([], config.with_changes({"training": {"teacher": "artery_vein"}}), [])
