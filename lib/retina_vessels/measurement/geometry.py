"""The length, width and bending of each segment, and the angles at which segments meet."""

import cmath
import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from retina_vessels.measurement import tortuosity
from retina_vessels.measurement.averages import compute_interquartile_means
from retina_vessels.measurement.calibre import Calibres
from retina_vessels.measurement.centerlines import Centerlines
from retina_vessels.measurement.mask_widths import measure_mask_widths
from retina_vessels.morphology import VesselGraph
from retina_vessels.types import FloatArray, Mask

# The length of a branch that gives its direction at a junction, over the field's diameter.
ARM_LENGTH_FRACTION = 1 / 50


@dataclass(frozen=True)
class SegmentMeasures:
    """A row of segments.csv, as defined in docs/measurements.md."""

    length_px: float
    width_px: float | None
    tortuosity: float | None
    curvature: float | None
    start_x: float
    start_y: float
    middle_x: float
    middle_y: float
    end_x: float
    end_y: float
    mask_width_px: float | None
    visibility: float | None


def measure_segments(
    graph: VesselGraph,
    centerlines: Centerlines,
    mask: Mask,
    fov_diameter: float,
    calibres: Calibres | None,
) -> list[SegmentMeasures]:
    """Measure each segment of `graph`, in its order.

    Widths come from `calibres`, or from the H×W `mask` if that is None.
    """
    start, end = centerlines.bounds.T
    interior = np.clip(centerlines.interior_bounds, start[:, None], end[:, None])
    arcs = tortuosity.compute_arcs(centerlines, interior)
    arcs[arcs < tortuosity.MIN_TORTUOSITY_LENGTH_FRACTION * fov_diameter] = np.nan
    ratios = tortuosity.compute_arc_chord_ratios(centerlines, interior)
    ratios[
        np.isnan(arcs) | [segment.nodes[0] == segment.nodes[1] for segment in graph.segments]
    ] = np.nan
    mask_widths = _measure_segment_widths(centerlines, mask, graph.point_spacing)
    widths, visibilities = mask_widths, np.full(len(start), np.nan)
    if calibres:
        widths, visibilities = (
            compute_interquartile_means(values, calibres.segment_indices, len(start))
            for values in (calibres.widths, calibres.visibilities)
        )
    table = np.column_stack(
        [
            tortuosity.compute_arcs(centerlines, centerlines.bounds),
            widths,
            ratios,
            tortuosity.compute_total_turns(centerlines, interior) / arcs * fov_diameter,
            *centerlines.points[[start, (start + end) // 2, end]],
            mask_widths,
            visibilities,
        ]
    )
    return [SegmentMeasures(*row) for row in np.where(np.isnan(table), None, table).tolist()]  # type: ignore[call-overload]


def compute_branching_angles(
    graph: VesselGraph, centerlines: Centerlines, fov_diameter: float
) -> list[float]:
    """Return the smallest angle at each bifurcation, in degrees: that between its daughters."""
    arm_size = max(6, round(ARM_LENGTH_FRACTION * fov_diameter / graph.point_spacing))
    points, bounds = centerlines.points @ (1, 1j), centerlines.bounds.tolist()
    angles = []
    for node in graph.nodes:
        directions = []
        for index, end in node.segment_ends if node.degree == 3 else ():
            path = points[bounds[index][0] : bounds[index][1] + 1][:: -1 if end else 1]
            # A centre line bends towards its junction for some distance outside it.
            arm = path[2 * graph.segments[index].junction_point_counts[end] :][:arm_size]
            if len(arm) > arm_size // 3:
                directions.append(complex(arm[-1] - arm[0]))
        if len(directions) == 3:
            pairs = combinations(directions, 2)
            angles.append(math.degrees(min(abs(cmath.phase(a * b.conjugate())) for a, b in pairs)))
    return angles


def _measure_segment_widths(centerlines: Centerlines, mask: Mask, spacing: float) -> FloatArray:
    """Average the mask's extent at right angles to each segment, outside the junctions."""
    indices = np.flatnonzero(centerlines.is_interior)
    widths = measure_mask_widths(mask, centerlines, indices, spacing)
    is_valid = widths > 0
    return compute_interquartile_means(
        widths[is_valid], centerlines.segment_indices[indices[is_valid]], len(centerlines.bounds)
    )
