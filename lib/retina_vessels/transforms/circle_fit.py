"""Robust fit of a camera's circular aperture to points on the boundary of a field of view."""

import cv2
import numpy as np

from retina_vessels.types import FloatArray

MAX_POINT_COUNT = 360
RANSAC_TRIAL_COUNT = 64
# Of all boundary points, the fraction that must be off the bounding box's sides.
MIN_ARC_FRACTION = 0.03
# Of those, the fraction that must be on the circle.
MIN_INLIER_FRACTION = 0.4
# Points outside the circle, for each point on it. They are where a prediction leaks into a corner.
MAX_OUTSIDE_RATIO = 0.6
# An ellipse explains the boundary if this fraction of the points is on it.
MIN_ELLIPSE_INLIER_FRACTION = 0.85
MAX_ROUND_AXIS_RATIO = 1.04


def fit_aperture_circle(points: FloatArray, tolerance: float) -> tuple[FloatArray, float] | None:
    """Fit a circle by RANSAC, ignoring straight sides, notches and shadows.

    Args:
        points: N×2 evenly spaced (x, y) boundary points, in pixels.
        tolerance: the maximum distance of an inlier from the circle, in pixels.

    Returns:
        The (x, y) centre and the radius, or None for another shape, such as a rectangle or the
        ellipse of a photograph that was resized out of proportion.
    """
    lower, upper = points.min(0), points.max(0)
    # Points on the bounding box may be where the frame or a caption bar clips the circle.
    arc = points[((points > lower + tolerance) & (points < upper - tolerance)).all(1)]
    if len(arc) < max(6, MIN_ARC_FRACTION * len(points)):
        return None
    arc = arc[:: len(arc) // MAX_POINT_COUNT + 1]
    terms = np.column_stack([2 * arc, np.ones(len(arc))])
    squares = (arc**2).sum(1)
    triples = np.random.default_rng(0).integers(len(arc), size=(RANSAC_TRIAL_COUNT, 3))
    triples = triples[np.abs(np.linalg.det(terms[triples])) > 1]
    if not len(triples):
        return None
    fits = np.linalg.solve(terms[triples], squares[triples][..., None])[..., 0]
    radii = np.sqrt(fits[:, 2] + (fits[:, :2] ** 2).sum(1))
    residuals = np.hypot(arc[:, 0] - fits[:, :1], arc[:, 1] - fits[:, 1:2]) - radii[:, None]
    extent = float((upper - lower).max())
    votes = (np.abs(residuals) < tolerance).sum(1)
    outside_counts = (residuals > 3 * tolerance).sum(1)
    votes *= (
        (outside_counts < MAX_OUTSIDE_RATIO * votes) & (radii < extent) & (radii > 0.4 * extent)
    )
    if votes.max() < MIN_INLIER_FRACTION * len(arc):
        return None
    inliers = np.abs(residuals[votes.argmax()]) < tolerance
    for _ in range(2):
        x, y, constant = np.linalg.lstsq(terms[inliers], squares[inliers], rcond=None)[0]
        radius = float(np.sqrt(constant + x * x + y * y))
        inliers = np.abs(np.hypot(arc[:, 0] - x, arc[:, 1] - y) - radius) < tolerance
    if inliers.mean() < MIN_ELLIPSE_INLIER_FRACTION and _is_ellipse(arc, tolerance):
        return None
    return np.array([x, y]), radius


def _is_ellipse(points: FloatArray, tolerance: float) -> bool:
    centre, axes, degrees = cv2.fitEllipse(points.astype(np.float32))
    if not min(axes) > 0 or max(axes) < MAX_ROUND_AXIS_RATIO * min(axes):
        return False
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    normalised = (points - centre) @ rotation.T / axes
    residuals = (np.hypot(*normalised.T) - 0.5) * max(axes)
    return bool((np.abs(residuals) < tolerance).mean() >= MIN_ELLIPSE_INLIER_FRACTION)
