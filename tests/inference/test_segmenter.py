from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import safetensors.torch
import skimage.data
import torch
from PIL import Image

from helpers import compute_f1, detect_dark_lines, make_fundus, make_tiny_config
from retina_vessels import Segmenter
from retina_vessels.config import load_config
from retina_vessels.errors import ModelError, NotAFundusError, NotFoundError
from retina_vessels.inference import onnx_export
from retina_vessels.inference.backends import OnnxBackend, TorchBackend
from retina_vessels.inference.segmenter import get_calibration_inputs
from retina_vessels.models import registry
from retina_vessels.models.registry import MODEL_NAMES, get_config_path, get_weights_path
from retina_vessels.models.serialization import Model, ModelMetadata, read_metadata
from retina_vessels.networks import build_network
from retina_vessels.networks.fusion import fuse_for_inference


@pytest.mark.parametrize("name", [*MODEL_NAMES, "localizer", "optic_disc", "artery_vein"])
def test_pretrained_weights_are_float16_and_match_their_config(name):
    stored = read_metadata(get_weights_path(name)).config
    assert stored == load_config(
        get_config_path(name if name == "optic_disc" else f"pretrained/{name}")
    )
    tensors = safetensors.torch.load_file(get_weights_path(name))
    assert {value.dtype for key, value in tensors.items() if "weight" in key} == {torch.float16}


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_backends_agree(name):
    model = Model.load(get_weights_path(name)).select_style()
    inputs = get_calibration_inputs(model)[:, :, :160, :224].copy()
    exported = OnnxBackend(model, threads=1)(inputs)
    assert exported.std() > 0.1
    for form in (model, Model(fuse_for_inference(model.network), model.metadata)):
        assert np.abs(TorchBackend(form, torch.device("cpu"))(inputs) - exported).max() < 1e-4


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_int8_mask_matches_float32_on_another_photograph(name):
    quantized, exact = (Segmenter.load(name, device=d, scale=0.7) for d in ("cpu", "cpu:float32"))
    assert [s.predictors[0].backend.name.split()[-1] for s in (quantized, exact)] == [
        "int8",
        "float32",
    ]
    dim = make_fundus(3) // 3
    assert compute_f1(quantized(dim).mask, exact(dim).mask) > 0.985


def test_inaccurate_int8_falls_back_to_float32():
    # An equivalent network, in which one channel takes up the whole int8 range.
    model = Model.load(get_weights_path("lea_unet_fast")).select_style()
    (_, norm, _), (conv, _, _) = model.network.decoders[0]
    with torch.no_grad():
        norm.weight[0] *= 500
        norm.bias[0] *= 500
        conv.weight[:, 0] /= 500
    assert OnnxBackend(model, 1, lambda: get_calibration_inputs(model)).precision == "float32"


def test_result_has_native_size_and_marks_vessels(segmenter, photo_file):
    result = segmenter(str(photo_file))
    assert np.array_equal(result.mask, np.asarray(result) >= result.threshold)
    assert compute_f1(result.mask, detect_dark_lines(make_fundus())) > 0.6
    assert 0 <= result.probability.min() < result.probability.max() <= 1
    assert not result.probability[~result.field_of_view].any()


CHANGES = {
    "mirrored": (np.fliplr, np.fliplr),
    "turned": (np.rot90, lambda mask: np.rot90(mask, -1)),
    "padded": (lambda a: np.pad(a, ((0, 0), (300, 0), (0, 0))), lambda mask: mask[:, 300:]),
    "enlarged": (
        lambda a: cv2.resize(a, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC),
        lambda m: m[1::3, 1::3],
    ),
    "dark": (lambda a: a // 3, lambda mask: mask),
    "red-free": (lambda a: a[..., 1], lambda mask: mask),
    "white border": (lambda a: np.where(a[..., :1] < 60, np.uint8(255), a), lambda mask: mask),
}


@pytest.mark.parametrize("name", CHANGES)
def test_mask_is_stable_under_image_changes(segmenter, clean_mask, name):
    change, undo = CHANGES[name]
    assert compute_f1(undo(segmenter(change(make_fundus())).mask), clean_mask) > 0.88


def test_noncircular_fov_excludes_border(segmenter):
    clipped = np.pad(make_fundus()[90:-90], ((200, 200), (60, 60), (0, 0)))
    tilted = np.asarray(Image.fromarray(clipped).rotate(30, Image.Resampling.BICUBIC))
    result = segmenter(tilted)
    assert not result.crop_params.fov.is_round
    assert (tilted[result.field_of_view][:, 0] < 100).mean() < 0.002


@pytest.mark.parametrize(
    "options", [{"flips": True}, {"scale": 1.25}, {"model": "lea_unet_fast+dau2net"}]
)
def test_slower_settings_change_mask_slightly(clean_mask, options):
    assert 0.85 < compute_f1(Segmenter.load(**options)(make_fundus()).mask, clean_mask) < 1


NON_FUNDUS_IMAGES = {
    "black": lambda: np.zeros_like(make_fundus()),
    "white": lambda: np.full_like(make_fundus(), 255),
    "lens cap": lambda: np.random.default_rng(0).integers(0, 6, make_fundus().shape, np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, make_fundus().shape, np.uint8),
    "empty field": lambda: (make_fundus()[..., :1] > 60) * np.uint8([200, 90, 50]),
    "bgr": lambda: make_fundus()[..., ::-1],
    "one pixel": lambda: make_fundus()[:1, :1],
    "portrait": skimage.data.astronaut,
    "page": skimage.data.page,
}


@pytest.mark.parametrize("name", NON_FUNDUS_IMAGES)
def test_non_fundus_is_rejected_unless_forced(segmenter, name):
    image = NON_FUNDUS_IMAGES[name]()
    with pytest.raises(NotAFundusError):
        segmenter(image)
    assert segmenter(image, force=True).mask.shape == image.shape[:2]


@pytest.mark.parametrize("load_image", [skimage.data.chelsea, skimage.data.coffee])
def test_picture_with_retinal_colours_is_rejected_or_flagged(segmenter, load_image):
    localization = segmenter(load_image(), force=True).localization
    assert localization.rejection_reason or "may not be a fundus photograph" in localization.flags


def test_unusable_weights_raise(tmp_path, monkeypatch):
    damaged = tmp_path / "damaged.safetensors"
    damaged.write_bytes(get_weights_path("lea_unet_fast").read_bytes()[:-99])
    with pytest.raises(ModelError, match="damaged"):
        Segmenter.load(damaged)
    with pytest.raises(NotFoundError, match="choose lea_unet_fast"):
        Segmenter.load("unet")
    monkeypatch.setattr(registry, "WEIGHTS_DIRECTORY", tmp_path)
    with pytest.raises(ModelError, match="no weights"):
        Segmenter.load("dau2net")


def test_newer_format_is_rejected(tmp_path):
    config, path = make_tiny_config(), tmp_path / "newer.safetensors"
    Model(build_network(config), ModelMetadata(config=config, format=3)).save(path)
    with pytest.raises(ModelError, match="newer release"):
        Segmenter.load(path)


def test_damaged_cache_is_rebuilt(clean_mask, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINA_VESSELS_CACHE", str(tmp_path))
    Segmenter.load(device="cpu")
    (graph,) = tmp_path.iterdir()
    graph.write_bytes(graph.read_bytes()[:-4000] + bytes(4000))
    assert np.array_equal(Segmenter.load(device="cpu")(make_fundus()).mask, clean_mask)


def test_concurrent_exports_keep_cache_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("RETINA_VESSELS_CACHE", str(tmp_path))
    monkeypatch.setattr(onnx_export, "MAX_CACHED_GRAPHS", 2)
    (tmp_path / "mine.onnx").touch()
    config = make_tiny_config()
    models = [Model(build_network(config).eval(), ModelMetadata(config=config)) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(OnnxBackend, models, [1] * 4))) == 4
    assert (len(list(tmp_path.iterdir())), (tmp_path / "mine.onnx").exists()) == (3, True)


def test_native_mask_has_no_component_under_minimum_area(segmenter):
    result = segmenter(cv2.resize(make_fundus(), None, fx=5, fy=5))
    areas = cv2.connectedComponentsWithStats(result.mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    assert areas.min() >= 20 * (result.localization.fov.diameter / 768) ** 2
