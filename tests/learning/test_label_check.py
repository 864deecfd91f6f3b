"""The label check names wrong masks, and accepts every drawing style."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import detect_dark_lines, make_block_mask, make_fundus, thicken_mask
from retina_vessels import Segmenter
from retina_vessels.errors import ImageError
from retina_vessels.models.registry import STYLES
from retina_vessels.morphology import VesselGraph
from retina_vessels.quality.label_check import find_label_problem


def make_square_fundus(variant=1):
    return np.pad(make_fundus(variant), ((50, 50), (0, 0), (0, 0)))


@pytest.fixture(scope="module")
def reference(segmenter):
    return segmenter(make_square_fundus())


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (np.transpose, "transposed"),
        (np.fliplr, "mirrored left to right"),
        (np.flipud, "mirrored top to bottom"),
        (np.rot90, "turned by"),
        (np.logical_not, "inverted"),
        (np.zeros_like, "empty"),
        (lambda mask: np.roll(mask, (9, 14), (0, 1)), "does not follow"),
        (lambda _: detect_dark_lines(make_square_fundus(4)), "another image's"),
        (lambda mask: make_block_mask(0, mask.shape), "its vessels"),
        (lambda mask: mask & (np.arange(len(mask)) < 110), "hardly any"),
        (lambda mask: mask | (np.random.default_rng(0).random(mask.shape) < 0.02), "noise"),
    ],
)
def test_find_label_problem_names_the_corruption(reference, corrupt, expected):
    assert expected in find_label_problem(corrupt(reference.mask), reference)


@given(st.floats(-4, 0), st.integers(0, 99))
def test_find_label_problem_rejects_noise_of_any_density(reference, log_density, seed):
    noise = np.random.default_rng(seed).random(reference.mask.shape) < 10**log_density
    assert find_label_problem(noise, reference)


@pytest.mark.parametrize("width", [1, 5, 15])
def test_find_label_problem_rejects_one_stroke_along_a_vessel(reference, width):
    segments = VesselGraph.from_mask(reference.mask, len(reference.mask)).segments
    points = max((segment.points for segment in segments), key=len).round().astype(np.int32)
    stroke = cv2.polylines(np.zeros(reference.mask.shape, np.uint8), [points], False, 1, width)
    assert "hardly any" in find_label_problem(stroke > 0, reference)


@pytest.mark.parametrize(
    "draw",
    [
        lambda result: thicken_mask(thicken_mask(result.mask)),
        lambda result: result.probability > 0.9,
        lambda result: result.probability > 0.08,
        lambda result: (
            cv2.morphologyEx(result.mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
        ),
        lambda _: detect_dark_lines(make_square_fundus()),
    ],
    ids=["wide", "high threshold", "low threshold", "large vessels only", "another method"],
)
def test_find_label_problem_accepts_other_drawing_conventions(reference, draw):
    assert find_label_problem(draw(reference), reference) is None


@pytest.mark.parametrize("style", STYLES)
def test_find_label_problem_accepts_each_style(reference, style):
    mask = Segmenter.load(style=style, device="cpu:float32")(make_square_fundus()).mask
    assert find_label_problem(mask, reference) is None


def test_find_label_problem_gives_the_same_answers_for_a_large_photograph(segmenter):
    result = segmenter(cv2.resize(make_fundus(), (3600, 3000)))
    assert find_label_problem(result.mask, result) is None
    assert "mirrored top to bottom" in find_label_problem(np.flipud(result.mask), result)


def test_find_label_problem_raises_for_another_shape(reference):
    with pytest.raises(ImageError, match=r"\(600, 600\), got \(599, 600\)"):
        find_label_problem(reference.mask[1:], reference)
