"""The vessel graph of a mask, with the geometry that artery/vein labelling and editing need."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.morphology import VesselGraph
from retina_vessels.morphology.vessel_graph import NO_SEGMENT, resize_coverage
from retina_vessels.types import FloatArray, Mask

IndexArray = NDArray[np.intp]

# A reference pixel is this fraction of the field's diameter, on every camera.
REFERENCE_DIAMETER_PX = 768
# A larger field of view is reduced to this diameter before its graph is built.
MAX_GRAPH_DIAMETER_PX = 1100
# The length of centre line that gives the heading and radius of a segment's end, in reference px.
HEADING_LENGTH_PX = 11
# Of 255. A low threshold keeps the thinnest vessels connected when the mask is reduced.
MIN_COVERAGE = 60
_TANGENT_POINT_COUNT = 3


@dataclass(frozen=True)
class VesselTopology:
    """The S segments of a vessel mask, as flat arrays over their N centre line points.

    Coordinates are (x, y) in pixels of the mask, with pixel (0, 0) centred on the origin. End
    `2 * s` is the start of segment `s`, and end `2 * s + 1` is its end.

    Attributes:
        mask: the H×W bool vessel mask.
        reference_px: the size of a reference pixel, in pixels of the mask.
        graph: the graph of `reduced_mask`.
        reduced_mask: `mask` at the scale of `graph`.
        points: N×2 centre line points, segment by segment.
        radii: the half-width at each point.
        offsets: S + 1 indices: segment `s` has the points from `offsets[s]` to `offsets[s + 1]`.
    """

    mask: Mask
    reference_px: float
    graph: VesselGraph
    reduced_mask: Mask
    points: FloatArray
    radii: FloatArray
    offsets: IndexArray

    @classmethod
    def from_mask(cls, mask: Mask, fov_diameter: float) -> "VesselTopology":
        """Build the topology of an H×W bool `mask`, whose field is `fov_diameter` px across."""
        mask = np.ascontiguousarray(mask, bool)
        zoom = min(1, MAX_GRAPH_DIAMETER_PX / fov_diameter)
        reduced_mask = resize_coverage(mask, zoom) > MIN_COVERAGE
        graph = VesselGraph.from_mask(reduced_mask, fov_diameter * zoom)
        pixel_size = np.divide(mask.shape[::-1], reduced_mask.shape[::-1])
        points = np.concatenate([np.empty((0, 2)), *(s.points for s in graph.segments)])
        radii = np.concatenate([np.empty(0), *(s.radii for s in graph.segments)])
        return cls(
            mask,
            fov_diameter / REFERENCE_DIAMETER_PX,
            graph,
            reduced_mask,
            (points + 0.5) * pixel_size - 0.5,
            radii * pixel_size.mean(),
            np.cumsum([0, *(len(segment.points) for segment in graph.segments)]),
        )

    @property
    def segment_count(self) -> int:
        """The number of segments, S."""
        return len(self.offsets) - 1

    @property
    def point_spacing(self) -> float:
        """The side of a pixel of `reduced_mask`, in pixels of `mask`."""
        return self.mask.shape[1] / self.reduced_mask.shape[1]

    def get_point_slice(self, segment: int) -> slice:
        """Return the range of `points` that belongs to `segment`."""
        return slice(self.offsets[segment], self.offsets[segment + 1])

    @cached_property
    def point_segments(self) -> IndexArray:
        """The segment of each point."""
        return np.repeat(np.arange(self.segment_count), np.diff(self.offsets))

    @cached_property
    def lengths(self) -> FloatArray:
        """The approximate length of each segment, in reference pixels."""
        return np.diff(self.offsets) * self.point_spacing / self.reference_px

    @cached_property
    def mean_radii(self) -> FloatArray:
        """The mean half-width of each segment, in reference pixels."""
        totals = np.bincount(self.point_segments, self.radii)
        return totals / np.diff(self.offsets) / self.reference_px

    @cached_property
    def normals(self) -> FloatArray:
        """N×2 unit normals, which point to the positive side of their segment."""
        indices, segments = np.arange(len(self.points)), self.point_segments
        ahead = np.minimum(indices + _TANGENT_POINT_COUNT, self.offsets[segments + 1] - 1)
        behind = np.maximum(indices - _TANGENT_POINT_COUNT, self.offsets[segments])
        return normalize_vectors(self.points[ahead] - self.points[behind])[:, ::-1] * (-1, 1)

    @cached_property
    def node_ends(self) -> list[list[int]]:
        """The segment ends at each node."""
        return [[2 * index + end for index, end in node.segment_ends] for node in self.graph.nodes]

    @cached_property
    def end_nodes(self) -> IndexArray:
        """The node at each of the 2S ends."""
        return np.array([segment.nodes for segment in self.graph.segments], np.intp).ravel()

    @cached_property
    def end_points(self) -> IndexArray:
        """The index in `points` of each end."""
        return np.column_stack([self.offsets[:-1], self.offsets[1:] - 1]).ravel()

    @cached_property
    def junction_point_counts(self) -> IndexArray:
        """How many points at each end lie inside a junction."""
        return np.array([s.junction_point_counts for s in self.graph.segments], np.intp).ravel()

    @cached_property
    def end_headings(self) -> FloatArray:
        """2S×2 unit vectors: the direction in which each end leaves its node."""
        # Thinning bends a centre line inside a junction, so that stretch is skipped.
        skipped = np.minimum(self.junction_point_counts, self._end_point_counts // 3)
        near = self._advance_from_ends(skipped)
        far = self._advance_from_ends(skipped + self._heading_point_count)
        return normalize_vectors(self.points[far] - self.points[near])

    @cached_property
    def end_radii(self) -> FloatArray:
        """The mean half-width beside the junction at each end, in reference pixels."""
        skipped = np.minimum(self.junction_point_counts, self._end_point_counts // 2)
        steps = np.arange(self._heading_point_count)[:, None] + skipped
        last_step = np.maximum(skipped, self._end_point_counts * 2 // 3)
        indices = self._advance_from_ends(np.minimum(steps, last_step))
        return self.radii[indices].mean(0) / self.reference_px

    @cached_property
    def flat_pixels(self) -> IndexArray:
        """The indices of the vessel pixels in the flattened mask."""
        return np.flatnonzero(self.mask)

    @cached_property
    def pixels(self) -> tuple[IndexArray, IndexArray]:
        """The rows and columns of the vessel pixels, in row-major order."""
        return np.divmod(self.flat_pixels, self.mask.shape[1])

    @cached_property
    def pixel_segments(self) -> IndexArray:
        """The segment of each of `pixels`; `NO_SEGMENT` in a component too small to have one."""
        rows, columns = (
            ((coordinates + 0.5) * (reduced_side / side)).astype(np.intp)
            for coordinates, side, reduced_side in zip(
                self.pixels, self.mask.shape, self.reduced_mask.shape, strict=True
            )
        )
        covered = self.reduced_mask.copy()
        covered[rows, columns] = True
        components = cv2.connectedComponents(covered.view(np.uint8))[1]
        has_segment = np.zeros(components.max() + 1, bool)
        for node in self.graph.nodes:
            has_segment[components[round(node.position[1]), round(node.position[0])]] = True
        segments = self.graph.assign_pixels(covered)[rows, columns]
        return np.where(has_segment[components[rows, columns]], segments, NO_SEGMENT)

    def find_pixels_near(self, point: FloatArray, distance: float) -> IndexArray:
        """Return the indices in `pixels` of those within `distance` of (x, y) on both axes."""
        rows, columns = self.pixels
        start, stop = np.searchsorted(
            rows, (int(point[1] - distance), int(point[1] + distance) + 1)
        )
        return start + np.flatnonzero(np.abs(columns[start:stop] - point[0]) <= distance)

    def get_pixel_positions(self, indices: IndexArray) -> FloatArray:
        """Return the (x, y) of the pixels at `indices` in `pixels`."""
        return np.column_stack([self.pixels[1][indices], self.pixels[0][indices]])

    @property
    def _heading_point_count(self) -> int:
        return max(2, round(HEADING_LENGTH_PX * self.reference_px / self.point_spacing))

    @property
    def _end_point_counts(self) -> IndexArray:
        return np.repeat(np.diff(self.offsets), 2)

    def _advance_from_ends(self, steps: IndexArray) -> IndexArray:
        """Return the index of the point `steps` into the segment from each end."""
        directions = np.tile((1, -1), self.segment_count)
        return self.end_points + directions * np.minimum(steps, self._end_point_counts - 1)


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale N×2 `vectors` to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.hypot(*vectors.T), 1e-9)[:, None]
