"""Box-counting dimensions, counted at one fixed scale so that resolution does not affect them."""

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.measurement.centerlines import Centerlines
from retina_vessels.morphology.vessel_graph import resize_coverage
from retina_vessels.types import Mask

# The diameter of the field of view at which boxes are counted.
COUNTING_DIAMETER_PX = 768
BOX_SIDES_PX = np.geomspace(1 / 192, 1 / 12, 9) * COUNTING_DIAMETER_PX
# The grid's position affects the count, so the minimum over these shifts of each axis is used.
GRID_SHIFTS = np.array([0, 0.25, 0.5, 0.75])
# Of 255. Half coverage would keep widths exactly. A little less offsets the thin vessels that a
# low-resolution mask loses.
_MIN_COVERAGE = 105
_SUBPIXEL_BITS = 4


def compute_fractal_dimensions(
    mask: Mask, centerlines: Centerlines, fov_diameter: float
) -> tuple[float, float]:
    """Return the box-counting dimension of an H×W `mask`, and that of its `centerlines`."""
    _, vessels, is_centerline = draw_counting_masks(mask, centerlines, fov_diameter)
    return compute_box_dimension(vessels), compute_box_dimension(is_centerline)


def draw_counting_masks(
    mask: Mask, centerlines: Centerlines, fov_diameter: float
) -> tuple[NDArray[np.uint8], Mask, Mask]:
    """Return the coverage (of 255), the vessels and the centre lines at the counting scale."""
    coverage = resize_coverage(mask, COUNTING_DIAMETER_PX / fov_diameter)
    points = (centerlines.points + 0.5) * np.divide(coverage.shape, mask.shape)[::-1] - 0.5
    points = np.clip(points, 0, np.subtract(coverage.shape, 1)[::-1])
    vertices = np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32, order="C")
    paths = [vertices[first : last + 1] for first, last in centerlines.bounds.tolist()]
    lines = cv2.polylines(np.zeros_like(coverage), paths, False, (1,), shift=_SUBPIXEL_BITS)
    is_centerline = lines.view(bool)
    # The centre lines keep the vessels that are below that coverage.
    return coverage, (coverage > _MIN_COVERAGE) | is_centerline, is_centerline


def compute_box_dimension(mask: Mask) -> float:
    """Return the box-counting dimension of a non-empty `mask` at the counting scale."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    integral = cv2.integral(mask[top : top + height, left : left + width].view(np.uint8))
    counts = [_count_boxes(np.asarray(integral, np.int32), side) for side in BOX_SIDES_PX]
    return float(-np.polyfit(np.log(BOX_SIDES_PX), np.log(counts), 1)[0])


def _count_boxes(integral: NDArray[np.int32], side: float) -> int:
    """Return the fewest boxes of a shifted grid that cover a mask, given its integral image."""
    row_edges, column_edges = (
        np.ceil(np.arange(0, size + 2 * side, side) - side * GRID_SHIFTS[:, None])
        .clip(0, size - 1)
        .astype(int)
        for size in integral.shape
    )
    bands = (np.diff(integral[edges], axis=0).T.copy() for edges in row_edges)
    return min(
        np.count_nonzero(np.diff(band[edges], axis=0)) for band in bands for edges in column_edges
    )
