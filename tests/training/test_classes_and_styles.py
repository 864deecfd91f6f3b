from dataclasses import replace

import numpy as np
import pytest

from helpers import (
    compute_f1,
    detect_dark_lines,
    make_fundus,
    make_tiny_config,
    save_image,
    thicken_mask,
)
from retina_vessels import Segmenter
from retina_vessels.data.augmented_dataset import AugmentedImageDataset
from retina_vessels.data.lesions import find_lesion_samples
from retina_vessels.data.sample import Sample
from retina_vessels.errors import ModelError
from retina_vessels.models.serialization import Model
from retina_vessels.training.trainer import Trainer

SCHEMA = {"classes": [{"name": "vessels", "value": 1}, {"name": "bright", "value": 2}]}
STYLES = {"styles": {"fine": "thin", "bold": "thick"}, "default_style": "fine"}


def make_sample(directory, variant, label, dataset="data"):
    image_path = save_image(directory / f"{variant}.png", make_fundus(variant), compress_level=1)
    label_path = save_image(directory / f"{variant}_{dataset}.png", label)
    return Sample(dataset, image_path.name, image_path, label_path, None, str(variant))


def make_two_class_masks(variant):
    vessels = detect_dark_lines(make_fundus(variant))
    return vessels, (make_fundus(variant)[..., 1] > 105) & ~vessels


def make_style_masks(variant):
    thin = detect_dark_lines(make_fundus(variant))
    return {"thin": thin, "thick": thicken_mask(thicken_mask(thin))}


def test_two_class_model_learns_from_partly_annotated_labels(tmp_path):
    samples = []
    for variant in range(5):
        vessels, bright = make_two_class_masks(variant)
        # Three of the four training labels omit the second class, and say so.
        is_partial = variant < 3
        label_map = vessels + np.uint8(2) * (bright & (not is_partial))
        sample = make_sample(tmp_path, variant, label_map)
        samples.append(replace(sample, classes=("vessels",)) if is_partial else sample)
    config = make_tiny_config(steps=300, epochs=1, learning_rate=0.02, loss={"dice": 0.5})
    channels = [["green", "local_contrast"], ["green"]]
    config = config.with_changes({"labels": SCHEMA, "preprocessing": {"channels": channels}})
    weights = Trainer(config, samples[:4], samples[4:], tmp_path / "run", device="cpu").run()

    result = Segmenter.load(weights, device="cpu:float32")(make_fundus(5))
    vessels, bright = make_two_class_masks(5)
    assert compute_f1(result.class_masks["vessels"], vessels) > 0.6
    assert compute_f1(result.class_masks["bright"], bright) > 0.6
    assert np.median(result.class_probabilities["bright"][bright]) > 0.5
    assert result.mask is result.class_masks["vessels"]


@pytest.fixture(scope="module")
def styled_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("styles")
    samples = [
        make_sample(directory, variant, mask, dataset)
        for variant in range(3)
        for dataset, mask in make_style_masks(variant).items()
    ]
    config = make_tiny_config(steps=200, epochs=1, learning_rate=0.02, loss={"dice": 0.5})
    config = config.with_changes(STYLES)
    return samples, config, Trainer(config, samples[:4], samples[4:], directory / "run").run()


def test_each_head_learns_its_own_style(styled_run):
    weights, expected = styled_run[2], make_style_masks(5)
    fine, bold = (Segmenter.load(weights, style=style)(make_fundus(5)) for style in (None, "bold"))
    assert (fine.style, bold.style) == ("fine", "bold")
    assert compute_f1(fine.mask, expected["thin"]) > compute_f1(bold.mask, expected["thin"]) + 0.05
    assert (
        compute_f1(bold.mask, expected["thick"]) > compute_f1(fine.mask, expected["thick"]) + 0.05
    )
    with pytest.raises(ModelError, match=r"\(fine, bold\), got 'medium'"):
        Segmenter.load(weights, style="medium")


@pytest.mark.parametrize(("dataset", "styles"), [("thick", {"bold": "thick"}), ("other", {})])
def test_training_keeps_only_heads_with_data(styled_run, tmp_path, dataset, styles):
    samples, config, weights = styled_run
    samples = [replace(sample, dataset=dataset) for sample in samples]
    trainer = Trainer(config, samples[:4], samples[4:], tmp_path, start_from=weights, device="cpu")
    assert trainer.progress.metadata.config.styles == styles
    expected = Model.load(weights).select_style("bold" if styles else None).network
    assert trainer.network.head.weight.equal(expected.head.weight)


def test_lesions_are_background_for_every_head(tmp_path):
    lesion = np.zeros((500, 600), bool)
    lesion[200:260, 300:360] = True
    for stem in ("IDRiD_01", "IDRiD_02"):
        save_image(tmp_path / f"1. Original Images/a. Training Set/{stem}.jpg", make_fundus())
        masks = tmp_path / "2. All Segmentation Groundtruths/a. Training Set"
        save_image(masks / f"2. Haemorrhages/{stem}_HE.tif", lesion)
        save_image(masks / f"5. Optic Disc/{stem}_OD.tif", np.roll(lesion, 100))
    samples = find_lesion_samples(tmp_path)
    assert [sample.name for sample in samples] == ["IDRiD_01.jpg"]
    dataset = AugmentedImageDataset(samples, make_tiny_config().with_changes(STYLES))
    _, target, weight, head = dataset[0].planes
    assert not target.any()
    assert np.count_nonzero(weight) == pytest.approx(lesion.sum() * (256 / 590) ** 2, rel=0.1)
    assert (head == 3).all()


def test_freeze_trunk_trains_only_the_heads(styled_run, tmp_path):
    samples, config, weights = styled_run
    config = config.with_changes({"training": {"steps": 6, "cache_size": 12, "freeze_trunk": True}})
    trainer = Trainer(config, samples[:4], samples[4:], tmp_path, start_from=weights, device="cpu")
    before = dict(Model.load(weights).network.named_parameters())
    changed = {
        name for name, value in trainer.fit().named_parameters() if not value.equal(before[name])
    }
    assert changed == {
        n for n in before if n.startswith(("decoders.0.1.", "head.", "extra_heads."))
    }


def test_dataset_inverts_angiogram_as_inference_does(tmp_path, clean_mask):
    green, fov_mask = make_fundus()[..., 1], make_fundus()[..., 0] > 60
    sample = Sample(
        "own",
        "angiogram",
        save_image(tmp_path / "image.png", (170 - green.clip(max=170)) * fov_mask),
        save_image(tmp_path / "mask.png", clean_mask),
        None,
        "subject",
    )
    contrast, target, _ = AugmentedImageDataset([sample], make_tiny_config())[0].planes
    assert contrast[target > 0.5].mean() < -0.3
