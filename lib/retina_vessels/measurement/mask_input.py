"""Validate a mask given as an array, and estimate the field of view of one that has no image."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.errors import ImageError
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.types import FloatArray, Mask

# The fraction of the enclosing circle, within the frame, that a vessel tree's convex hull fills.
MIN_HULL_FILL_FRACTION = 0.8
# The diameter of a field of view, over the frame's shorter side.
MIN_FOV_DIAMETER_FRACTION = 0.5


def convert_to_mask(array: ArrayLike) -> Mask:
    """Return `array` as an H×W bool mask.

    Raises:
        ImageError: it is not two-dimensional, or has more values than 0 and one other.
    """
    values = np.asarray(array)
    if values.ndim != 2 or not values.size:
        raise ImageError(f"mask must have shape H×W, got {values.shape}")
    mask = np.ascontiguousarray(values, bool)
    if values.dtype != bool and mask.any() and not (values[mask] == values.max()).all():
        raise ImageError(
            f"mask must be binary, such as 0/1 or 0/255, got {len(np.unique(values))} values from "
            f"{values.min():g} to {values.max():g}: threshold it, or select one class"
        )
    return mask


def make_frame_fov(shape: tuple[int, ...]) -> FieldOfView:
    """Return the whole frame of `shape` (H, W) as a field, with its longer side as the diameter."""
    height, width = shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], float)
    return FieldOfView(corners, max(height, width))


def estimate_fov(mask: Mask) -> FieldOfView | None:
    """Return the smallest circle around the vessels of an H×W `mask`, clipped to the frame.

    A retina's vessels reach the edge of the field of view on all sides. The result is None if
    those of `mask` do not fill their circle, so that it says nothing about the field.
    """
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    hull = cv2.convexHull(np.concatenate(contours))[:, 0].astype(np.float32) + 0.5
    centre, radius = cv2.minEnclosingCircle(hull)
    if 2 * radius < MIN_FOV_DIAMETER_FRACTION * min(mask.shape):
        return None
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    circle = centre + (radius + 0.5) * np.column_stack([np.cos(angles), np.sin(angles)])
    outline: FloatArray = np.clip(circle, 0, mask.shape[::-1])
    if cv2.contourArea(hull) < MIN_HULL_FILL_FRACTION * cv2.contourArea(outline.astype(np.float32)):
        return None
    return FieldOfView(outline, 2 * radius + 1, is_round=True)
