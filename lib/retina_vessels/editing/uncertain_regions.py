"""Rank the regions of a prediction that a grader should check."""

from dataclasses import dataclass

import cv2
import numpy as np
from skimage.measure import block_reduce

from retina_vessels.editing.context import WORKING_DIAMETER_PX, EditingContext
from retina_vessels.morphology import VesselGraph
from retina_vessels.types import FloatArray, Mask

# All lengths are in working pixels.
REGION_SIDE_PX = 72
# The widest break in a vessel that counts as a gap.
MAX_GAP_PX = 10
# Regions are centred on a grid with this spacing.
GRID_SPACING_PX = 8
# One gap scores as much as this many pixels at the threshold.
GAP_WEIGHT = 4


@dataclass(frozen=True)
class UncertainRegion:
    """A square of the photograph: its centre and side in pixels, and why it was selected."""

    x: float
    y: float
    side: float
    reason: str


def find_uncertain_regions(context: EditingContext, limit: int = 40) -> list[UncertainRegion]:
    """Select up to `limit` squares greedily, each with the most uncertainty not yet covered."""
    gap_map = GAP_WEIGHT * _find_gaps(context.probability >= context.threshold)
    uncertainty, gaps = (
        block_reduce(scores.astype(np.float32), GRID_SPACING_PX)
        for scores in (_compute_uncertainty(context), gap_map)
    )
    is_available = block_reduce(context.fov_mask, GRID_SPACING_PX, np.any)
    radius = REGION_SIDE_PX // GRID_SPACING_PX // 2
    regions: list[UncertainRegion] = []
    while len(regions) < limit:
        totals = cv2.boxFilter(
            uncertainty + gaps,
            -1,
            (2 * radius + 1,) * 2,
            normalize=False,
            borderType=cv2.BORDER_CONSTANT,
        )
        # Smoothing centres the square on the uncertain pixels.
        scores = cv2.blur(totals, (radius + 1,) * 2) * is_available
        if scores.max() < 1:
            break
        row, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
        box = tuple(slice(max(index - radius, 0), index + radius + 1) for index in (row, column))
        is_gap = 2 * gaps[box].sum() > uncertainty[box].sum()
        x, y = context.to_native((np.array([column, row]) + 0.5) * GRID_SPACING_PX).tolist()
        reason = "likely gaps" if is_gap else "uncertain vessels"
        regions.append(UncertainRegion(x, y, REGION_SIDE_PX / context.zoom, reason))
        uncertainty[box] = gaps[box] = is_available[box] = 0
    return regions


def _compute_uncertainty(context: EditingContext) -> FloatArray:
    """Return 1 at the threshold and 0 at certainty, ignoring the edges of confident vessels."""
    probability, threshold = context.probability, context.threshold
    closeness = np.minimum(probability / threshold, (1 - probability) / (1 - threshold))
    local_maximum = cv2.dilate(probability, np.ones((5, 5), np.uint8))
    return closeness * np.clip((0.9 - local_maximum) / 0.2, 0, 1)


def _find_gaps(mask: Mask) -> Mask:
    """Mark the end points that have another connected component within `MAX_GAP_PX`."""
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    gaps = np.zeros_like(mask)
    for node in VesselGraph.from_mask(mask, WORKING_DIAMETER_PX).nodes:
        if node.degree == 1:
            column, row = map(round, node.position)
            rows, columns = (
                slice(max(index - MAX_GAP_PX, 0), index + MAX_GAP_PX + 1) for index in (row, column)
            )
            nearby = labels[rows, columns]
            gaps[row, column] = ((nearby > 0) & (nearby != labels[row, column])).any()
    return gaps
