"""Classify the segments of a vessel graph from a network's evidence and the graph's prior."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.optimize import brentq
from scipy.special import expit, logit

from retina_vessels.anatomy.belief_propagation import compute_marginals
from retina_vessels.anatomy.factors import (
    ARTERY,
    BOTH,
    VEIN,
    GraphCosts,
    build_factors,
    compute_shared_costs,
)
from retina_vessels.anatomy.rendering import convert_to_masks, render_pixel_codes
from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.types import FloatArray, Mask

DEFAULT_COSTS = GraphCosts()
# A segment whose class is less probable than this stays unclassified.
MIN_CONFIDENCE = 0.7
# The size at which a segment's evidence has the weight `GraphCosts.evidence`, in reference px.
UNIT_LENGTH_PX = 25
UNIT_RADIUS_PX = 2
# The evidence inside a junction mostly describes the other vessel.
JUNCTION_POINT_WEIGHT = 0.15
# Each side of a segment is sampled this fraction of its radius from the centre line.
SIDE_OFFSET_FRACTION = 0.55
# Bounds a segment's mean probability away from 0 and 1.
MIN_PROBABILITY = 0.01
# The largest shift of a photograph's log-odds towards equal lengths of artery and vein.
MAX_BALANCING_LOG_ODDS = 1.0
# A mask with less centre line than this, in reference px, is too small a sample to be balanced.
MIN_BALANCED_LENGTH_PX = 3000


@dataclass(frozen=True)
class SegmentClasses:
    """The S×3 `marginals` of S segments: the probabilities of artery, vein and shared."""

    marginals: FloatArray

    @property
    def confidence(self) -> FloatArray:
        """The probability of each segment's most probable state."""
        artery, vein, shared = self.marginals.T
        # A shared segment contains the single class too, so it does not count against that.
        return np.where(shared > 0.5, shared, np.maximum(artery, vein) + shared / 2)

    def get_codes(self, min_confidence: float = MIN_CONFIDENCE) -> NDArray[np.uint8]:
        """Return the class code of each segment, which is 0 below `min_confidence`."""
        artery, vein, shared = self.marginals.T
        codes = np.where(shared > 0.5, BOTH, np.where(artery > vein, ARTERY, VEIN))
        return (codes * (self.confidence >= min_confidence)).astype(np.uint8)


def classify_pixels(
    topology: VesselTopology,
    artery_probability: FloatArray,
    to_map: FloatArray,
    min_confidence: float = MIN_CONFIDENCE,
) -> Mask:
    """Return 2×H×W bool artery and vein masks. `measure_evidence` describes the arguments."""
    log_odds = measure_evidence(topology, artery_probability, to_map)
    log_odds += compute_balancing_shift(log_odds.mean(1), topology.lengths)
    codes = classify_segments(topology, log_odds).get_codes(min_confidence)
    return convert_to_masks(topology, render_pixel_codes(topology, codes, log_odds))


def compute_balancing_shift(log_odds: FloatArray, lengths: FloatArray) -> float:
    """Return the shift of the segments' `log_odds` that gives both classes the same length.

    An eye has about as much artery as vein. The shift removes the bias of an unfamiliar camera,
    which self-training would otherwise amplify.
    """
    if lengths.sum() < MIN_BALANCED_LENGTH_PX:
        return 0

    def compute_excess(shift: float) -> float:
        return float(lengths @ (expit(log_odds + shift) - 0.5))

    limit = MAX_BALANCING_LOG_ODDS
    if compute_excess(-limit) * compute_excess(limit) >= 0:
        return -limit * float(np.sign(compute_excess(0)))
    return float(brentq(compute_excess, -limit, limit))


def measure_evidence(
    topology: VesselTopology, artery_probability: FloatArray, to_map: FloatArray
) -> FloatArray:
    """Return S×2 log-odds of artery, on the positive and the negative side of each segment.

    Args:
        topology: the segments.
        artery_probability: an h×w map of the probability that a vessel there is an artery.
        to_map: the 2×3 affine map from the mask to that map, where pixel (0, 0) spans 0 to 1.
    """
    segments, indices = topology.point_segments, np.arange(len(topology.points))
    start_counts, end_counts = topology.junction_point_counts.reshape(-1, 2).T
    is_in_junction = (indices < (topology.offsets[:-1] + start_counts)[segments]) | (
        indices >= (topology.offsets[1:] - end_counts)[segments]
    )
    weights = np.where(is_in_junction, JUNCTION_POINT_WEIGHT, 1)
    offsets = topology.normals * (SIDE_OFFSET_FRACTION * topology.radii[:, None])
    means = []
    for points in (topology.points + offsets, topology.points - offsets):
        columns, rows = to_map[:, :2] @ (points + 0.5).T + to_map[:, 2:] - 0.5
        samples = map_coordinates(artery_probability, (rows, columns), order=1, mode="nearest")
        means.append(np.bincount(segments, weights * samples) / np.bincount(segments, weights))
    return logit(np.clip(np.column_stack(means), MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def classify_segments(
    topology: VesselTopology, side_log_odds: FloatArray, costs: GraphCosts = DEFAULT_COSTS
) -> SegmentClasses:
    """Combine the S×2 result of `measure_evidence` with the prior of the junctions and gaps."""
    if not topology.segment_count:
        return SegmentClasses(np.empty((0, 3)))
    weights = costs.evidence * (topology.lengths / UNIT_LENGTH_PX) ** costs.length_exponent
    weights *= (topology.mean_radii / UNIT_RADIUS_PX) ** costs.radius_exponent
    positive, negative = side_log_odds.T * weights / 4
    shared_prior = compute_shared_costs(topology, costs)
    unary_costs = np.column_stack(
        [-positive - negative, positive + negative, shared_prior - np.abs(positive - negative)]
    )
    marginals = compute_marginals(unary_costs, build_factors(topology, costs))
    return SegmentClasses(marginals)
