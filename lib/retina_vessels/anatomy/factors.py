"""The prior over the classes of adjacent segments: what a junction or a gap implies.

A segment is an artery, a vein, or shared by one of each: the link between the two forks of an
oblique crossing, or a stretch where the mask has fused them. At a junction, the ends that carry a
class must form a plausible vessel by themselves. Costs are negative log-probabilities, and lengths
are in reference pixels.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from retina_vessels.anatomy.belief_propagation import FactorGroup, list_configurations
from retina_vessels.anatomy.topology import IndexArray, VesselTopology, normalize_vectors
from retina_vessels.types import FloatArray

# A class code has one bit for each class of `ARTERY_VEIN_SCHEMA`.
UNCLASSIFIED = 0
ARTERY = 1
VEIN = 2
BOTH = ARTERY | VEIN
# The class code of each state of a segment.
STATE_CODES = np.array([ARTERY, VEIN, BOTH], np.uint8)

# A junction of more segments is a tangle, which constrains nothing.
MAX_JUNCTION_DEGREE = 6
MAX_TURN_COST = 5
MAX_END_GAP_PX = 28
MAX_SIDE_GAP_PX = 12
# The cosine of the largest angle between a vessel's heading and the gap that it continues across.
MIN_GAP_COSINE = 0.8


@dataclass(frozen=True)
class GraphCosts:
    """The weights of the graph model.

    Attributes:
        evidence: the weight of a segment's mean log-odds at a length of 25 px and a radius of 2.
        length_exponent: how that weight grows with length. Below 1, as errors are correlated.
        radius_exponent: how it grows with the radius, since colour shows best in wide vessels.
        turn: per squared radian by which a vessel turns in a junction.
        width_change: per unit of the log ratio of its widths before and after.
        termination: for a vessel that ends on one of the other class.
        termination_per_radius: added per pixel of its radius, since wide vessels rarely end.
        bifurcation: for three ends of one class.
        extra_branch: for each further end, since two vessels of one class do not cross.
        shared: for a segment that carries both classes.
        shared_per_log_length: added per unit of log(1 + length / 10 px).
        shared_width: subtracted per unit of the log ratio of its radius to its neighbours'.
        shared_turn_fraction: the factor on the cost of a turn into a shared segment.
        end_gap: for different classes on two free ends that face each other.
        side_gap: for different classes on a free end and the vessel that it points at.
    """

    evidence: float = 0.7
    length_exponent: float = 0.7
    radius_exponent: float = 0.6
    turn: float = 2
    width_change: float = 1
    termination: float = 2.2
    termination_per_radius: float = 0.7
    bifurcation: float = 1
    extra_branch: float = 1.7
    shared: float = 0
    shared_per_log_length: float = 1.6
    shared_width: float = 4
    shared_turn_fraction: float = 0.7
    end_gap: float = 2
    side_gap: float = 0.6


def build_factors(topology: VesselTopology, costs: GraphCosts) -> list[FactorGroup]:
    """Return a factor for each junction, and for each gap that a vessel seems to continue over."""
    junctions = defaultdict(list)
    for ends in topology.node_ends:
        if 2 < len(ends) <= MAX_JUNCTION_DEGREE:
            junctions[len(ends)].append(ends)
    groups = [_build_junctions(topology, np.array(ends), costs) for ends in junctions.values()]
    end_gaps, side_gaps = find_gaps(topology)
    first, second = STATE_CODES[list_configurations(len(STATE_CODES), 2)].T
    for pairs, cost in ((end_gaps // 2, costs.end_gap), (side_gaps // (2, 1), costs.side_gap)):
        if len(pairs):
            # A shared segment gains nothing from a gap, or it would satisfy every neighbour.
            groups.append(FactorGroup(pairs, np.tile(cost * (first != second), (len(pairs), 1))))
    return groups


def compute_shared_costs(topology: VesselTopology, costs: GraphCosts) -> FloatArray:
    """Return the prior cost of each segment being shared, which is low if it is short or wide."""
    nodes, radii = topology.end_nodes, topology.end_radii
    other_counts = np.bincount(nodes)[nodes] - 1
    other_radii = (np.bincount(nodes, radii)[nodes] - radii) / np.maximum(other_counts, 1)
    width_ratios = np.repeat(topology.mean_radii, 2) / np.where(other_counts, other_radii, radii)
    # Two vessels rarely end at the same point.
    end_costs = np.where(
        other_counts, -costs.shared_width / 2 * np.log(width_ratios), costs.termination
    )
    length_costs = costs.shared_per_log_length * np.log1p(topology.lengths / 10)
    return costs.shared + length_costs + end_costs.reshape(-1, 2).sum(1)


def compute_turn_angles(
    topology: VesselTopology, ends: IndexArray, others: IndexArray
) -> FloatArray:
    """Return the angle in radians by which a vessel turns from each of `ends` into `others`."""
    cosines = -(topology.end_headings[ends] * topology.end_headings[others]).sum(-1)
    return np.arccos(np.clip(cosines, -1, 1))


def find_gaps(topology: VesselTopology) -> tuple[IndexArray, IndexArray]:
    """Find the gaps that a vessel seems to continue over.

    Returns:
        The pairs of free ends that face each other, and the pairs of any other free end and the
        segment that it points at.
    """
    ends = np.array([ends[0] for ends in topology.node_ends if len(ends) == 1], np.intp)
    if not len(ends):
        return np.empty((0, 2), np.intp), np.empty((0, 2), np.intp)
    points = topology.points / topology.reference_px
    positions, directions = points[topology.end_points[ends]], -topology.end_headings[ends]

    first, second = KDTree(positions).query_pairs(MAX_END_GAP_PX, output_type="ndarray").T
    offsets = positions[second] - positions[first]
    units = normalize_vectors(offsets)
    cosines = np.minimum((units * directions[first]).sum(1), -(units * directions[second]).sum(1))
    is_linked = np.zeros(len(ends), bool)
    end_gaps = []
    for index in np.argsort(np.hypot(*offsets.T) * (1.1 - cosines)):
        pair = [first[index], second[index]]
        if cosines[index] >= MIN_GAP_COSINE and not is_linked[pair].any():
            is_linked[pair] = True
            end_gaps.append(ends[pair])

    # A probe ahead of the end finds the vessel in front of it, and not those beside it.
    probes = positions + directions * (0.75 * MAX_SIDE_GAP_PX)
    distances, nearest = KDTree(points).query(probes)
    side_gaps = np.column_stack([ends, topology.point_segments[nearest]])
    is_side_gap = ~is_linked & (distances < MAX_SIDE_GAP_PX / 2)
    is_side_gap &= ends // 2 != side_gaps[:, 1]
    return np.array(end_gaps, np.intp).reshape(-1, 2), side_gaps[is_side_gap]


def _build_junctions(topology: VesselTopology, ends: IndexArray, costs: GraphCosts) -> FactorGroup:
    """Build the factors of F junctions of degree D from their F×D `ends`."""
    codes = STATE_CODES[list_configurations(len(STATE_CODES), ends.shape[1])]
    radii = topology.end_radii[ends]
    total = np.zeros((len(ends), len(codes)))
    for class_code in (ARTERY, VEIN):
        has_class = (codes & class_code) > 0
        end_counts = has_class.sum(1)
        termination = costs.termination + costs.termination_per_radius * radii
        total += termination @ (has_class & (end_counts == 1)[:, None]).T
        total += (end_counts > 2) * (costs.bifurcation + costs.extra_branch * (end_counts - 3))
        for first, second in combinations(range(ends.shape[1]), 2):
            angles = compute_turn_angles(topology, ends[:, first], ends[:, second])
            turn = np.minimum(costs.turn * angles**2, MAX_TURN_COST)
            width_change = costs.width_change * np.abs(np.log(radii[:, first] / radii[:, second]))
            is_path = has_class[:, first] & has_class[:, second] & (end_counts == 2)
            is_shared = (codes[:, first] == BOTH) | (codes[:, second] == BOTH)
            total += np.outer(turn + width_change, is_path & ~is_shared)
            total += np.outer(costs.shared_turn_fraction * turn, is_path & is_shared)
    return FactorGroup(ends // 2, total)
