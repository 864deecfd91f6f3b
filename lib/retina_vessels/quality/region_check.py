"""Detect reviewed regions whose label does not belong to the photograph.

The limits were checked on regions of FIVES' training photographs, at the working scale.
"""

from collections.abc import Sequence

import numpy as np

from retina_vessels.inference import Segmentation
from retina_vessels.quality.centerline_agreement import (
    CenterlineAgreement,
    find_medial_axis,
    to_working_mask,
)
from retina_vessels.types import Mask

MAX_VESSEL_FRACTION = 0.6
# Of precision or recall, corrected for chance.
MIN_AGREEMENT = 0.33
MIN_RECALL = 0.15
CONFIDENT_PROBABILITY = 0.9
# Of the confident centre line. With less, the model is no evidence against the grader.
MIN_REFERENCE_LENGTH_PX = 30


def find_region_problems(
    mask: Mask, reference: Segmentation, regions: Sequence[tuple[slice, slice]]
) -> list[str | None]:
    """Return, for each region, why `mask` cannot be its vessels, or None if it can be.

    Args:
        mask: H×W bool, at the photograph's size. Pixels outside the regions are ignored.
        reference: the pretrained default model's result.
        regions: the rows and columns of each region, in the photograph's pixels.
    """
    params = reference.crop_params
    reviewed_mask = np.zeros_like(mask)
    for region in regions:
        reviewed_mask[region] = mask[region]
    working_mask = to_working_mask(reviewed_mask, params)
    centerline = find_medial_axis(reference.working_probability >= CONFIDENT_PROBABILITY)
    areas = []
    for rows, columns in regions:
        corners = [(columns.start, rows.start, 1), (columns.stop, rows.stop, 1)]
        (left, top), (right, bottom) = np.maximum(corners @ params.to_working.T, 0).astype(int)
        area = np.zeros_like(working_mask)
        area[top:bottom, left:right] = True
        areas.append(area & reference.working_fov_mask)
    problems = [_find_problem(working_mask & area, reference, centerline, area) for area in areas]
    # One region can agree by chance, or show too few vessels to judge. Together they rarely do.
    # A filled region is left out, since it would outweigh the correct ones.
    union = np.zeros_like(working_mask)
    for area in areas:
        union |= area & (not _is_mostly_marked(working_mask, area))
    if problem := _find_problem(working_mask & union, reference, centerline, union):
        return [own_problem or problem for own_problem in problems]
    return problems


def _is_mostly_marked(mask: Mask, area: Mask) -> bool:
    return np.count_nonzero(mask & area) > MAX_VESSEL_FRACTION * np.count_nonzero(area)


def _find_problem(mask: Mask, reference: Segmentation, centerline: Mask, area: Mask) -> str | None:
    if _is_mostly_marked(mask, area):
        return "is mostly marked: it may be inverted, or noise"
    if np.count_nonzero(centerline & area) < MIN_REFERENCE_LENGTH_PX:
        return None
    if not mask.any():
        return "is empty, but shows vessels"
    agreement = CenterlineAgreement.from_working_mask(mask, reference, area)
    if max(agreement.precision, agreement.recall) < MIN_AGREEMENT:
        return "does not follow the vessels: it may be mirrored, shifted or another image's"
    return "marks hardly any of its vessels" if agreement.recall < MIN_RECALL else None
