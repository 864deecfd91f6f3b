"""The widths that a mask draws, at right angles to its centre lines."""

import numpy as np
from numpy.typing import NDArray

from retina_vessels.measurement.centerlines import Centerlines, sample_profiles
from retina_vessels.types import FloatArray, Mask

# The number of samples across the vessel, on each side of its centre line.
_SAMPLES_PER_SIDE = 14
# Of 255: a profile is background below the first value, and vessel above the second.
_MAX_BACKGROUND_VALUE = 5
_MIN_VESSEL_VALUE = 76


def measure_mask_widths(
    mask: Mask, centerlines: Centerlines, indices: NDArray[np.intp], point_spacing: float
) -> FloatArray:
    """Return the width of H×W `mask` at the points `indices`; 0 where it merges with a neighbour.

    `point_spacing` is that of the graph from which `centerlines` was built.
    """
    half_lengths = 1.4 * centerlines.radii[indices].astype(float) + point_spacing + 2
    profiles = sample_profiles(
        mask.view(np.uint8) * np.uint8(255),
        centerlines.points[indices],
        centerlines.headings[indices],
        half_lengths,
        2 * _SAMPLES_PER_SIDE + 1,
    )
    sample_counts = _sum_central_runs(np.ascontiguousarray(profiles.T)) / 255
    return sample_counts * half_lengths / _SAMPLES_PER_SIDE


def _sum_central_runs(profiles: FloatArray) -> FloatArray:
    """Sum the run of vessel samples nearest to the middle of each column of `profiles`.

    A run that reaches the end of its profile has merged with another vessel, and gives 0.
    """
    is_background = profiles <= _MAX_BACKGROUND_VALUE
    run_indices = is_background.astype(np.uint8)
    for row in range(1, len(profiles)):
        # Several times faster than cumsum along this axis.
        run_indices[row] += run_indices[row - 1]
    central_run = run_indices[_SAMPLES_PER_SIDE].copy()
    offsets = np.arange(len(profiles)) - _SAMPLES_PER_SIDE
    for row in np.argsort(-np.abs(offsets), kind="stable"):
        np.copyto(central_run, run_indices[row], where=profiles[row] > _MIN_VESSEL_VALUE)
    is_central = (run_indices == central_run) & ~is_background
    return (profiles * is_central).sum(0, np.uint16) * ~(is_central[0] | is_central[-1])
