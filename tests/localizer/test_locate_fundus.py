import os
import statistics

import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from helpers import compute_f1, make_fundus, run_cli
from retina_vessels.data.localizer.negatives import draw_document, draw_external_eye, draw_oct_scan
from retina_vessels.errors import ImageError, ModelError
from retina_vessels.inference.localizer import locate_fundus, refine_landmarks
from retina_vessels.inference.localizer_network import load_localizer_backend
from retina_vessels.io import convert_to_rgb
from retina_vessels.models.registry import get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.quality.image_quality import list_quality_flags

RETINA = cv2.resize(make_fundus()[80:420, 120:480], (900, 700))
# Model-labelled positions in `make_fundus()`, a left eye whose field is 591 px across.
DISC_CENTRE = 91, 250
FOVEA = 301, 270


def make_photograph(centre=(450, 350), radius=330, border=0, tone=(1, 1, 1)):
    rows, columns = np.indices(RETINA.shape[:2]) + 0.5
    fov_mask = np.hypot(columns - centre[0], rows - centre[1]) < radius
    return np.where(fov_mask[..., None], RETINA * tone, border).astype(np.uint8), fov_mask


def assert_fov_found(image, fov_mask, diameter=660):
    localization = locate_fundus(image)
    assert localization.rejection_reason is None
    assert compute_f1(localization.fov.to_mask(image.shape), fov_mask) > 0.99
    assert localization.fov.diameter == pytest.approx(diameter, rel=0.015)


@pytest.mark.parametrize("tone", [(0.06, 0.06, 0.06), (1, 0.1, 0), (0, 1, 0)])
def test_fov_is_found_in_dark_or_tinted_photograph(tone):
    assert_fov_found(*make_photograph(tone=tone))


@given(
    st.tuples(st.integers(330, 570), st.integers(270, 430)),
    st.integers(200, 440),
    st.sampled_from([0, 12, 60, 128, 255, (20, 35, 25), (40, 90, 200)]),
)
def test_fov_is_found_on_any_flat_border(centre, radius, border):
    assert_fov_found(*make_photograph(centre, radius, border), diameter=2 * radius)


def test_fov_excludes_text_and_notch():
    image, fov_mask = make_photograph()
    cv2.putText(image, "OD 2024-02-29 45deg", (0, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255,) * 3, 2)
    cv2.rectangle(image, (760, 640), (900, 700), (255, 255, 255), -1)
    cv2.rectangle(image, (670, 110), (715, 150), (200, 90, 60), -1)
    assert_fov_found(image, fov_mask)


@pytest.mark.parametrize(
    "border",
    [
        np.random.default_rng(0).normal(14, 5, RETINA.shape).clip(0),
        np.linspace((0, 40, 90), (220, 220, 200), 900),
        cv2.resize(skimage.data.brick(), (900, 700))[..., None],
    ],
    ids=["noise", "gradient", "texture"],
)
def test_fov_is_found_on_uneven_border(border):
    assert_fov_found(*make_photograph(border=border))


def test_shadow_does_not_shrink_diameter():
    image, fov_mask = make_photograph()
    gain = np.clip((np.hypot(*np.ogrid[-250:450, -50:850]) - 200) / 200, 0, 1)
    fov = locate_fundus((image * gain[..., None]).astype(np.uint8)).fov
    assert fov.diameter == pytest.approx(660, rel=0.01)
    assert fov.to_mask(image.shape)[fov_mask & (gain > 0.1)].mean() > 0.99


def test_fov_excludes_bars_that_clip_circle():
    image, fov_mask = make_photograph()
    image[:70] = image[-70:] = fov_mask[:70] = fov_mask[-70:] = 0
    assert_fov_found(image, fov_mask)


@pytest.mark.parametrize("margin", [((60, 90), (120, 40)), ((300, 1400), (700, 200))])
def test_fov_is_found_on_white_page(margin):
    image, fov_mask = make_photograph()
    assert_fov_found(
        np.pad(image, (*margin, (0, 0)), constant_values=255), np.pad(fov_mask, margin)
    )


def test_fov_is_found_with_small_corners():
    assert_fov_found(*make_photograph(radius=530), diameter=1060)


def test_fov_excludes_glow():
    image, fov_mask = make_photograph(radius=300)
    glow = cv2.GaussianBlur(image, (0, 0), 20) * ~fov_mask[..., None]
    assert_fov_found(image + glow, fov_mask, diameter=600)


@pytest.mark.parametrize("image", [RETINA, convert_to_rgb(RETINA[..., 1]), RETINA // 12])
def test_fov_is_whole_frame_without_border(image):
    localization = locate_fundus(image)
    assert localization.rejection_reason is None
    assert localization.fov.to_mask(image.shape).all()


@pytest.mark.parametrize("size", [(512, 512), (900, 500), (900, 640)])
def test_fov_follows_anisotropic_resize(size):
    image, fov_mask = (cv2.resize(array.astype(np.uint8), size) for array in make_photograph())
    assert compute_f1(locate_fundus(image).fov.to_mask(image.shape), fov_mask > 0) > 0.985


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 99))
def test_any_image_gets_nonempty_fov(height, width, seed):
    coarse = np.random.default_rng(seed).choice(np.uint8([0, 90, 255]), (3, 3, 3))
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)
    assert refine_landmarks(image, locate_fundus(image)).fov.to_mask(image.shape).any()


@pytest.mark.parametrize("gap", [0, 40])
def test_second_field_is_flagged(gap):
    first, second = make_fundus(), np.fliplr(make_fundus(1))
    localization = locate_fundus(np.hstack([first, np.zeros((500, gap, 3), np.uint8), second]))
    assert any("second field" in flag for flag in localization.flags)
    assert localization.fov.diameter == pytest.approx(591, rel=0.02)


def test_plain_photograph_has_no_flags():
    localization = locate_fundus(make_fundus())
    assert (localization.image_type, localization.flags) == ("colour", ())


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image: cv2.GaussianBlur(image, (0, 0), 12),
        lambda image: image // 16,
        lambda image: cv2.convertScaleAbs(image, alpha=3),
        lambda image: np.where(image[..., :1] > 40, image // 8 + np.uint8([150, 130, 110]), 0),
        lambda image: cv2.resize(image, (84, 70), interpolation=cv2.INTER_AREA),
    ],
    ids=["blurred", "dark", "overexposed", "hazy", "tiny"],
)
def test_poor_photograph_is_not_rejected(degrade):
    assert locate_fundus(degrade(make_fundus())).rejection_reason is None


@pytest.mark.parametrize(
    ("draw_image", "image_type"),
    [(draw_external_eye, "external_eye"), (draw_oct_scan, "oct"), (draw_document, "other")],
)
def test_non_fundus_images_are_rejected_and_named(draw_image, image_type):
    images = (draw_image((240, 300), np.random.default_rng(seed)) for seed in range(20))
    rejected = [result for result in map(locate_fundus, images) if result.rejection_reason]
    assert len(rejected) >= 16
    assert statistics.mode(result.image_type for result in rejected) == image_type
    assert all(result.disc is result.fovea is result.eye is None for result in rejected)


def test_wide_field_image_is_flagged(segmenter):
    image = (RETINA * (0.55, 1.3, 0)).clip(0, 255).astype(np.uint8)
    for x in range(100, 800, 25):
        cv2.line(image, (x, 700), (x + (450 - x) // 5, 520 + x % 70), (5, 5, 0), 6)
    assert any("wide-field" in flag for flag in list_quality_flags(segmenter(image)))


def test_angiogram_is_inverted_and_red_free_image_is_not(segmenter, clean_mask):
    green, fov_mask = make_fundus()[..., 1], make_fundus()[..., 0] > 60
    angiogram = segmenter(cv2.subtract(np.full_like(green, 170), green) * fov_mask)
    assert angiogram.localization.image_type == "angiogram"
    assert compute_f1(angiogram.mask, clean_mask) > 0.8
    assert segmenter(green).localization.image_type in ("red_free", "infrared")


def test_fov_mask_replaces_predicted_fov(segmenter):
    fov_mask = np.hypot(*np.ogrid[-250:250, -280:320]) < 200
    result = segmenter(make_fundus(), fov_mask=fov_mask * np.uint8(255))
    assert result.localization.fov.diameter == pytest.approx(400, abs=1)
    assert compute_f1(result.field_of_view, fov_mask) > 0.995


@pytest.mark.parametrize("fov_mask", [np.zeros((500, 600), bool), np.ones((600, 500), bool)])
def test_unusable_fov_mask_is_rejected(fov_mask):
    with pytest.raises(ImageError, match="expected"):
        locate_fundus(make_fundus(), fov_mask)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("zoom", [1, 3])
def test_landmarks_follow_mirroring_and_scale(is_mirrored, zoom):
    image = cv2.resize(make_fundus()[:, :: -1 if is_mirrored else 1], None, fx=zoom, fy=zoom)
    disc_centre, fovea = (
        zoom * np.array([600 - x if is_mirrored else x, y]) for x, y in (DISC_CENTRE, FOVEA)
    )
    coarse = locate_fundus(image)
    for localization in (coarse, refine_landmarks(image, coarse)):
        disc = localization.disc
        assert localization.eye == ("R" if is_mirrored else "L")
        assert disc.centre == pytest.approx(disc_centre, abs=10 * zoom)
        assert localization.fovea == pytest.approx(fovea, abs=12 * zoom)
        assert disc.diameter == pytest.approx(90 * zoom, rel=0.2)
        assert disc.to_mask(image.shape).sum() == pytest.approx(
            np.pi * disc.diameter**2 / 4, rel=0.05
        )


def test_landmarks_outside_field_are_empty():
    without_disc, without_fovea = make_fundus()[100:420, 180:500], make_fundus()[150:350, 25:225]
    assert refine_landmarks(without_disc, locate_fundus(without_disc)).disc is None
    assert refine_landmarks(without_fovea, locate_fundus(without_fovea)).fovea is None


def test_segment_completes_with_empty_graph_cache(photo_file, tmp_path):
    environment = os.environ | {"RETINA_VESSELS_CACHE": str(tmp_path / "cache")}
    process = run_cli("segment", photo_file, "--out", tmp_path / "masks", env=environment)
    assert process.returncode == 0, process.stderr


def test_load_localizer_backend_rejects_vessel_model():
    with pytest.raises(ModelError, match="expected a localizer"):
        load_localizer_backend(Model.load(get_weights_path("lea_unet_fast")))


@pytest.mark.parametrize("colour", [(230, 190, 40), (200, 40, 60)])
def test_fov_stops_at_frame_of_retinal_colour(colour):
    padded = cv2.copyMakeBorder(make_fundus(), *[25] * 4, cv2.BORDER_CONSTANT, value=colour)
    outline = locate_fundus(np.pad(padded, ((40, 40), (40, 40), (0, 0)), "edge")).fov.outline
    assert (outline[:, 1].min(), outline[:, 1].max()) == pytest.approx((65, 565), abs=2)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_eye_is_found_in_disc_centred_view_without_fovea(is_mirrored):
    image = cv2.resize(make_fundus()[130:370, :230], None, fx=3, fy=3)
    image = np.ascontiguousarray(image[:, :: -1 if is_mirrored else 1])
    localization = refine_landmarks(image, locate_fundus(image))
    assert (localization.eye, localization.fovea) == ("R" if is_mirrored else "L", None)
