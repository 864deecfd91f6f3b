"""The centre lines and widths of one class of vessels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from retina_vessels.measurement.averages import compute_interquartile_means
from retina_vessels.measurement.calibre import (
    SECTION_LENGTH_FRACTION,
    Calibres,
    divide_into_sections,
)
from retina_vessels.measurement.centerlines import Centerlines
from retina_vessels.measurement.mask_widths import measure_mask_widths
from retina_vessels.measurement.tortuosity import compute_arcs
from retina_vessels.morphology import VesselGraph
from retina_vessels.types import FloatArray, Mask

# The graph of a class only locates its vessels, so it needs less resolution than that of all.
MAX_TREE_DIAMETER_PX = 1000
# A section takes its fitted width from within this fraction of a section's length.
MAX_MATCH_DISTANCE_SECTIONS = 0.6
_PROFILES_PER_SECTION = 8


@dataclass(frozen=True)
class VesselTree:
    """The arteries or the veins of a photograph, and their M sections outside the junctions.

    Attributes:
        mask: their H×W mask.
        graph: its graph. A vessel continues through a crossing with the other class.
        centerlines: the graph's smoothed points.
        section_points: the index in `centerlines` of each section's middle.
        section_lengths: the sections' lengths, in pixels.
        mask_widths: their widths in `mask`, in pixels.
        fitted_widths: their widths in the photograph; NaN if the fit failed, or if the other class
            overlaps them.
        visibilities: as in `Calibres`; 0 without a fitted width.
    """

    mask: Mask
    graph: VesselGraph
    centerlines: Centerlines
    section_points: NDArray[np.intp]
    section_lengths: FloatArray
    mask_widths: FloatArray
    fitted_widths: FloatArray
    visibilities: FloatArray

    @classmethod
    def from_mask(
        cls, mask: Mask, other_mask: Mask, calibres: Calibres, fov_diameter: float
    ) -> "VesselTree | None":
        """Build the tree of H×W `mask` from the `calibres` of all vessels; None if it is empty.

        `other_mask` is the other class.
        """
        graph = VesselGraph.from_mask(mask, fov_diameter, MAX_TREE_DIAMETER_PX)
        if not graph.segments:
            return None
        centerlines = Centerlines.from_graph(graph, fov_diameter)
        bounds = divide_into_sections(centerlines, fov_diameter)
        mask_widths = _measure_section_widths(mask, centerlines, bounds, graph.point_spacing)
        bounds, mask_widths = bounds[mask_widths > 0], mask_widths[mask_widths > 0]
        middles = bounds.sum(1) // 2
        calibres = calibres.select(calibres.overlaps(mask) & ~calibres.overlaps(other_mask))
        max_distance = MAX_MATCH_DISTANCE_SECTIONS * SECTION_LENGTH_FRACTION * fov_diameter
        # Without a match, the index is that of the value appended below.
        _, nearest = KDTree(calibres.points).query(
            centerlines.points[middles], distance_upper_bound=max_distance
        )
        return cls(
            mask,
            graph,
            centerlines,
            section_points=middles,
            section_lengths=compute_arcs(centerlines, bounds),
            mask_widths=mask_widths,
            fitted_widths=np.append(calibres.widths, np.nan)[nearest],
            visibilities=np.append(calibres.visibilities, 0)[nearest],
        )


def _measure_section_widths(
    mask: Mask, centerlines: Centerlines, bounds: NDArray[np.intp], point_spacing: float
) -> FloatArray:
    """Return the width of `mask` in each section; NaN if it merges with a neighbour throughout."""
    starts, ends = bounds.T
    indices = np.rint(np.linspace(starts, ends, _PROFILES_PER_SECTION, axis=1)).astype(np.intp)
    widths = measure_mask_widths(mask, centerlines, indices.ravel(), point_spacing)
    valid = np.flatnonzero(widths)
    return compute_interquartile_means(widths[valid], valid // _PROFILES_PER_SECTION, len(bounds))
