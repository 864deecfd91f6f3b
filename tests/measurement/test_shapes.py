"""`measure_mask` on drawn shapes with known measures."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapes
from retina_vessels import measure_mask
from retina_vessels.errors import ImageError
from retina_vessels.measurement.mask_input import make_frame_fov
from retina_vessels.transforms.field_of_view import FieldOfView
from shapes import draw_paths

ANGLES = st.floats(0, 360)
WIDTHS = st.floats(3, 25)
CURVES = {
    "line": shapes.make_line(-240, 240),
    "quarter circle": shapes.make_arc(250, 90),
    "arc": shapes.make_arc(220, 150),
    "sine": shapes.make_sine(30, 200),
}


def measure_frame(mask):
    return measure_mask(mask, make_frame_fov(mask.shape))


@pytest.mark.parametrize("name", CURVES)
@settings(max_examples=12)
@given(ANGLES, WIDTHS)
def test_curve_has_expected_width_length_and_tortuosity(name, angle, width):
    path = CURVES[name]
    mask = draw_paths([path], width, angle)
    measures, (segment,) = measure_frame(mask)
    # Along an axis, the grid makes a line up to a pixel wider or narrower than requested.
    expected_width = (mask.sum() - np.pi * width**2 / 4) / shapes.compute_length(path)
    assert measures.width_median_px == pytest.approx(expected_width, rel=0.05, abs=0.5)
    assert measures.tortuosity_median == pytest.approx(shapes.compute_tortuosity(path), rel=0.01)
    assert segment.length_px == pytest.approx(shapes.compute_length(path), rel=0.025)
    assert (measures.branch_points, measures.end_points, measures.connected_pieces) == (0, 2, 1)


@given(ANGLES, WIDTHS)
def test_tree_has_expected_counts_and_branching_angle(angle, width):
    measures, _ = measure_frame(draw_paths(shapes.make_tree(3), width, angle))
    assert (measures.branch_points, measures.end_points, measures.segment_count) == (7, 9, 15)
    assert measures.branching_angle_median == pytest.approx(70, abs=2.5)


@settings(max_examples=10)
@given(ANGLES, WIDTHS)
def test_crossing_is_one_junction(angle, width):
    mask = draw_paths(
        [shapes.make_line(-200, 200), shapes.make_line(30 - 200j, 200j - 30)], width, angle
    )
    measures, _ = measure_frame(mask)
    assert (measures.branch_points, measures.end_points) == (1, 4)


@pytest.mark.parametrize("angle", [0, 20, 45])
def test_square_ends_bumps_and_holes_add_no_branch(angle):
    mask = np.zeros((600, 800), np.uint8)
    cv2.rectangle(mask, (150, 290), (650, 310), 1, -1)
    for x in range(200, 600, 70):
        cv2.circle(mask, (x, 290), 3, 1, -1)
        mask[299:302, x + 30 : x + 33] = 0
    rotation = cv2.getRotationMatrix2D((400, 300), angle, 1)
    measures, _ = measure_frame(cv2.warpAffine(mask, rotation, (800, 600)))
    assert (measures.branch_points, measures.end_points) == (0, 2)
    assert measures.width_median_px == pytest.approx(21, rel=0.05)


@pytest.mark.parametrize("width", [3, 8, 25])
def test_large_mask_is_measured_in_native_pixels(width):
    mask = np.zeros((2336, 3504), bool)
    mask[900:1540, 2000:2640] = draw_paths([CURVES["quarter circle"]], width, 33)
    _, (segment,) = measure_frame(mask)
    assert segment.width_px == pytest.approx(width, rel=0.05, abs=0.5)
    assert segment.tortuosity == pytest.approx(np.pi / 8**0.5, rel=0.01)
    assert mask[round(segment.middle_y), round(segment.middle_x)]


def test_ring_curvature_is_fov_diameter_over_radius():
    ring, _ = measure_frame(draw_paths([shapes.make_arc(80, 360)], 6))
    assert ring.curvature_median == pytest.approx(shapes.SIDE_PX / 80, rel=0.1)
    assert (ring.tortuosity_median, ring.end_points, ring.connected_pieces) == (None, 0, 1)


@pytest.mark.parametrize("angle", [0, 22, 45])
@pytest.mark.parametrize(
    ("paths", "dimension"),
    [
        ([shapes.make_line(-300, 300)], 1),
        (shapes.make_koch_curve(5), 1.262),
        (shapes.make_sierpinski_triangle(6), 1.585),
    ],
    ids=["line", "Koch", "Sierpinski"],
)
def test_fractal_dimension_matches_theory(paths, dimension, angle):
    measures, _ = measure_frame(draw_paths(paths, 1.2, angle))
    # The drawn width of 1.2 px adds area at the smallest boxes, which raises the dimension.
    assert dimension - 0.05 < measures.fractal_dimension < dimension + 0.07


def test_fractal_dimension_of_square_is_two_and_of_centerline_one():
    square = np.pad(np.ones((400, 440), bool), 120)
    assert measure_frame(square)[0].fractal_dimension == pytest.approx(2, abs=0.05)
    line, _ = measure_frame(draw_paths([shapes.make_line(-280, 280)], 25, 30))
    assert line.centre_line_fractal_dimension == pytest.approx(1, abs=0.05)


def test_vessels_outside_fov_are_ignored():
    mask = np.zeros((400, 600), bool)
    mask[100:110] = True
    fov = FieldOfView(np.array([[0, 0], [300, 0], [300, 400], [0, 400]]), 500)
    measures, _ = measure_mask(mask, fov)
    assert measures.vessel_density == pytest.approx(10 / 400, rel=0.01)
    assert measures.length_px == pytest.approx(295, abs=6)
    assert measures.width_median_relative == pytest.approx(10 / 500, rel=0.02)


@settings(max_examples=100)
@given(st.integers(12, 60), st.integers(12, 60), st.floats(0, 0.3), st.integers(0, 99))
def test_noisy_mask_with_vessel_has_finite_measures(height, width, noise_fraction, seed):
    mask = np.random.default_rng(seed).random((height, width)) < noise_fraction
    mask[:3] = np.array([False, True, False])[:, None]
    measures, segments = measure_frame(mask)
    assert measures.vessel_density == pytest.approx(mask.mean())
    assert max(segment.length_px for segment in segments) >= width - 2
    values = [v for part in (measures, *segments) for v in vars(part).values() if v is not None]
    assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((40, 50), bool), "no vessels"),
        (np.pad([[True]], 20), "no vessels"),
        (np.zeros((1, 1), bool), "no vessels"),
        (np.ones((40, 50), bool), "inverted"),
        (np.ones((40, 50, 3), bool), "H×W"),
    ],
)
def test_unmeasurable_mask_is_rejected(mask, message):
    with pytest.raises(ImageError, match=message):
        measure_frame(mask)
