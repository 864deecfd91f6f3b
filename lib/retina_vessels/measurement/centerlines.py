"""Smoothed centre lines of a vessel graph, and profiles sampled across them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from retina_vessels.morphology import VesselGraph
from retina_vessels.types import FloatArray

# Half the window of the cubic fit that removes the pixel staircase, over the field's diameter.
SMOOTHING_FRACTION = 1 / 100
# The sigma of the Gaussian derivative that gives the heading, over the field's diameter.
HEADING_SIGMA_FRACTION = 1 / 160
# cv2.remap takes fewer than 2**15 rows.
_MAX_REMAP_ROWS = 30_000


@dataclass(frozen=True)
class Centerlines:
    """The N points of all S segments of a graph, concatenated, since most segments are short.

    Attributes:
        points: N×2 smoothed (x, y) positions, in pixels of the mask.
        headings: the direction of the vessel at each point, in radians from the x axis.
        radii: the graph's approximate half-width at each point.
        segment_indices: the segment of each point.
        bounds: S×2 indices of each segment's first and last point.
        interior_bounds: the same without the points inside junctions. The first index exceeds the
            last if the segment has no other point.
    """

    points: FloatArray
    headings: FloatArray
    radii: FloatArray
    segment_indices: NDArray[np.intp]
    bounds: NDArray[np.intp]
    interior_bounds: NDArray[np.intp]

    @classmethod
    def from_graph(cls, graph: VesselGraph, fov_diameter: float) -> "Centerlines":
        """Smooth the segments of a non-empty `graph`, on scales relative to `fov_diameter`."""
        sizes = np.array([len(segment.points) for segment in graph.segments])
        bounds = np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1])
        junction_sizes = np.array([segment.junction_point_counts for segment in graph.segments])
        pixels = np.concatenate([segment.points for segment in graph.segments])

        diameter_in_points = fov_diameter / graph.point_spacing
        half_window = max(5, round(SMOOTHING_FRACTION * diameter_in_points))
        sigma = max(2, HEADING_SIGMA_FRACTION * diameter_in_points)
        offsets = np.arange(-round(3 * sigma), round(3 * sigma) + 1)
        points, tangents = _filter_paths(
            pixels,
            bounds,
            signal.savgol_coeffs(2 * half_window + 1, 3),
            offsets * np.exp(-((offsets / sigma) ** 2) / 2),
        )
        return cls(
            points=points,
            headings=np.arctan2(tangents[:, 1], tangents[:, 0]),
            radii=np.concatenate([segment.radii for segment in graph.segments]),
            segment_indices=np.repeat(np.arange(len(sizes)), sizes),
            bounds=bounds,
            interior_bounds=bounds + junction_sizes * (1, -1),
        )

    @cached_property
    def arc_lengths(self) -> FloatArray:
        """The cumulative length at each point. Only differences within a segment are meaningful."""
        return np.concatenate([[0], np.cumsum(np.hypot(*np.diff(self.points, axis=0).T))])

    @property
    def is_interior(self) -> NDArray[np.bool_]:
        """For each point, whether it lies outside the junctions."""
        first, last = self.interior_bounds[self.segment_indices].T
        indices = np.arange(len(self.points))
        return (indices >= first) & (indices <= last)


def sample_profiles(
    image: FloatArray,
    points: FloatArray,
    headings: FloatArray,
    half_lengths: FloatArray,
    sample_count: int,
) -> FloatArray:
    """Interpolate an image linearly along lines at right angles to a vessel.

    Args:
        image: H×W, uint8 or float32. It is 0 outside its frame.
        points: N×2 (x, y) centres of the lines.
        headings: the vessel's direction at each point, in radians.
        half_lengths: how far each line extends to either side, in pixels.
        sample_count: the number of evenly spaced samples on a line.

    Returns:
        N×`sample_count` values of the image's type.
    """
    offsets = np.linspace(-1, 1, sample_count, dtype=np.float32)
    x, y = points.T.astype(np.float32)
    columns = x[:, None] - np.outer((half_lengths * np.sin(headings)).astype(np.float32), offsets)
    rows = y[:, None] + np.outer((half_lengths * np.cos(headings)).astype(np.float32), offsets)
    profiles = np.empty(rows.shape, image.dtype)
    for start in range(0, len(points), _MAX_REMAP_ROWS):
        chunk = slice(start, start + _MAX_REMAP_ROWS)
        profiles[chunk] = cv2.remap(image, columns[chunk], rows[chunk], cv2.INTER_LINEAR)
    return profiles


def _filter_paths(
    pixels: FloatArray, bounds: NDArray[np.intp], *kernels: FloatArray
) -> list[FloatArray]:
    """Correlate each path with each kernel. Point reflection at its ends prevents shrinkage."""
    padding = max(map(len, kernels)) // 2
    sizes = bounds[:, 1] - bounds[:, 0] + 1
    path_indices = np.repeat(np.arange(len(sizes)), sizes + 2 * padding)
    start, last = bounds[path_indices, 0], sizes[path_indices] - 1
    position = np.arange(len(path_indices)) - start - (2 * path_indices + 1) * padding
    clipped = np.clip(position, 0, last)
    mirrored = np.clip(2 * clipped - position, 0, last)
    padded = 2 * pixels.T.take(start + clipped, 1) - pixels.T.take(start + mirrored, 1)
    unpadded = np.flatnonzero(position == clipped)
    return [ndimage.correlate1d(padded, kernel).take(unpadded, 1).T for kernel in kernels]
