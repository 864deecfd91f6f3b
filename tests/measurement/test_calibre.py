"""Widths from the photograph: their accuracy on rendered vessels, and their stability."""

import numpy as np
import pytest

from helpers import make_fundus, thicken_mask
from rendered_vessels import WIDTHS_PX, render_vessels
from retina_vessels.io import read_photograph
from retina_vessels.measurement.mask_input import make_frame_fov
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.models.registry import SAMPLE_PATH


def measure_rendered(image, mask):
    return measure_vessels(mask, make_frame_fov(mask.shape), image)


def assert_true_widths(segments, true_widths, expected_widths=WIDTHS_PX):
    widths = {
        true_widths[round(segment.middle_y), round(segment.middle_x)]: segment.width_px
        for segment in segments
        if segment.length_px > 300
    }
    actual = [widths[width] for width in expected_widths]
    assert actual == pytest.approx(expected_widths, rel=0.05, abs=0.3)


@pytest.mark.parametrize("is_round", [True, False])
@pytest.mark.parametrize(
    ("blur", "noise", "reflex", "contrast_exponent"),
    [(0.7, 2, 0, 0.5), (1, 2, 0.5, 0), (1.5, 3, 0.3, 0), (1.5, 2, 0.3, 1)],
)
def test_widths_match_rendered_vessels(blur, noise, reflex, contrast_exponent, is_round):
    image, distances, widths = render_vessels(blur, noise, reflex, is_round, contrast_exponent)
    measures, segments, _ = measure_rendered(image, distances < 0.55 * widths + 0.7)
    assert_true_widths(segments, widths)
    assert measures.blur_px == pytest.approx(blur, abs=0.25)


@pytest.mark.parametrize(("factor", "margin"), [(0.7, 0), (1, 0), (1.3, 3)])
def test_widths_ignore_drawn_width(factor, margin):
    image, distances, widths = render_vessels(1, 3, 0.3)
    _, segments, _ = measure_rendered(image, 2 * distances < factor * widths + margin)
    assert_true_widths(segments, widths)


@pytest.mark.parametrize("width", [3, 6, 25])
def test_widths_match_vessels_of_one_width(width):
    image, distances, widths = render_vessels(1, 2, 0.3, is_round=False, widths=(width,) * 5)
    measures, _, _ = measure_rendered(image, distances < widths / 2 + 1)
    assert measures.width_median_px == pytest.approx(width, rel=0.05, abs=0.3)


@pytest.mark.parametrize("noise", [0, 3])
def test_widths_are_empty_if_photograph_shows_no_vessel(noise):
    image, distances, widths = render_vessels(1, 0, 0)
    blank = np.random.default_rng(0).normal(120, noise, image.shape).astype(np.uint8)
    measures, _, _ = measure_rendered(blank, distances < widths / 2)
    assert (measures.width_median_px, measures.blur_px) == (None, None)
    assert measures.mask_width_median_px > 5


def test_median_width_ignores_drawing_style(segmenter):
    result = segmenter(make_fundus())
    thin, thick = (
        measure_vessels(mask, result.localization.fov, make_fundus())[0]
        for mask in (result.mask, thicken_mask(result.mask))
    )
    assert thick.mask_width_median_px > 1.3 * thin.mask_width_median_px
    assert thick.width_median_px == pytest.approx(thin.width_median_px, rel=0.05)


def test_median_width_ignores_mirroring(segmenter):
    pixels, widths = read_photograph(SAMPLE_PATH).pixels, []
    for image in (pixels, np.fliplr(pixels).copy()):
        result = segmenter(image)
        widths.append(
            measure_vessels(result.mask, result.localization.fov, image)[0].width_median_px
        )
    assert widths[1] == pytest.approx(widths[0], rel=0.03)
