"""A multigraph of pixel paths, and the removal of the artefacts that thinning leaves in it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

# One pass removes spurs, and a second the stems of forked spurs. More would remove real branches.
_PRUNING_PASSES = 2


@dataclass(eq=False)
class PathEdge:
    """A path of pixel indices from node `start` to node `end`. A node is a pixel index too."""

    start: int
    end: int
    path: list[int]

    def orient_from(self, node: int) -> tuple[list[int], int]:
        """Return the path as it leaves `node`, and the node at its other end."""
        return (self.path, self.end) if self.start == node else (self.path[::-1], self.start)


class PathGraph:
    """An undirected multigraph whose edges are `paths`.

    Attributes:
        incident_edges: the edges at each node. A loop is listed twice.
    """

    def __init__(self, paths: Iterable[list[int]]) -> None:
        self.incident_edges: dict[int, list[PathEdge]] = defaultdict(list)
        for path in paths:
            self._add_edge(PathEdge(path[0], path[-1], path))

    def list_edges(self) -> list[PathEdge]:
        """Return each edge once, in a deterministic order."""
        return list(dict.fromkeys(e for edges in self.incident_edges.values() for e in edges))

    def get_degree(self, node: int) -> int:
        """Return the number of edge ends at `node`."""
        return len(self.incident_edges[node])

    def simplify(self, radii: list[float], max_spur_length: float) -> None:
        """Remove the spurs that a rough outline causes, and merge the junctions of one crossing.

        Args:
            radii: the vessel's radius at each pixel index.
            max_spur_length: how far a spur may extend beyond its parent vessel, in pixels.
        """
        for _ in range(_PRUNING_PASSES):
            for edge in [e for e in self.list_edges() if self._is_spur(e, radii, max_spur_length)]:
                self._remove_edge(edge)
            self._dissolve_interior_nodes()
        links = [
            (edge, edge.start, edge.end)
            for edge in self.list_edges()
            if edge.start != edge.end
            and len(edge.path) <= radii[edge.start] + radii[edge.end] + max_spur_length
            and min(self.get_degree(edge.start), self.get_degree(edge.end)) > 2
        ]
        for edge, start, end in sorted(links, key=lambda link: len(link[0].path)):
            # An edge that an earlier contraction has moved is no longer inside one junction.
            if (edge.start, edge.end) == (start, end):
                self._contract_edge(edge)
        self._dissolve_interior_nodes()

    def _is_spur(self, edge: PathEdge, radii: list[float], max_length: float) -> bool:
        if edge.start == edge.end:
            return len(edge.path) <= 4 * radii[edge.start] + max_length
        tip, base = sorted((edge.start, edge.end), key=self.get_degree)
        length_in_parent = 1.3 * radii[base] if self.get_degree(base) > 1 else 0
        return self.get_degree(tip) == 1 and len(edge.path) <= length_in_parent + max_length

    def _add_edge(self, edge: PathEdge) -> None:
        self.incident_edges[edge.start].append(edge)
        self.incident_edges[edge.end].append(edge)

    def _remove_edge(self, edge: PathEdge) -> None:
        self.incident_edges[edge.start].remove(edge)
        self.incident_edges[edge.end].remove(edge)

    def _contract_edge(self, edge: PathEdge) -> None:
        """Merge the two nodes of `edge`. The other paths still end at their own pixels."""
        self._remove_edge(edge)
        kept, removed = sorted((edge.start, edge.end))
        for moved in self.incident_edges.pop(removed):
            if moved.start == removed:
                moved.start = kept
            else:
                moved.end = kept
            self.incident_edges[kept].append(moved)

    def _dissolve_interior_nodes(self) -> None:
        """Join the two edges at each node of degree 2, and delete isolated nodes."""
        for node, edges in list(self.incident_edges.items()):
            if len(edges) == 2 and edges[0] is not edges[1]:
                (backward, start), (forward, end) = (edge.orient_from(node) for edge in edges)
                for edge in list(edges):
                    self._remove_edge(edge)
                path = backward[::-1] + forward[backward[0] == forward[0] :]
                self._add_edge(PathEdge(start, end, path))
            if not edges:
                del self.incident_edges[node]
