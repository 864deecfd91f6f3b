"""`measure` and `measure_mask` on the sample photograph."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers import HEIGHT, WIDTH, make_fundus, thicken_mask
from retina_vessels import measure, measure_mask
from retina_vessels.errors import ImageError
from retina_vessels.io import read_photograph
from retina_vessels.models.registry import SAMPLE_PATH
from retina_vessels.quality.image_quality import ImageQuality, list_quality_flags


@pytest.fixture(scope="module")
def reference(segmenter):
    return segmenter(make_fundus(), force=True)


def test_measure_accepts_own_mask_in_another_style(clean_mask):
    result = measure(make_fundus(), thicken_mask(clean_mask))
    assert (result.status, result.label_problem, result.quality.uncertainty) == ("ok", None, None)


@pytest.mark.parametrize("mistake", ["mirrored", "other photograph", "noise", "single stroke"])
def test_measure_flags_mask_that_does_not_fit(segmenter, reference, mistake):
    stroke = cv2.line(np.zeros((HEIGHT, WIDTH), np.uint8), (100, 100), (500, 400), 1, 9)
    masks = {
        "mirrored": lambda: np.fliplr(reference.mask),
        "other photograph": lambda: segmenter(make_fundus(3)).mask,
        "noise": lambda: np.random.default_rng(0).random((HEIGHT, WIDTH)) < 0.3,
        "single stroke": lambda: stroke,
    }
    row = measure(make_fundus(), masks[mistake](), reference=reference).row()
    assert row["suspect"]
    assert row["suspect"] in row["status"]


@pytest.mark.parametrize("sigma", [0.1, 3.5])
def test_list_quality_flags_equals_status(segmenter, sigma):
    image = cv2.GaussianBlur(make_fundus(), (0, 0), sigma)
    flags = list_quality_flags(segmenter(image))
    assert flags == measure(image, segmenter=segmenter).flags
    assert ("out of focus" in flags) == (sigma > 1)


def test_quality_estimates_follow_degradation(segmenter, reference):
    blurred = segmenter(cv2.GaussianBlur(make_fundus(), (0, 0), 3), force=True)
    before, after = map(ImageQuality.from_segmentation, (reference, blurred))
    assert before.estimated_f1 > max(0.75, after.estimated_f1 + 0.05)
    assert list_quality_flags(reference) == []
    assert "widths are unreliable" in list_quality_flags(blurred)


def test_list_quality_flags_names_a_region_without_vessels(reference):
    probabilities = reference.working_probabilities.copy()
    probabilities[:, : probabilities.shape[1] // 2] = 0
    flags = list_quality_flags(replace(reference, working_probabilities=probabilities))
    assert "part of the field shows no vessels" in flags


def test_list_quality_flags_includes_localizer_flags(reference):
    localization = replace(reference.localization, flags=("a second field",))
    assert list_quality_flags(replace(reference, localization=localization)) == ["a second field"]


def test_list_quality_flags_names_an_almost_empty_prediction(reference):
    empty = replace(reference, working_probabilities=reference.working_probabilities * 0)
    assert "hardly any vessels are visible" in list_quality_flags(empty)


def test_measure_mask_agrees_with_measure(segmenter, reference):
    expected = measure(make_fundus(), segmenter=segmenter).measures
    actual, _ = measure_mask(reference)
    assert actual.width_median_px == expected.mask_width_median_px
    from_photograph = ("width_median_px", "width_iqr_px", "width_median_relative", "blur_px")
    assert (
        replace(actual, **{name: getattr(expected, name) for name in from_photograph}) == expected
    )
    for mask in (reference.mask, np.pad(reference.mask, ((0, 0), (200, 90))) * np.uint8(255)):
        actual, _ = measure_mask(mask)
        assert actual.vessel_density == pytest.approx(expected.vessel_density, rel=0.02)
        assert actual.field_diameter_px == pytest.approx(expected.field_diameter_px, rel=0.01)


def test_measure_completes_classes_that_corrections_leave_open(reference):
    image = make_fundus()
    expected = measure(image, reference.mask, reference=reference)
    is_left = np.arange(WIDTH) < WIDTH // 2
    corrections = replace(expected.anatomy, masks=expected.anatomy.masks[::-1] & is_left)
    actual = measure(image, reference.mask, reference=reference, anatomy=corrections).anatomy.masks
    assert np.array_equal(actual, np.where(is_left, corrections.masks, expected.anatomy.masks))


def test_measure_mask_warns_if_vessels_outline_no_field(reference):
    with pytest.warns(UserWarning, match="whole frame"):
        measure_mask(reference.mask & (np.arange(WIDTH) < 250))


def test_measure_mask_rejects_non_binary_array(reference):
    for array in (reference.probability, reference.mask * np.arange(WIDTH) % 3):
        with pytest.raises(ImageError, match="must be binary"):
            measure_mask(array)


def test_fractal_dimension_is_independent_of_resolution(segmenter):
    image = read_photograph(SAMPLE_PATH).pixels
    reduced = cv2.resize(image, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)
    full, small = (measure(each, segmenter=segmenter).measures for each in (image, reduced))
    assert small.fractal_dimension == pytest.approx(full.fractal_dimension, rel=0.01)
