import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import make_fundus, run_cli, save_image
from retina_vessels.config import load_config
from retina_vessels.data.localizer.dataset import LocalizerDataset
from retina_vessels.data.localizer.sources import load_source_images
from retina_vessels.errors import ConfigError, DataError
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.inference.localizer_inputs import CLASS_NAMES, INPUT_CHANNEL_COUNT
from retina_vessels.inference.localizer_network import (
    load_localizer_backend,
    load_pretrained_backend,
)
from retina_vessels.models.registry import get_config_path
from retina_vessels.models.serialization import Model
from retina_vessels.training.localizer_task import add_model_labels, find_localizer_samples


@pytest.fixture(scope="module")
def idrid_directory(tmp_path_factory):
    """Four photographs in IDRiD's layout. The first is annotated; the last is also a test image."""
    root = tmp_path_factory.mktemp("IDRiD")
    training = root / "1. Original Images" / "a. Training Set"
    for variant in range(4):
        save_image(training / f"IDRiD_0{variant}.jpg", make_fundus(variant))
    shutil.copy(training / "IDRiD_01.jpg", training / "IDRiD_09.jpg")
    save_image(training.with_name("b. Testing Set") / "IDRiD_55.jpg", make_fundus(3), quality=60)
    disc = np.hypot(*np.ogrid[-250:250, -91:509]) < 42
    save_image(root / "2. Groundtruths/a. Training Set/5. Optic Disc/IDRiD_00_OD.tif", disc)
    (root / "centres.csv").write_text(
        "split,image,disc_x,disc_y,fovea_x,fovea_y\n"
        "train,IDRiD_00.jpg,91,250,301,270\ntest,IDRiD_01.jpg,1,1,1,1\n"
    )
    return root


@pytest.fixture(scope="module")
def sources(idrid_directory):
    return load_source_images([idrid_directory])


def split_planes(item):
    targets, weights = np.split(item.planes[INPUT_CHANNEL_COUNT:].astype(np.float32), 2)
    return [dict(zip(CLASS_NAMES, planes, strict=True)) for planes in (targets, weights)]


def test_load_source_images_excludes_copies_and_test_images(sources):
    assert [source.image.stem for source in sources] == ["IDRiD_00", "IDRiD_01", "IDRiD_02"]


def test_load_source_images_scales_annotations(sources):
    zoom = 448 / 591
    assert sources[0].disc_diameter == pytest.approx(84 * zoom, abs=1)
    assert sources[0].fovea == pytest.approx(np.array([301 - 4, 270]) * zoom, abs=2)
    assert sources[1].disc_centre is None


def test_load_source_images_rejects_unknown_layout(tmp_path):
    save_image(tmp_path / "photo.png", make_fundus())
    with pytest.raises(DataError, match="found none"):
        load_source_images([tmp_path])


@given(st.integers(0, 10**9))
def test_dataset_item_depends_on_seed_and_index_only(sources, index):
    planes = LocalizerDataset(sources, 0)[index].planes
    assert np.isfinite(planes).all()
    assert np.array_equal(planes, LocalizerDataset(sources, 0)[index].planes)
    assert not np.array_equal(planes, LocalizerDataset(sources, 1)[index].planes)


def test_dataset_eye_target_agrees_with_landmark_targets(sources):
    dataset, eyes = LocalizerDataset(sources[:1], 0), []
    for index in range(80):
        targets, weights = split_planes(dataset[index])
        discs, foveae = (
            cv2.connectedComponentsWithStats(np.uint8(targets[name] > 0.5))[3][1:]
            for name in ("disc", "fovea")
        )
        if len(discs) == len(foveae) == 1 and weights["left_eye"].any():
            eyes.append((targets["left_eye"].any(), foveae[0, 0] > discs[0, 0]))
    assert set(eyes) == {(True, True), (False, False)}


def test_dataset_ignores_unannotated_landmarks(sources):
    dataset = LocalizerDataset(sources[1:], 0)
    for index in range(10):
        targets, weights = split_planes(dataset[index])
        assert not weights["left_eye"].any()
        assert weights["disc"][targets["fov"] == 1].max(initial=0) < 0.01


def test_add_model_labels_fills_missing_landmarks_only(sources):
    annotated, backend = sources[0], load_pretrained_backend()
    unlabelled = replace(annotated, disc_centre=None, disc_mask=None, fovea=None)
    labelled = add_model_labels(backend, unlabelled)
    assert labelled.is_disc_model_labelled
    assert labelled.disc_centre == pytest.approx(annotated.disc_centre, abs=6)
    assert labelled.fovea == pytest.approx(annotated.fovea, abs=9)
    assert add_model_labels(backend, annotated) is annotated


def test_find_localizer_samples_rejects_flip_augmentation(idrid_directory):
    changes = {"training": {"augmentation": {"flip": True}}}
    config = load_config(get_config_path("localizer")).with_changes(changes)
    with pytest.raises(ConfigError, match=r"augmentation\.flip: expected False"):
        find_localizer_samples([idrid_directory], config)


def test_train_command_writes_usable_localizer(idrid_directory, tmp_path):
    config = tmp_path / "short.yaml"
    config.write_text(
        f"extends: {get_config_path('localizer')}\n"
        "training: {steps: 2, epochs: 1, batch_size: 4, cache_size: 4, cache_refresh_count: 4, "
        "learning_rate: 0.00001, freeze_batch_norm: true}"
    )
    arguments = "--data", idrid_directory, "--out", tmp_path / "run", "--start-from", "localizer"
    process = run_cli("train", config, *arguments, "--device", "cpu")
    assert process.returncode == 0, process.stderr
    backend = load_localizer_backend(Model.load(tmp_path / "run" / "localizer.safetensors"))
    assert locate_fundus(make_fundus(), backend=backend).fov.diameter == pytest.approx(
        591, rel=0.01
    )
