import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from monai.transforms import Compose, Invertd, LoadImaged, RandFlipd
from skimage.measure import label as label_components

from helpers import compute_f1, detect_dark_lines, make_block_mask, make_fundus, save_image
from retina_vessels import transforms
from retina_vessels.config import AugmentationConfig, PreprocessingConfig, load_config
from retina_vessels.errors import ConfigError
from retina_vessels.inference import FindFieldOfView, build_preprocessing
from retina_vessels.models.registry import CONFIG_DIRECTORY
from retina_vessels.transforms.augmentation.pose import sample_pose
from retina_vessels.transforms.resampling import resize_image

CONFIG_PATHS = [path for path in CONFIG_DIRECTORY.rglob("*.yaml") if path.stem != "retraining"]
GREEN_CONFIG = PreprocessingConfig(diameter=257, channels=[["green"]])


def make_tensor():
    return torch.from_numpy(make_fundus().copy()).permute(2, 0, 1)


@pytest.fixture(scope="module")
def fov():
    return FindFieldOfView()(make_tensor())


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_channel_transforms_give_the_papers_values(scale):
    pixel = torch.tensor([100.0, 200, 50]).view(3, 1, 1) * scale
    expected = {"Grey": 153.5, "Red": 100, "Green": 200, "Blue": 50}
    for name, value in expected.items():
        assert getattr(transforms, name)()(pixel).item() == pytest.approx(value / 255)
    gamma = transforms.Gamma(1.2)(torch.full((1, 1, 1), 0.25))
    assert gamma.item() == pytest.approx(0.25 ** (1 / 1.2))


def test_dictionary_transforms_follow_load_imaged(photo_file):
    load = LoadImaged("image", ensure_channel_first=True)
    pipeline = Compose([load, transforms.Greend("image"), transforms.Clahed("image", clip=3)])
    result = pipeline({"image": photo_file})["image"]
    # MONAI's reader puts the width first.
    expected = cv2.createCLAHE(3, (8, 8)).apply(make_fundus()[..., 1].T.copy()) / 255
    np.testing.assert_allclose(result.numpy(), expected[None], atol=1e-6)
    assert result.meta["filename_or_obj"] == str(photo_file)


@pytest.mark.parametrize("name", ["Stretchd", "Clahed", "LocalContrastd"])
def test_dictionary_transforms_ignore_pixels_outside_fov_mask(name):
    green = transforms.Green()(make_tensor())
    fov_mask = make_tensor()[:1] > 20
    transform = getattr(transforms, name)("image")
    dark, bright = (
        transform({"image": green.where(fov_mask, border), "fov_mask": fov_mask})["image"][fov_mask]
        for border in (0.0, 1.0)
    )
    assert torch.allclose(dark, bright, atol=1e-5)
    assert dark.std() > 0.05


@pytest.mark.parametrize("name", ["Grey", "Green", "Stretch", "Clahe", "Gamma", "LocalContrast"])
def test_channel_last_input_is_rejected(name):
    with pytest.raises(ValueError, match=r"channel-first .* got shape \(500, 600, 3\)"):
        getattr(transforms, name)()(make_fundus())


@pytest.mark.parametrize("path", sorted(CONFIG_PATHS), ids=lambda path: path.stem)
def test_every_config_builds_padded_inputs(path, fov):
    config = load_config(path)
    if config.task == "localizer":
        pytest.skip("the localizer takes the whole frame")
    data = build_preprocessing(config.preprocessing)({"image": make_tensor(), "fov": fov})
    channel_count, height, width = data["image"].shape
    assert (channel_count, height % 32, width % 32) == (len(config.preprocessing.channels), 0, 0)
    assert data["fov_mask"][0].any(0).sum() == pytest.approx(
        config.preprocessing.diameter, rel=0.02
    )
    assert not data["image"][:, ~data["fov_mask"][0].bool()].any()


@pytest.mark.parametrize("steps", [["clahe"], ["green", "sharpen"], ["grey", {"gamma": {"g": 1}}]])
def test_invalid_step_is_named(steps):
    with pytest.raises(ConfigError, match=r"preprocessing\.channels: expected one of"):
        build_preprocessing(PreprocessingConfig(diameter=256, channels=[steps]))


def test_invertd_restores_a_batched_prediction(photo_file, tmp_path, fov):
    mask = make_block_mask(1)
    pipeline = Compose(
        [
            LoadImaged(["image", "label"], ensure_channel_first=True),
            build_preprocessing(GREEN_CONFIG, label_keys="label"),
            RandFlipd(["image", "label"], prob=1, spatial_axis=0),
        ]
    ).flatten()
    files = {"image": photo_file, "label": save_image(tmp_path / "label.png", mask)}
    batch = next(iter(DataLoader(Dataset([files] * 2, pipeline), batch_size=2)))
    batch["prediction"] = batch["label"] / 255
    invert = Invertd("prediction", pipeline, orig_keys="image", nearest_interp=False)
    restored = invert(decollate_batch(batch)[1])["prediction"]
    assert restored.shape == (1, 600, 500)
    assert compute_f1(restored[0].numpy().T > 0.5, mask & fov.to_mask(mask.shape)) > 0.97
    assert torch.equal(restored.affine, torch.eye(4, dtype=torch.float64))


@given(st.integers(0, 99), st.integers(300, 900))
def test_working_scale_round_trip_keeps_a_mask(fov, seed, diameter):
    mask, transform = make_block_mask(seed), transforms.ToWorkingScale(diameter)
    restored = transform.inverse(transform(mask[None], fov))[0].numpy()
    assert compute_f1(restored > 0.5, mask & fov.to_mask(mask.shape)) > 0.98


def test_working_scale_affine_maps_to_native_indices(fov):
    indices = MetaTensor(np.indices((500, 600), np.float32))
    resized = transforms.ToWorkingScale(200)(indices, fov)
    expected = resized.affine @ torch.tensor([70, 120, 0, 1], dtype=torch.float64)
    assert resized[:, 70, 120].tolist() == pytest.approx(expected[:2].tolist(), abs=0.1)


@given(st.integers(0, 999), st.integers(1, 60))
def test_remove_specks_removes_exactly_the_small_components(seed, min_area):
    probability = np.random.default_rng(seed).random((1, 40, 50), np.float32)
    components = label_components(probability[0] >= 0.62)
    expected = (components > 0) & (np.bincount(components.ravel())[components] >= min_area)
    result = transforms.RemoveSpecksd("p", 0.62, min_area)({"p": probability})["p"][0].numpy()
    assert np.array_equal(result >= 0.62, expected)
    assert np.array_equal(result[expected], probability[0][expected])


@given(st.integers(0, 999))
def test_pose_moves_image_label_and_fov_together(fov, seed):
    pose = sample_pose(fov, AugmentationConfig(rotate=True), np.random.default_rng(seed))
    image = pose.warp(make_fundus())
    label = pose.warp(detect_dark_lines(make_fundus()) * np.uint8(255))
    assert compute_f1(label > 127, detect_dark_lines(image)) > 0.85
    assert compute_f1(pose.fov.to_mask(pose.shape), image[..., 0] > 20) > 0.99


@given(st.integers(0, 999))
def test_degradation_is_seeded_and_keeps_vessels_dark(seed):
    vessels = detect_dark_lines(make_fundus())
    data = {"image": make_tensor(), "label": vessels[None], "fov_mask": make_tensor()[:1] > 20}
    first, second = (
        transforms.RandDegraded("image", prob=1).set_random_state(seed)(data)["image"]
        for _ in range(2)
    )
    assert torch.equal(first, second)
    assert not torch.equal(first, data["image"])
    green = first[1].numpy().astype(np.float32)
    assert (green - cv2.blur(green, (15, 15)))[vessels].mean() < 0


@given(st.floats(1.01, 9))
def test_resize_image_approximates_area_averaging(shrinkage):
    image = make_fundus()
    height, width = (round(length / shrinkage) for length in image.shape[:2])
    exact = cv2.resize(image.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    error = resize_image(image, (height, width)) - exact
    assert abs(error.mean()) < 0.5
    assert np.abs(error).mean() < 1
