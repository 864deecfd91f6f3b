"""Carry artery and vein classes over to an edited vessel mask."""

import numpy as np

from retina_vessels.anatomy.factors import ARTERY, BOTH, UNCLASSIFIED, VEIN
from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.types import Mask

# A segment is new unless this fraction of its pixels was in the earlier mask. The overlap with the
# vessels that it joins or crosses is normally less.
MIN_RETAINED_FRACTION = 0.25
_BIFURCATION_DEGREE = 3


def transfer_classes(
    topology: VesselTopology, masks: Mask, classified_mask: Mask, predicted: Mask | None = None
) -> Mask:
    """Return the 2×H×W bool artery and vein masks of `topology.mask`.

    A pixel of `classified_mask` keeps its class, or stays unclassified. An added pixel takes the
    commonest class of its segment.

    Args:
        topology: the graph of the edited vessel mask.
        masks: the 2×H×W bool classes before the edit.
        classified_mask: the H×W bool vessel mask that `masks` belongs to.
        predicted: a model's 2×H×W classes of the edited mask. With them, a new segment continues
            the vessel that it branches from, or else takes the model's class. Without them it
            stays unclassified, since nobody has checked it.
    """
    pixels, count = topology.flat_pixels, topology.segment_count
    is_retained, codes = classified_mask.take(pixels), _read_codes(topology, masks)
    # The extra last row collects the pixels without a segment.
    segments = topology.pixel_segments % (count + 1)
    keys = 4 * segments[is_retained] + codes[is_retained]
    votes = np.bincount(keys, minlength=4 * (count + 1)).reshape(-1, 4)
    is_decided = votes.sum(1) > MIN_RETAINED_FRACTION * np.bincount(segments, minlength=count + 1)
    is_decided[count] = False
    segment_codes = np.where(is_decided, votes.argmax(1), UNCLASSIFIED)
    fallback: np.ndarray | int = UNCLASSIFIED
    if predicted is not None:
        _continue_branches(topology, segment_codes, is_decided)
        fallback = _read_codes(topology, predicted)
    added_codes = np.where(is_decided[segments], segment_codes[segments], fallback)
    result = np.zeros(masks.shape, bool)
    result.reshape(2, -1)[:, pixels] = np.where(is_retained, codes, added_codes) & [
        [ARTERY],
        [VEIN],
    ]
    return result


def _read_codes(topology: VesselTopology, masks: Mask) -> np.ndarray:
    artery, vein = (mask.take(topology.flat_pixels) for mask in masks)
    return ARTERY * artery + VEIN * vein


def _continue_branches(topology: VesselTopology, codes: np.ndarray, is_decided: Mask) -> None:
    """Spread classes in place through bifurcations whose decided segments have one class."""
    bifurcations = [
        np.array(ends) // 2 for ends in topology.node_ends if len(ends) == _BIFURCATION_DEGREE
    ]
    while True:
        bifurcations = [segments for segments in bifurcations if not is_decided[segments].all()]
        proposals = np.zeros_like(codes)
        for segments in bifurcations:
            proposals[segments] |= np.bitwise_or.reduce(codes[segments])
        is_updated = ~is_decided & (proposals != UNCLASSIFIED) & (proposals != BOTH)
        if not is_updated.any():
            return
        codes[is_updated], is_decided[is_updated] = proposals[is_updated], True
