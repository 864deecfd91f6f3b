"""Refine the boundary of a field of view from thumbnail precision to the photograph's."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import median_filter

from retina_vessels.inference.localizer_network import ClassMaps
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.types import FloatArray, RgbImage

BOUNDARY_POINT_COUNT = 200
# One outlier would extend the convex outline, so each point follows this many neighbours.
_SMOOTHING_POINTS = 5
# The positions searched along each normal, in thumbnail pixels from the predicted boundary.
# They reach further inwards, since the prediction may include glow around the rim.
_OFFSETS = np.linspace(-4.2, 1.8, 31)
# The colour step is measured between samples this many positions before and after a position.
_STEP_RADIUS = 2
_PRIOR = np.exp(-0.5 * (_OFFSETS[_STEP_RADIUS:-_STEP_RADIUS] / 2.2) ** 2).astype(np.float32)
# A smaller step, summed over red, green and blue, is noise: the predicted boundary is kept.
MIN_EDGE_STEP = 6
# The minimum median relative contrast across a circular outline, and across any other.
MIN_CIRCLE_CONTRAST = 0.04
MIN_OUTLINE_CONTRAST = 0.1
# A convex hull passes through the outermost points, so they are moved inwards by this distance.
HULL_INSET_PX = 0.9
# A straight side is searched at these fractions of the field's extent: depths from the outline's
# bounding box, and positions along the side.
_SIDE_DEPTHS = np.linspace(0.15, 0, 90)
_SIDE_POSITIONS = np.linspace(0.3, 0.7, 12)
# The step, summed over red, green and blue, that a straight side has at every position.
MIN_SIDE_STEP = 24


def fit_field_of_view(image: RgbImage, maps: ClassMaps, contour: FloatArray) -> FieldOfView | None:
    """Move a predicted contour onto the nearest edge in the photograph, and fit a field to it.

    Args:
        image: the H×W×3 photograph.
        maps: the prediction that `contour` comes from.
        contour: N×2 (x, y) boundary pixel centres in the thumbnail, from `find_contours`.

    Returns:
        The field, or None if the contour is not an edge in the photograph.
    """
    indices = np.linspace(0, len(contour), BOUNDARY_POINT_COUNT, endpoint=False).astype(int)
    tangents = contour[(indices + 3) % len(contour)] - contour[(indices - 3) % len(contour)]
    normals = tangents[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*tangents.T), 1)[:, None]
    points = contour[indices] + 0.5 * normals
    # The frame's own edge has no step to find.
    extent = np.array(maps.thumbnail.shape[1::-1])
    at_lower, at_upper = contour[indices] < 1, contour[indices] > extent - 1
    points = np.where(at_lower, 0, np.where(at_upper, extent, points))
    positions = maps.map_to_photograph(points[:, None] + normals[:, None] * _OFFSETS[:, None])
    frame = np.array(image.shape[1::-1])
    pixels = np.clip(positions.astype(int), 0, frame - 1)
    profiles = cv2.blur(
        image[pixels[..., 1], pixels[..., 0]].astype(np.float32), (2 * _STEP_RADIUS - 1, 3)
    )
    differences = cv2.absdiff(profiles[:, 2 * _STEP_RADIUS :], profiles[:, : -2 * _STEP_RADIUS])
    steps = cv2.transform(differences, np.ones((1, 3), np.float32))
    scores = steps * _PRIOR
    peaks = scores.max(1, keepdims=True)
    weights = np.maximum(scores - 0.7 * peaks, 0)
    shifts = weights @ _OFFSETS[_STEP_RADIUS:-_STEP_RADIUS] / np.maximum(weights.sum(1), 1e-6)
    is_on_frame = (at_lower | at_upper).any(1)
    min_steps = np.where(is_on_frame, 8 * MIN_EDGE_STEP, MIN_EDGE_STEP)
    shifts = median_filter(shifts * (peaks[:, 0] >= min_steps), _SMOOTHING_POINTS, mode="wrap")
    boundary = maps.map_to_photograph(points + normals * shifts[:, None])
    inner, outer = profiles[:, 0], profiles[:, -1]
    contrasts = (inner - outer) / (np.maximum(inner, outer) + 4)
    if is_on_frame.all():
        return None
    # Where the prediction ends inside lit retina, the field continues to the circle.
    is_uncertain = (np.abs(contrasts).max(1) < MIN_OUTLINE_CONTRAST) & ~is_on_frame
    is_uncertain &= outer.max(1) > np.median(inner.max(1)) / 2
    is_uncertain = median_filter(is_uncertain, 2 * _SMOOTHING_POINTS + 1, mode="wrap")
    fov = FieldOfView.from_boundary(np.clip(boundary, 0, frame), is_uncertain)
    contrast = np.abs(np.median(contrasts[~is_on_frame], axis=0)).max()
    if contrast < (MIN_CIRCLE_CONTRAST if fov.is_round else MIN_OUTLINE_CONTRAST):
        return None
    if fov.is_round:
        outline = np.clip(fov.outline, 0, frame)
        return replace(fov, outline=np.clip(outline, *_find_straight_sides(image, outline)))
    insets = HULL_INSET_PX * maps.pixel_size * normals * ~is_on_frame[:, None]
    return FieldOfView.from_boundary(np.clip(boundary - insets, 0, frame))


def _find_straight_sides(image: RgbImage, outline: FloatArray) -> FloatArray:
    """Return the [[left, top], [right, bottom]] inside any frame or bar that clips the field.

    The prediction can continue the circle across a bar of a retina's colour. No retina has a
    straight edge of this length.
    """
    box = np.array([outline.min(0), outline.max(0)])
    extent, last_pixel = box[1] - box[0], np.array(image.shape[1::-1]) - 1
    sides = box.copy()
    for axis, pixels in enumerate((image.swapaxes(0, 1), image)):
        positions = (box[0] + _SIDE_POSITIONS[:, None] * extent).astype(int)[:, 1 - axis]
        for end, direction in enumerate((1, -1)):
            depths = box[end, axis] + direction * _SIDE_DEPTHS * extent[axis]
            lines = np.minimum(depths.astype(int), last_pixel[axis])
            profiles = pixels[lines[:, None], positions]
            steps = cv2.absdiff(profiles[2:], profiles[:-2]).sum(2).min(1)
            if (indices := np.flatnonzero(steps >= MIN_SIDE_STEP)).size:
                sides[end, axis] = depths[indices[0] + 1]
    return sides
