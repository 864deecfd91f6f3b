"""The field of view: the part of the frame that shows retina."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from retina_vessels.errors import ImageError
from retina_vessels.transforms.circle_fit import fit_aperture_circle
from retina_vessels.types import FloatArray, Mask

# A boundary point is on the fitted circle within this fraction of the field's extent.
TOLERANCE_FRACTION = 0.006
MIN_TOLERANCE_PX = 1.0


@dataclass(frozen=True)
class FieldOfView:
    """A convex region, in coordinates where pixel (0, 0) spans 0 to 1.

    Attributes:
        outline: N×2 (x, y) vertices.
        diameter: in pixels, of the camera's whole circle even where the frame clips it. Without a
            circle, the outline's longest span.
        is_round: whether a circle fits the outline.
    """

    outline: FloatArray
    diameter: float
    is_round: bool = False

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> "FieldOfView":
        """Return the whole frame of an image of `shape` (H, W, ...)."""
        height, width = shape[:2]
        corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float64)
        return cls(corners, float(np.hypot(height, width)))

    @classmethod
    def from_mask(cls, mask: Mask) -> "FieldOfView":
        """Fit a field to the largest connected component of an H×W mask.

        Raises:
            ImageError: `mask` has no foreground pixel.
        """
        contours = find_contours(mask)
        if not contours:
            raise ImageError("expected a field-of-view mask with foreground pixels, got none")
        points = contours[0]
        offsets = points - (points.min(0) + points.max(0)) / 2
        # A contour passes through pixel centres, half a pixel inside the component's boundary.
        lower, upper = points.min(0) - 0.5, points.max(0) + 0.5
        on_side = (points == points.min(0)) | (points == points.max(0))
        normals = offsets / np.maximum(np.hypot(*offsets.T), 1)[:, None]
        boundary = np.where(on_side, np.where(offsets < 0, lower, upper), points + 0.5 * normals)
        if np.ptp(points, axis=0).min() < 2:
            return cls.from_shape(tuple(upper - lower)[::-1]).apply_affine(
                np.column_stack([np.eye(2), lower])
            )
        return cls.from_boundary(boundary)

    @classmethod
    def from_boundary(cls, points: FloatArray, is_uncertain: Mask | None = None) -> "FieldOfView":
        """Fit a field to N×2 evenly spaced (x, y) points on its boundary.

        Where a circle fits, it gives the diameter, and the points on or outside it are projected
        onto it. A notch is thus removed, and a clipped or shadowed side does not change the scale.
        Points marked in `is_uncertain` are projected too, which may take them past the frame.
        """
        tolerance = max(MIN_TOLERANCE_PX, TOLERANCE_FRACTION * float(np.ptp(points, axis=0).max()))
        circle = fit_aperture_circle(points, tolerance)
        if circle is None:
            outline = _compute_convex_hull(points)
            return cls(outline, float(pdist(outline).max(initial=1)))
        centre, radius = circle
        distances = np.maximum(np.hypot(*(points - centre).T), 1e-6)
        is_uncertain = np.zeros(len(points), bool) if is_uncertain is None else is_uncertain
        factors = np.where((distances > radius - tolerance) | is_uncertain, radius / distances, 1)
        projected = centre + (points - centre) * factors[:, None]
        bounds = np.vstack([points, projected[is_uncertain]])
        outline = _compute_convex_hull(np.clip(projected, bounds.min(0), bounds.max(0)))
        return cls(outline, 2 * radius, is_round=True)

    def to_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the field as a bool mask of `shape` (H, W, ...)."""
        return fill_convex_outline(self.outline, shape)

    def apply_affine(self, matrix: FloatArray) -> "FieldOfView":
        """Return the field transformed by a 2×3 affine `matrix` of (x, y) points."""
        linear = matrix[:, :2]
        zoom = float(np.sqrt(abs(np.linalg.det(linear))))
        return FieldOfView(
            self.outline @ linear.T + matrix[:, 2], self.diameter * zoom, self.is_round
        )


def fill_convex_outline(outline: FloatArray, shape: tuple[int, ...]) -> Mask:
    """Rasterise N×2 (x, y) points of a convex polygon to a bool mask of `shape` (H, W, ...)."""
    fraction_bits = 4
    points = np.round((outline - 0.5) * 2**fraction_bits).astype(np.int32)
    canvas = np.zeros(shape[:2], np.uint8)
    cv2.fillConvexPoly(canvas, points, (1,), shift=fraction_bits)
    return canvas.view(bool)


def find_contours(mask: Mask) -> list[FloatArray]:
    """Return the N×2 (x, y) boundary pixel centres of each component of `mask`, largest first."""
    contours, _ = cv2.findContours(
        np.ascontiguousarray(mask, bool).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )
    return [contour[:, 0] + 0.5 for contour in sorted(contours, key=cv2.contourArea, reverse=True)]


def _compute_convex_hull(points: FloatArray) -> FloatArray:
    return cv2.convexHull(points.astype(np.float32))[:, 0].astype(np.float64)
