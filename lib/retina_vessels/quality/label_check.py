"""Detect a vessel mask that does not belong to its photograph.

The limits were set on training photographs of CHASE_DB1, HRF and FIVES, whose extreme values the
comments give. Everything is computed at the working scale.
"""

from collections.abc import Callable

import cv2
import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.inference import Segmentation
from retina_vessels.quality.centerline_agreement import (
    CenterlineAgreement,
    find_medial_axis,
    subsample_mask,
    to_working_mask,
)
from retina_vessels.types import Mask

# Annotations cover up to 0.16 of the field, in up to 200 connected components.
MAX_VESSEL_FRACTION = 0.5
MAX_COMPONENT_COUNT = 1000
# Of precision or recall: another style adds vessels or omits them, but does not do both.
# Annotations reach 0.41 on the poorest photograph, and mirrored or swapped ones at most 0.20.
MIN_AGREEMENT = 0.33
# A label of only the largest vessels still has a higher recall.
MIN_RECALL = 0.15
# A label is a single stroke if its centre line is this short both in field diameters, and
# relative to the model's. On a poor photograph, one vessel can exceed `MIN_RECALL`.
MAX_STROKE_LENGTH_DIAMETERS = 1.5
MAX_STROKE_LENGTH_RATIO = 0.6

_INVERSE_TRANSFORMS: dict[str, Callable[[Mask], Mask]] = {
    "mirrored left to right": np.fliplr,
    "mirrored top to bottom": np.flipud,
    "upside down": lambda mask: np.rot90(mask, 2),
    "transposed": np.transpose,
    "turned by a quarter": np.rot90,
    "turned by three quarters": lambda mask: np.rot90(mask, 3),
}


def find_label_problem(mask: Mask, reference: Segmentation) -> str | None:
    """Return why `mask` cannot be the vessels of its photograph, or None if it can be.

    Args:
        mask: H×W bool, at the photograph's size.
        reference: the pretrained default model's result, which no study's label has influenced.

    Raises:
        ImageError: `mask` does not have the photograph's shape.
    """
    params, fov_mask = reference.crop_params, reference.working_fov_mask
    if mask.shape != params.native_shape:
        raise ImageError(f"expected a mask of shape {params.native_shape}, got {mask.shape}")
    working_mask = to_working_mask(mask, params) & fov_mask
    if not (area := np.count_nonzero(working_mask)):
        return "its label is empty"
    if area > MAX_VESSEL_FRACTION * np.count_nonzero(fov_mask):
        return "its label marks most of the photograph: it may be inverted, or noise"
    if cv2.connectedComponents(working_mask.view(np.uint8))[0] > MAX_COMPONENT_COUNT:
        return "its label is scattered specks, like noise"
    agreement = CenterlineAgreement.from_working_mask(working_mask, reference)
    is_aligned = max(agreement.precision, agreement.recall) >= MIN_AGREEMENT
    if _is_single_stroke(working_mask, reference) or (is_aligned and agreement.recall < MIN_RECALL):
        return "its label marks hardly any of its vessels"
    return None if is_aligned else _describe_misalignment(mask, reference)


def _is_single_stroke(working_mask: Mask, reference: Segmentation) -> bool:
    length = np.count_nonzero(find_medial_axis(working_mask))
    if length > MAX_STROKE_LENGTH_DIAMETERS * reference.crop_params.working_fov.diameter:
        return False
    vessels = reference.working_probability >= reference.threshold
    return length < MAX_STROKE_LENGTH_RATIO * np.count_nonzero(find_medial_axis(vessels))


def _describe_misalignment(mask: Mask, reference: Segmentation) -> str:
    params = reference.crop_params
    zoom = min(1, params.to_working[0, 0])
    reduced = subsample_mask(mask, tuple(max(1, round(zoom * size)) for size in mask.shape))
    for description, invert in _INVERSE_TRANSFORMS.items():
        restored = to_working_mask(invert(reduced), params)
        agreement = CenterlineAgreement.from_working_mask(restored, reference)
        if max(agreement.precision, agreement.recall) >= MIN_AGREEMENT:
            return f"its label is {description}"
    return "its label does not follow its vessels: it may be shifted, or another image's"
