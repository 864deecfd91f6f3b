"""Centre a traced path in its vessel and estimate the vessel's radius, at the working scale."""

import numpy as np
from scipy import ndimage

from retina_vessels.editing.context import EditingContext
from retina_vessels.editing.path_refinement import PathEstimate, extend_path
from retina_vessels.types import FloatArray

# All lengths are in working pixels. The weights were chosen on training photographs.
MIN_RADIUS_PX = 0.55
MAX_RADIUS_PX = 12
# How far the path may move sideways: in any vessel, and in one at least that wide.
MAX_SHIFT_PX = 1.5
MAX_WIDE_SHIFT_PX = 4
SAMPLE_SPACING_PX = 0.25
# Below this probability, the radius comes from the photograph and not from the network.
MIN_NETWORK_PROBABILITY = 0.15
# The width of the background strip on each side of a vessel.
FLANK_WIDTH_PX = 1.5
# The penalty on a wide fit, in darkness per pixel of radius. A missed vessel is usually thin.
RADIUS_PENALTY = 0.2
# The penalty stops growing here, so that a wide vessel with strong contrast still fits.
MAX_PENALISED_RADIUS_PX = 5
# Smaller radii are not penalised. It is the typical radius of an annotated thin vessel.
MIN_PENALISED_RADIUS_PX = 1.25
RADIUS_WINDOW_PX = 21
# No part of a trace is wider than this multiple of its wider end.
MAX_END_RADIUS_RATIO = 1.2
END_LENGTH_PX = 8
# A trace across a gap is as wide as the vessel at these distances past its ends, up to a maximum.
# Nearer arcs may cross the parent of a branch.
CONTINUATION_DISTANCES_PX = 10, 20
MAX_CONTINUATION_TURN_RADIANS = 0.7
MAX_GAP_RADIUS_PX = 1.3
# The path is extended by this length, so that the smoothing of profiles has context at its ends.
PADDING_PX = 20
# The smoothing along the path, of the profiles and of the shifts.
PROFILE_SIGMA_PX = 2.5
SHIFT_SIGMA_PX = 2
# Bars whose score is this close to the best are averaged.
SCORE_TEMPERATURE = 0.03
# The weight of the log probability, which locates a vessel even far below the threshold.
LOG_PROBABILITY_WEIGHT = 0.1
# A bar with adjacent flanks overestimates the radius of a blurred vessel.
BAR_RADIUS_FACTOR = 0.85
# A thin trace loses this much radius per pixel of uncertainty in its position, since its outer
# pixels would more likely be background than vessel.
THINNING_FACTOR = 0.4
# Over this range of radii, a vessel changes from thin to wide.
THIN_RADIUS_RANGE_PX = (1.05, 1.3)

_MIDDLE = round((MAX_RADIUS_PX + MAX_WIDE_SHIFT_PX) / SAMPLE_SPACING_PX)
_OFFSETS_PX = np.arange(-_MIDDLE, _MIDDLE + 1) * SAMPLE_SPACING_PX


def fit_vessel(context: EditingContext, estimate: PathEstimate) -> tuple[FloatArray, FloatArray]:
    """Return the N×2 (x, y) points of `estimate` moved to the vessel's middle, and N radii."""
    path = extend_path(estimate.points, PADDING_PX)
    tangents = ndimage.gaussian_filter1d(np.gradient(path, axis=0), 2, axis=0, mode="nearest")
    normals = tangents[:, ::-1] * (1, -1) / np.maximum(np.hypot(*tangents.T), 1e-6)[:, None]
    x, y = np.moveaxis(path[:, None] + _OFFSETS_PX[:, None] * normals[:, None], 2, 0)

    def sample_profiles(image: FloatArray) -> FloatArray:
        samples = ndimage.map_coordinates(image, [y, x], order=1, mode="nearest")
        return ndimage.gaussian_filter1d(samples, 1, axis=0, mode="reflect")

    probabilities = sample_profiles(context.probability)
    peaks = probabilities[:, _MIDDLE - 3 : _MIDDLE + 4].max(1)
    network_fit = _fit_level_crossings(probabilities, np.minimum(0.6 * peaks, context.threshold))
    scores = sample_profiles(context.darkness) + LOG_PROBABILITY_WEIGHT * np.log(
        probabilities + 0.003
    )
    network_fit[0] = np.clip(network_fit[0], -MAX_SHIFT_PX, MAX_SHIFT_PX)
    image_fit = _fit_bars(ndimage.gaussian_filter1d(scores, PROFILE_SIGMA_PX, axis=0))
    shifts, radii = np.where(peaks > MIN_NETWORK_PROBABILITY, network_fit, image_fit)

    traced = slice(PADDING_PX, -PADDING_PX)
    path, normals, shifts, radii = (values[traced] for values in (path, normals, shifts, radii))
    shifts = ndimage.gaussian_filter1d(shifts, SHIFT_SIGMA_PX)
    end_radius = max(np.median(radii[:END_LENGTH_PX]), np.median(radii[-END_LENGTH_PX:]))
    # A junction or a crossing widens only a few profiles.
    radii = ndimage.median_filter(radii, RADIUS_WINDOW_PX, mode="reflect")
    radii = np.minimum(radii, MAX_END_RADIUS_RATIO * end_radius)
    thinness = np.interp(radii, THIN_RADIUS_RANGE_PX, (1, 0))
    radii = radii - thinness * THINNING_FACTOR * estimate.deviations
    continuation_radii = (
        _estimate_continuation_radius(context.probability, path[::step]) for step in (1, -1)
    )
    radii = np.maximum(radii, min(MAX_GAP_RADIUS_PX, *continuation_radii))
    # The estimate of a thin vessel's position is already subpixel.
    shifts *= 1 - thinness
    return path + shifts[:, None] * normals, np.clip(radii, MIN_RADIUS_PX, MAX_RADIUS_PX)


def _estimate_continuation_radius(probability: FloatArray, points: FloatArray) -> float:
    """Return the radius of the predicted vessel past the last of N×2 `points`; about 0 if none.

    It is half the integral of `probability` along arcs, since the vessel may bend after the end.
    """
    previous, end = (complex(*point) for point in points[-END_LENGTH_PX:][[0, -1]])
    angles = np.angle(end - previous) + np.linspace(-1, 1, 65) * MAX_CONTINUATION_TURN_RADIANS
    distances = np.linspace(*CONTINUATION_DISTANCES_PX, 7)
    arcs = end + np.outer(distances, np.exp(1j * angles))
    samples = ndimage.map_coordinates(probability, [arcs.imag, arcs.real], order=1)
    return float(np.median(samples.mean(1) * distances * MAX_CONTINUATION_TURN_RADIANS))


def _fit_level_crossings(profiles: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the 2×N centre offsets and radii of the runs above `levels` around each middle."""
    is_above = (profiles > levels[:, None]) | (np.abs(_OFFSETS_PX) < 0.3)
    right, left = (
        (np.cumprod(side, axis=1).sum(1) - 0.5) * SAMPLE_SPACING_PX
        for side in (is_above[:, _MIDDLE:], is_above[:, _MIDDLE::-1])
    )
    return np.array([right - left, right + left]) / 2


def _fit_bars(profiles: FloatArray) -> FloatArray:
    """Return the 2×N centre offsets and radii of the bars that best fit the profiles.

    A bar's score is its mean minus that of its darker flank. The edge of a lesion or of the optic
    disc has one dark flank, and so scores nothing.
    """
    sums = np.cumsum(profiles, axis=1)
    max_shift, flank, min_radius, max_radius = (
        round(length / SAMPLE_SPACING_PX)
        for length in (MAX_WIDE_SHIFT_PX, FLANK_WIDTH_PX, MIN_RADIUS_PX, MAX_RADIUS_PX - 2)
    )
    shifts, radii = np.arange(-max_shift, max_shift + 1), np.arange(min_radius, max_radius + 1)
    left, right = _MIDDLE + shifts[:, None] - radii - 1, _MIDDLE + shifts[:, None] + radii
    inside = (sums[:, right] - sums[:, left]) / (right - left)
    flanks = np.maximum(
        sums[:, left] - sums[:, left - flank], sums[:, right + flank] - sums[:, right]
    )
    penalties = RADIUS_PENALTY * np.clip(
        radii * SAMPLE_SPACING_PX, MIN_PENALISED_RADIUS_PX, MAX_PENALISED_RADIUS_PX
    )
    is_allowed = np.abs(shifts)[:, None] <= np.maximum(radii, MAX_SHIFT_PX / SAMPLE_SPACING_PX)
    scores = inside - flanks / flank - np.where(is_allowed, penalties, np.inf).astype(np.float32)
    # The mean over the near-optimal fits varies smoothly, where the single best one would jump.
    weights = np.exp((scores - scores.max((1, 2), keepdims=True)) / SCORE_TEMPERATURE)
    weights /= weights.sum((1, 2), keepdims=True)
    return (
        np.array([weights.sum(2) @ shifts, BAR_RADIUS_FACTOR * weights.sum(1) @ radii])
        * SAMPLE_SPACING_PX
    )
