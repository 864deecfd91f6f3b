"""Select the regions of a photograph that a grader is asked to check."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np

from retina_vessels.inference import Segmentation
from retina_vessels.quality.centerline_agreement import dilate_mask
from retina_vessels.studies.records import Region
from retina_vessels.types import FloatArray, Mask

RegionReason = Literal["typical", "uncertain"]

REGION_REASONS: tuple[RegionReason, ...] = ("typical", "uncertain", "typical", "typical")
# An uncertain region is the most uncertain of this many random ones. The most uncertain of a whole
# photograph is an outlier that needs twice the corrections, and biases the retrained model.
UNCERTAIN_CANDIDATE_COUNT = 4
# Of the field's diameter.
REGION_SIZE_FRACTION = 0.1
GRID_STEPS_PER_REGION = 4
# Of a region's area. It lets regions reach the field's edge.
MIN_FOV_FRACTION = 0.8
# Between the corners of two regions, in region sizes along either axis.
MIN_SPACING_SIZES = 1.5
CONFIDENT_PROBABILITY = 0.9
# At the working scale. The edge of a confident vessel is always uncertain, and is not counted.
EDGE_MARGIN_PX = 2


class SelectedRegion(NamedTuple):
    """A region to check, and why it was selected."""

    region: Region
    reason: RegionReason


def select_regions(
    result: Segmentation, seed: int, reviewed: Sequence[Region] = ()
) -> list[SelectedRegion]:
    """Return up to one square for each of `REGION_REASONS`. None overlaps another or `reviewed`.

    Args:
        result: the serving model's segmentation.
        seed: selects the candidate regions, uniformly over the field. Those without vessels take
            no effort, and teach the model where to draw none.
        reviewed: the regions that are already checked, in the photograph's pixels.
    """
    params = result.crop_params
    size = max(1, min(round(REGION_SIZE_FRACTION * params.fov.diameter), *params.crop_shape))
    stride = max(1, size // GRID_STEPS_PER_REGION)
    columns, rows = (
        np.arange(axis.start, axis.stop - size + 1, stride)
        for axis in (params.columns, params.rows)
    )
    corners = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)

    def compute_means(plane: FloatArray | Mask) -> FloatArray:
        zoom, offset = params.to_working.diagonal(), params.to_working[:, 2]
        (left, top), (right, bottom) = (
            np.rint(points * zoom + offset).astype(int).T for points in (corners, corners + size)
        )
        sums = cv2.integral(plane.astype(np.float32))
        total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return total / np.maximum((right - left) * (bottom - top), 1)

    probability = result.working_probability
    is_confident = dilate_mask(probability >= CONFIDENT_PROBABILITY, EDGE_MARGIN_PX)
    uncertainties = compute_means(probability * (1 - probability) * ~is_confident)
    rng = np.random.default_rng(seed)
    is_free = compute_means(result.working_fov_mask) >= MIN_FOV_FRACTION
    for x, y, width, height in reviewed:
        is_free &= ((corners + size <= (x, y)) | (corners >= (x + width, y + height))).any(1)
    selected = []
    for reason in REGION_REASONS:
        if is_free.any():
            count = UNCERTAIN_CANDIDATE_COUNT if reason == "uncertain" else 1
            candidates = rng.choice(np.flatnonzero(is_free), count)
            corner = corners[candidates[uncertainties[candidates].argmax()]]
            x, y = corner.tolist()
            selected.append(SelectedRegion(Region(x, y, size, size), reason))
            is_free &= np.abs(corners - corner).max(1) >= MIN_SPACING_SIZES * size
    return selected
