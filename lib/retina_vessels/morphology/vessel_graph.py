"""A mask as a graph: junctions and end points are nodes, and vessel segments are edges."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from skimage.morphology import skeletonize

from retina_vessels.morphology.path_graph import PathGraph
from retina_vessels.morphology.pixel_paths import trace_pixel_paths
from retina_vessels.types import FloatArray, Mask

# A larger field of view is reduced to this diameter before thinning.
MAX_THINNING_DIAMETER_PX = 1400
# Smaller holes, such as a central reflex leaves, are filled. A fraction of the field's diameter.
MAX_HOLE_SIDE_FRACTION = 1 / 150
# How far a spur extends beyond its parent vessel, as a fraction of the field's diameter.
MAX_SPUR_LENGTH_FRACTION = 1 / 200
# The lower bound of that length, in pixels of the thinned mask.
MIN_SPUR_LIMIT_PX = 4
NO_SEGMENT = -1
# Of 255. A low threshold keeps the thinnest vessels connected when the mask is reduced.
_MIN_COVERAGE = 50


@dataclass(frozen=True)
class VesselSegment:
    """The stretch of a vessel between two nodes. Lengths are in pixels of the mask.

    Attributes:
        points: the N×2 (x, y) centre line in order, about `VesselGraph.point_spacing` apart.
        radii: the approximate half-width at each of the N points.
        nodes: the indices in `VesselGraph.nodes` of its start and its end; equal for a loop.
        junction_point_counts: how many points lie inside a junction, at its start and its end.
    """

    points: FloatArray
    radii: FloatArray
    nodes: tuple[int, int]
    junction_point_counts: tuple[int, int]


@dataclass(frozen=True)
class VesselNode:
    """An end point (degree 1), a bifurcation (3), a crossing (4 or more) or a ring's start (2).

    Attributes:
        position: (x, y) in pixels of the mask.
        radius: the approximate half-width of the vessel there.
        segment_ends: for each incident segment, its index in `VesselGraph.segments`, and 0 if it
            starts here or 1 if it ends here.
    """

    position: tuple[float, float]
    radius: float
    segment_ends: tuple[tuple[int, int], ...]

    @property
    def degree(self) -> int:
        """The number of segment ends at this node."""
        return len(self.segment_ends)


@dataclass(frozen=True)
class VesselGraph:
    """The centre lines of a vessel mask.

    Attributes:
        segments: the edges.
        nodes: the junctions and end points.
        shape: the mask's (H, W).
        point_spacing: the side of a pixel of the thinned mask, in pixels of the mask; at least 1.
    """

    segments: list[VesselSegment]
    nodes: list[VesselNode]
    shape: tuple[int, int]
    point_spacing: float

    @classmethod
    def from_mask(
        cls, mask: Mask, fov_diameter: float, max_diameter: float = MAX_THINNING_DIAMETER_PX
    ) -> "VesselGraph":
        """Thin a mask, prune its spurs, and merge the junctions of each crossing.

        Args:
            mask: H×W bool. It may be a crop of a photograph's mask.
            fov_diameter: the diameter of the field of view in the mask's pixels, which scales the
                size of the holes and spurs that are ignored.
            max_diameter: a larger field of view is reduced to this diameter before thinning.
        """
        zoom = min(1, max_diameter / fov_diameter)
        reduced = resize_coverage(mask, zoom) > _MIN_COVERAGE
        reduced = _fill_holes(reduced, (MAX_HOLE_SIDE_FRACTION * fov_diameter * zoom) ** 2)
        pixel_size = np.divide(mask.shape[::-1], reduced.shape[::-1])
        spacing = float(pixel_size.mean())

        pixels, paths = trace_pixel_paths(skeletonize(reduced))
        edge_distances = cv2.distanceTransform(np.pad(reduced, 1).view(np.uint8), cv2.DIST_L2, 5)
        radii = edge_distances[pixels[:, 1] + 1, pixels[:, 0] + 1]
        graph = PathGraph(paths)
        max_spur_length = max(MIN_SPUR_LIMIT_PX, MAX_SPUR_LENGTH_FRACTION * fov_diameter / spacing)
        graph.simplify(radii.tolist(), max_spur_length)
        segments, nodes = _convert_graph(graph, (pixels + 0.5) * pixel_size - 0.5, radii, spacing)
        return cls(segments, nodes, (mask.shape[0], mask.shape[1]), spacing)

    def count_components(self) -> int:
        """Return the number of connected components."""
        if not self.segments:
            return 0
        starts, ends = np.transpose([segment.nodes for segment in self.segments])
        adjacency = coo_array((np.ones(len(starts)), (starts, ends)), (len(self.nodes),) * 2)
        return int(connected_components(adjacency, directed=False)[0])

    def draw_centerlines(self) -> NDArray[np.int32]:
        """Return an H×W map with each segment's index on its centre line, else `NO_SEGMENT`.

        A junction's pixel holds the highest index of its segments.
        """
        indices = np.full(self.shape, NO_SEGMENT, np.int32)
        for index, segment in enumerate(self.segments):
            cv2.polylines(indices, [np.rint(segment.points).astype(np.int32)], False, (index,))
        return indices

    def assign_pixels(self, mask: Mask) -> NDArray[np.int32]:
        """Map each pixel of an H×W `mask` to the segment that it belongs to.

        That is the segment with the nearest centre line, unless the pixel lies within the radius
        of a wider one: a branch does not claim the part of its parent vessel that it starts in.

        Returns:
            H×W indices into `segments`; `NO_SEGMENT` outside `mask`, or if there is no segment.
        """
        centerlines = self.draw_centerlines()
        is_centerline = centerlines != NO_SEGMENT
        if not is_centerline.any():
            return centerlines
        _, nearest = cv2.distanceTransformWithLabels(
            (~is_centerline).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        # The labels number the centre line pixels in row-major order, from 1.
        indices = np.full(self.shape, NO_SEGMENT, np.int32)
        indices[mask] = centerlines[is_centerline][nearest[mask] - 1]
        for node in self.nodes:
            if node.degree > 2:
                self._assign_junction(indices, node)
        return indices

    def _assign_junction(self, indices: NDArray[np.int32], node: VesselNode) -> None:
        """Give the pixels around `node` to the two widest segments, where these cover them."""
        reach = 2 * node.radius + 2 * self.point_spacing
        point_count = round(2 * reach / self.point_spacing)
        arms = []
        for index, end in node.segment_ends:
            segment, direction = self.segments[index], -1 if end else 1
            radii = segment.radii[::direction][:point_count]
            arms.append((float(radii[-1]), index, segment.points[::direction][:point_count]))
        left, top = (max(0, int(coordinate - reach)) for coordinate in node.position)
        window = indices[top : top + int(2 * reach) + 2, left : left + int(2 * reach) + 2]
        rows, columns = np.nonzero(np.logical_or.reduce([window == index for _, index, _ in arms]))
        pixels = np.column_stack([columns + left, rows + top]).astype(float)
        min_distances = np.full(len(pixels), np.inf)
        for radius, index, points in sorted(arms, key=lambda arm: arm[0])[-2:]:
            distances = np.sqrt(cdist(points, pixels, "sqeuclidean").min(0))
            is_covered = (distances <= radius) & (distances < min_distances)
            window[rows[is_covered], columns[is_covered]] = index
            min_distances[is_covered] = distances[is_covered]


def resize_coverage(mask: Mask, zoom: float) -> NDArray[np.uint8]:
    """Resize an H×W `mask` by `zoom`, and return the part of each pixel that it covers, of 255."""
    size = [max(1, round(side * zoom)) for side in mask.shape[::-1]]
    coverage: FloatArray = mask.view(np.uint8) * np.uint8(255)
    # Linear interpolation averages exactly when it halves, at a fraction of INTER_AREA's cost.
    while coverage.shape[1] > 2 * size[0] and coverage.shape[0] > 2 * size[1]:
        doubling = 2 ** int(np.log2(coverage.shape[1] / size[0] - 1e-9))
        coverage = cv2.resize(coverage, [side * doubling for side in size])
    return np.asarray(cv2.resize(coverage, size), np.uint8)


def _fill_holes(mask: Mask, max_area: float) -> Mask:
    """Fill, in place, each hole that is smaller than `max_area` pixels."""
    pixels = mask.view(np.uint8)
    for contour in cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        # Only a hole's contour has a positive area. Pick's theorem gives the pixels inside it.
        area = cv2.contourArea(contour, oriented=True)
        if area > 0 and area - len(contour) / 2 + 1 < max_area:
            cv2.fillPoly(pixels, [contour], (1,))
    return mask


def _convert_graph(
    graph: PathGraph, points: FloatArray, radii: FloatArray, spacing: float
) -> tuple[list[VesselSegment], list[VesselNode]]:
    """Number the edges and nodes. `radii` is in pixels of the thinned mask."""
    node_indices = {pixel: index for index, pixel in enumerate(graph.incident_edges)}
    segment_ends: dict[int, list[tuple[int, int]]] = {pixel: [] for pixel in node_indices}
    junction_point_counts = {
        pixel: round(1.2 * float(radii[pixel]) + 1) if graph.get_degree(pixel) > 2 else 0
        for pixel in node_indices
    }
    segments = []
    for index, edge in enumerate(graph.list_edges()):
        segment_ends[edge.start].append((index, 0))
        segment_ends[edge.end].append((index, 1))
        path = np.array(edge.path)
        segments.append(
            VesselSegment(
                points[path],
                radii[path] * spacing,
                (node_indices[edge.start], node_indices[edge.end]),
                (junction_point_counts[edge.start], junction_point_counts[edge.end]),
            )
        )
    nodes = [
        VesselNode(tuple(points[pixel].tolist()), float(radii[pixel]) * spacing, tuple(ends))
        for pixel, ends in segment_ends.items()
    ]
    return segments, nodes
