"""Orient the vessel graph away from the optic disc, and give each segment a parent."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from retina_vessels.anatomy.factors import ARTERY, BOTH, VEIN, compute_turn_angles, find_gaps
from retina_vessels.anatomy.rendering import CodeArray
from retina_vessels.anatomy.topology import IndexArray, VesselTopology
from retina_vessels.types import FloatArray

NO_PARENT = -1
# Lengths are in reference pixels, and angles in radians.
DISC_RADIUS_PX = 55
MAX_CROSSING_LINK_PX = 22
# Two vessels cross if neither turns by more than this.
MAX_CROSSING_TURN = 0.75
# A branch that leaves its parent at a larger angle points backwards.
MAX_BRANCH_TURN = 1.5
# The costs of the steps by which the forest grows, cheapest first.
GAP_COST = 1.5
CLASS_CHANGE_COST = 2
CROSSING_TURN_COST = 4
ROOT_COST = 3
ROOT_COST_PER_PX = 0.002
BACKWARD_COST = 3
WIDENING_COST = 3
INWARD_COST = 3


@dataclass(frozen=True)
class VesselForest:
    """The trees of a vessel graph.

    Attributes:
        parents: for each segment, the one that it branches from or continues, or `NO_PARENT`.
        links: the segments that two crossing or fused vessels share. They have no children.
    """

    parents: IndexArray
    links: frozenset[int]

    @classmethod
    def from_topology(
        cls,
        topology: VesselTopology,
        codes: CodeArray,
        disc_centre: tuple[float, float] | None = None,
    ) -> "VesselForest":
        """Grow the trees from the disc with Prim's algorithm, straight through crossings.

        Args:
            topology: a graph with at least one segment.
            codes: the class code of each segment. It identifies the fused pairs, and a segment
                that has several possible parents prefers one of its own class.
            disc_centre: (x, y). If None, the trees grow from the widest vessels.
        """
        origin = _estimate_origin(topology) if disc_centre is None else np.array(disc_centre)
        offsets = (topology.points[topology.end_points] - origin) / topology.reference_px
        distances = np.hypot(*offsets.T)
        # How directly a segment that is entered at each end leads back to the disc, from 0 to 1.
        progress = distances - distances.reshape(-1, 2)[:, ::-1].ravel()
        inward_costs = INWARD_COST * np.clip(progress / np.repeat(topology.lengths, 2), 0, 1)
        root_costs = (distances > DISC_RADIUS_PX) * ROOT_COST + ROOT_COST_PER_PX * distances
        links = _find_links(topology, codes)
        steps = _list_steps(topology, links)

        parents = np.full(topology.segment_count, NO_PARENT)
        visited = set(links)
        queue = [
            (cost, end, NO_PARENT) for end, cost in enumerate((root_costs + inward_costs).tolist())
        ]
        heapq.heapify(queue)
        while queue:
            _, end, parent = heapq.heappop(queue)
            if (segment := end // 2) not in visited:
                visited.add(segment)
                parents[segment] = parent
                for cost, next_end in steps[end ^ 1]:
                    is_class_change = {codes[segment], codes[next_end // 2]} == {ARTERY, VEIN}
                    penalty = inward_costs[next_end] + CLASS_CHANGE_COST * is_class_change
                    heapq.heappush(queue, (cost + penalty, next_end, segment))
        return cls(parents, frozenset(links))

    def list_subtree(self, segment: int) -> list[int]:
        """Return `segment` and all its descendants."""
        subtree = [segment]
        for member in subtree:
            subtree += np.flatnonzero(self.parents == member).tolist()
        return subtree


def list_adjacent_ends(topology: VesselTopology, end: int) -> list[int]:
    """Return the ends of other segments at the node of `end`."""
    return [
        other for other in topology.node_ends[topology.end_nodes[end]] if other // 2 != end // 2
    ]


def _estimate_origin(topology: VesselTopology) -> FloatArray:
    is_wide = topology.radii >= np.percentile(topology.radii, 98)
    return np.median(topology.points[is_wide], axis=0)


def _find_links(topology: VesselTopology, codes: CodeArray) -> dict[int, list[tuple[int, int]]]:
    """Map each segment that two vessels share to the pair of ends of each of those vessels."""
    links: dict[int, list[tuple[int, int]]] = {}
    short_segments = np.flatnonzero(topology.lengths <= MAX_CROSSING_LINK_PX).tolist()
    for segment in dict.fromkeys([*np.flatnonzero(codes == BOTH).tolist(), *short_segments]):
        near, far = (list_adjacent_ends(topology, 2 * segment + side) for side in (0, 1))
        if len(near) != 2 or len(far) != 2 or any(end // 2 in links for end in near + far):
            continue
        options = np.array([far, far[::-1]])
        turns = compute_turn_angles(topology, np.array(near), options).max(1)
        near_codes = codes[np.array(near) // 2]
        if codes[segment] == BOTH and {*near_codes} == {ARTERY, VEIN}:
            # Vessels that run side by side may part without crossing: their classes pair them.
            turns -= np.pi * (codes[options // 2] == near_codes).all(1)
        if codes[segment] == BOTH or turns.min() <= MAX_CROSSING_TURN:
            links[segment] = list(zip(near, options[turns.argmin()].tolist(), strict=True))
    return links


def _list_steps(
    topology: VesselTopology, links: dict[int, list[tuple[int, int]]]
) -> defaultdict[int, list[tuple[float, int]]]:
    """Map each end by which a vessel may leave a segment to the (cost, end) that it may enter."""
    end_gaps, side_gaps = find_gaps(topology)
    rows = [(first, second, GAP_COST) for first, second in end_gaps.tolist()]
    rows += [(first, second, 0) for pairs in links.values() for first, second in pairs]
    link_nodes = {topology.end_nodes[2 * link + side] for link in links for side in (0, 1)}
    for node, ends in enumerate(topology.node_ends):
        if node not in link_nodes:
            rows += _iter_junction_pairs(topology, ends)
    pairs = np.array(rows).reshape(-1, 3)
    pairs = np.concatenate([pairs, pairs[:, [1, 0, 2]]])
    leaving, entering = pairs[:, :2].astype(np.intp).T
    turns = compute_turn_angles(topology, leaving, entering)
    widening = np.log(topology.end_radii[entering] / topology.end_radii[leaving])
    costs = pairs[:, 2] + 0.2 * turns + BACKWARD_COST * np.maximum(turns - MAX_BRANCH_TURN, 0)
    costs += WIDENING_COST * np.maximum(widening - 0.15, 0)
    steps = defaultdict(list)
    for end, cost, next_end in zip(
        leaving.tolist(), costs.tolist(), entering.tolist(), strict=True
    ):
        steps[end].append((cost, next_end))
    for end, segment in side_gaps.tolist():
        for side in (0, 1):
            steps[2 * segment + side].append((GAP_COST, end))
    return steps


def _iter_junction_pairs(
    topology: VesselTopology, ends: list[int]
) -> Iterator[tuple[int, int, float]]:
    """Yield each pair of `ends` with its cost, which is high for a turn at a crossing."""
    through_pairs: list[set[int]] = []
    if len(ends) > 3:
        candidates = np.array(list(combinations(ends, 2)))
        turns = compute_turn_angles(topology, *candidates.T)
        for index in np.argsort(turns):
            pair = set(candidates[index].tolist())
            if turns[index] <= MAX_CROSSING_TURN and not any(pair & p for p in through_pairs):
                through_pairs.append(pair)
    crossing_ends = set().union(*through_pairs) if len(through_pairs) > 1 else set()
    for first, second in combinations(ends, 2):
        pair = {first, second}
        is_turn = pair <= crossing_ends and pair not in through_pairs
        yield first, second, CROSSING_TURN_COST * is_turn
