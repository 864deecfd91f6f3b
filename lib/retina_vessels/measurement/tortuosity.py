"""The bending of stretches of centre line. K stretches are K×2 first and last point indices."""

import numpy as np
from numpy.typing import NDArray

from retina_vessels.measurement.centerlines import Centerlines
from retina_vessels.types import FloatArray, Mask

Bounds = NDArray[np.intp]

# A shorter stretch is always nearly straight, and has no tortuosity. Over the field's diameter.
MIN_TORTUOSITY_LENGTH_FRACTION = 1 / 30
# Longer stretches are divided, so that an arcade's arch does not count as tortuosity.
MAX_PIECE_LENGTH_FRACTION = 1 / 8
# A weaker bend, such as the pixel grid causes, starts no new turn. In radians per field diameter.
MIN_TURN_CURVATURE = 5


def find_stretches(centerlines: Centerlines, is_selected: Mask, fov_diameter: float) -> Bounds:
    """Return the runs of selected points outside junctions that are long enough to measure."""
    is_selected = is_selected & centerlines.is_interior
    is_linked = is_selected[:-1] & is_selected[1:] & (np.diff(centerlines.segment_indices) == 0)
    bounds = np.flatnonzero(np.diff(is_linked, prepend=False, append=False)).reshape(-1, 2)
    arcs = compute_arcs(centerlines, bounds)
    is_long = arcs >= MIN_TORTUOSITY_LENGTH_FRACTION * fov_diameter
    # A ring has no chord.
    return bounds[is_long & (_compute_chords(centerlines, bounds) > arcs / 10)]


def compute_arcs(centerlines: Centerlines, bounds: Bounds) -> FloatArray:
    """Return the length of each stretch, in pixels."""
    return np.diff(centerlines.arc_lengths[bounds])[:, 0]


def compute_arc_chord_ratios(centerlines: Centerlines, bounds: Bounds) -> FloatArray:
    """Return the length of each stretch over the distance between its ends."""
    return compute_arcs(centerlines, bounds) / _compute_chords(centerlines, bounds)


def compute_total_turns(centerlines: Centerlines, bounds: Bounds) -> FloatArray:
    """Return the integral of the absolute curvature along each stretch, in radians."""
    totals = np.concatenate([[0], np.cumsum(np.abs(_compute_turns(centerlines)))])
    return np.diff(totals[bounds])[:, 0]


def divide_stretches(bounds: Bounds, counts: NDArray[np.intp]) -> Bounds:
    """Divide each stretch into `counts` pieces with equal numbers of points."""
    owners = np.repeat(np.arange(len(counts)), counts)
    ordinals = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    fractions = (ordinals[:, None] + (0, 1)) / counts[owners, None]
    return bounds[owners, :1] + np.rint(fractions * np.diff(bounds)[owners]).astype(np.intp)


def compute_weighted_tortuosity(
    centerlines: Centerlines, bounds: Bounds, fov_diameter: float
) -> float:
    """Return the length-weighted mean of arc over chord, on pieces of bounded length."""
    counts = np.ceil(compute_arcs(centerlines, bounds) / (MAX_PIECE_LENGTH_FRACTION * fov_diameter))
    pieces = divide_stretches(bounds, counts.astype(np.intp))
    ratios = compute_arc_chord_ratios(centerlines, pieces)
    return float(np.average(ratios, weights=compute_arcs(centerlines, pieces)))


def compute_tortuosity_density(
    centerlines: Centerlines, bounds: Bounds, fov_diameter: float
) -> float:
    """Return the length-weighted mean of Grisan's tortuosity density, per field diameter.

    For a stretch of length L with n turns between its inflections, that is
    (n - 1) / n / L times the sum of (arc / chord - 1) over the turns.
    """
    steps = np.maximum(np.diff(centerlines.arc_lengths), 1e-6)
    curvatures = _compute_turns(centerlines) / steps * fov_diameter
    signs = np.sign(curvatures) * (np.abs(curvatures) > MIN_TURN_CURVATURE)
    total = 0.0
    for first, last in bounds.tolist():
        bent = first + np.flatnonzero(signs[first:last])
        changes = np.flatnonzero(np.diff(signs[bent]))
        cuts = np.concatenate([[first], (bent[changes] + bent[changes + 1] + 1) // 2, [last]])
        ratios = compute_arc_chord_ratios(centerlines, np.column_stack([cuts[:-1], cuts[1:]]))
        total += len(changes) / len(ratios) * np.maximum(ratios - 1, 0).sum()
    return float(total / compute_arcs(centerlines, bounds).sum() * fov_diameter)


def _compute_chords(centerlines: Centerlines, bounds: Bounds) -> FloatArray:
    return np.maximum(np.hypot(*np.diff(centerlines.points[bounds], axis=1)[:, 0].T), 1)


def _compute_turns(centerlines: Centerlines) -> FloatArray:
    return (np.diff(centerlines.headings) + np.pi) % (2 * np.pi) - np.pi
