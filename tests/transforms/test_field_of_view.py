import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import compute_f1
from retina_vessels.errors import ImageError
from retina_vessels.transforms import FieldOfView

SHAPE = 350, 450


def make_circle_mask(centre=(225, 175), radius=160):
    rows, columns = np.indices(SHAPE) + 0.5
    return np.hypot(columns - centre[0], rows - centre[1]) < radius


@given(st.tuples(st.integers(170, 280), st.integers(140, 210)), st.integers(60, 260))
def test_from_mask_recovers_diameter_of_clipped_circle(centre, radius):
    mask = make_circle_mask(centre, radius)
    fov = FieldOfView.from_mask(mask)
    assert fov.is_round
    assert fov.diameter == pytest.approx(2 * radius, rel=0.006)
    assert compute_f1(fov.to_mask(SHAPE), mask) > 0.99


def test_from_mask_ignores_notch_and_smaller_components():
    mask = make_circle_mask()
    mask[50:75, 325:350] = mask[:20, :40] = True
    fov = FieldOfView.from_mask(mask)
    assert fov.diameter == pytest.approx(320, abs=1)
    assert not (fov.to_mask(SHAPE) & ~make_circle_mask(radius=162)).any()


def test_from_mask_keeps_diameter_when_one_side_is_missing():
    mask = make_circle_mask() & make_circle_mask((120, 110), 220)
    fov = FieldOfView.from_mask(mask)
    assert fov.diameter == pytest.approx(320, abs=2)
    assert compute_f1(fov.to_mask(SHAPE), mask) > 0.99


@pytest.mark.parametrize("size", [(256, 256), (450, 250), (450, 320)])
def test_from_mask_follows_ellipse(size):
    mask = cv2.resize(make_circle_mask() * np.uint8(255), size) > 127
    fov = FieldOfView.from_mask(mask)
    assert not fov.is_round
    assert compute_f1(fov.to_mask(mask.shape), mask) > 0.99


@given(st.integers(1, 90), st.integers(1, 90))
def test_from_mask_covers_full_frame(height, width):
    fov = FieldOfView.from_mask(np.ones((height, width), bool))
    assert fov.to_mask((height, width)).all()
    assert fov.diameter == pytest.approx(np.hypot(height, width))


@given(st.integers(0, 10**6))
def test_from_mask_accepts_any_nonempty_mask(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 40, 2)) < rng.random()
    mask[0, 0] = True
    fov = FieldOfView.from_mask(mask)
    assert fov.to_mask(mask.shape).any()
    assert 0 < fov.diameter < np.inf


def test_from_mask_rejects_empty_mask():
    with pytest.raises(ImageError, match="foreground"):
        FieldOfView.from_mask(np.zeros(SHAPE, bool))


def test_apply_affine_scales_diameter_and_moves_outline():
    fov = FieldOfView.from_mask(make_circle_mask()).apply_affine(
        np.array([[0.5, 0, 9], [0, 0.5, 0]])
    )
    assert fov.diameter == pytest.approx(160, abs=0.5)
    assert compute_f1(fov.to_mask(SHAPE), make_circle_mask((121.5, 87.5), 80)) > 0.99
