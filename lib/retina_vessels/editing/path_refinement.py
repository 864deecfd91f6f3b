"""Subpixel estimate of a vessel's centre line near a guide path, at the working scale.

A hidden Markov model runs along the guide. Its state is the lateral offset from the guide and that
offset's change over the last step, so that turning has a cost. Evidence therefore accumulates
along smooth curves, which separates a faint vessel from noise.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from retina_vessels.editing.context import EditingContext
from retina_vessels.types import FloatArray

# All lengths are in working pixels. The weights were chosen on training photographs.
STEP_LENGTH_PX = 3
SAMPLES_PER_STEP = 3
OFFSET_SPACING_PX = 0.25
MAX_OFFSET_PX = 7
MAX_OFFSET_CHANGE_PX = 2.5
# The model runs this many steps past each click, so that the path's ends have a direction.
EXTRA_STEP_COUNT = 1
# The scale of the Laplace distribution of the turn between two steps.
TURN_SCALE_RADIANS = 0.11
# The cost of one pixel of path is linear in the log probability between these two probabilities.
MIN_PROBABILITY = 0.002
SATURATION_PROBABILITY = 0.2
LOG_PROBABILITY_WEIGHT = 0.35
LENGTH_COST = 0.05
# The line response is the darkness minus that of the two flanks. Above its scale it grows
# logarithmically, so that a lesion does not outweigh the rest of the path.
LINE_SIGMA_PX = 0.6
FLANK_DISTANCE_PX = 2.5
LINE_RESPONSE_SCALE = 0.2
LINE_WEIGHT = 2.5

_OFFSETS_PX, _CHANGES_PX = (
    np.arange(-limit, limit + OFFSET_SPACING_PX, OFFSET_SPACING_PX)
    for limit in (MAX_OFFSET_PX, MAX_OFFSET_CHANGE_PX)
)
_CHANGE_INDICES = np.arange(len(_CHANGES_PX))


class PathEstimate(NamedTuple):
    """A centre line with its uncertainty.

    Attributes:
        points: N×2 (x, y), about a pixel apart.
        deviations: the N posterior standard deviations of the lateral position.
        log_likelihood: comparable between estimates for the same clicks.
    """

    points: FloatArray
    deviations: FloatArray
    log_likelihood: float


def refine_path(
    context: EditingContext, guide: FloatArray, end_sigmas: tuple[float, float]
) -> PathEstimate:
    """Return the posterior mean of the paths within `MAX_OFFSET_PX` of `guide`.

    Args:
        context: the photograph's editing context.
        guide: N×2 (x, y) points of a smooth curve from one click to the next.
        end_sigmas: the standard deviation of the lateral error of the first and the last point.
    """
    distances = np.r_[0, np.cumsum(np.hypot(*np.diff(guide, axis=0).T))]
    if distances[-1] < 1:
        return PathEstimate(guide[[0, -1]], np.zeros(2), 0)
    step_count = max(round(distances[-1] / STEP_LENGTH_PX), 1)
    step_length = distances[-1] / step_count
    # The odd points are the samples, and every `stride`-th point is the boundary of a step.
    stride = 2 * SAMPLES_PER_STEP
    points = _interpolate_rows(guide, distances, stride * step_count + 1)
    points = extend_path(points, stride * EXTRA_STEP_COUNT)
    angles = np.unwrap(np.arctan2(*np.gradient(points, axis=0).T[::-1]))
    normals = np.column_stack([-np.sin(angles), np.cos(angles)])

    sample_costs = _sample_costs(context, points[1::2], normals[1::2])
    costs = _integrate_costs(sample_costs, step_length, np.diff(angles[::stride]))
    first, last = EXTRA_STEP_COUNT, EXTRA_STEP_COUNT + step_count
    for boundary, sigma in zip((first, last), end_sigmas, strict=True):
        costs[boundary - 1] += 0.5 * (_OFFSETS_PX[:, None] / sigma) ** 2
    transitions = _compute_transitions(step_length, np.diff(angles[stride // 2 :: stride]))
    posterior, log_likelihood = _run_forward_backward(costs, transitions)

    posterior = posterior[first - 1 : last]
    points, normals = (rows[::stride][first : last + 1] for rows in (points, normals))
    offsets = posterior @ _OFFSETS_PX
    deviations = np.sqrt(np.maximum(posterior @ _OFFSETS_PX**2 - offsets**2, 0))
    rows = np.column_stack([points + offsets[:, None] * normals, deviations])
    rows = _interpolate_rows(rows, np.arange(len(rows)), STEP_LENGTH_PX * step_count + 1)
    return PathEstimate(rows[:, :2], rows[:, 2], log_likelihood)


def extend_path(points: FloatArray, count: int) -> FloatArray:
    """Add `count` points at each end of the N×2 `points`, by reflection through that end."""
    return np.pad(points, ((count, count), (0, 0)), "reflect", reflect_type="odd")


def _interpolate_rows(rows: FloatArray, positions: FloatArray, count: int) -> FloatArray:
    """Return `count` rows, evenly spaced over the increasing `positions` of `rows`."""
    new_positions = np.linspace(0, positions[-1], count)
    return np.column_stack([np.interp(new_positions, positions, column) for column in rows.T])


def _sample_costs(context: EditingContext, points: FloatArray, normals: FloatArray) -> FloatArray:
    """Return the cost per pixel of path, for each point and each lateral offset."""
    margin = round(FLANK_DISTANCE_PX / OFFSET_SPACING_PX)
    offsets = np.arange(-margin, len(_OFFSETS_PX) + margin) * OFFSET_SPACING_PX - MAX_OFFSET_PX
    positions = (points[:, None] + offsets[:, None] * normals[:, None]).astype(np.float32)
    probability, darkness = (
        cv2.remap(image, positions[..., 0], positions[..., 1], cv2.INTER_CUBIC)
        for image in (context.probability, context.darkness)
    )
    probability = np.maximum(probability[:, margin:-margin], 0)
    darkness = ndimage.gaussian_filter1d(darkness, LINE_SIGMA_PX / OFFSET_SPACING_PX)
    flanks = (darkness[:, : -2 * margin] + darkness[:, 2 * margin :]) / 2
    response = np.arcsinh((darkness[:, margin:-margin] - flanks) / LINE_RESPONSE_SCALE)
    log_ratio = np.log((probability + MIN_PROBABILITY) / (probability + SATURATION_PROBABILITY))
    return (
        LENGTH_COST
        - LOG_PROBABILITY_WEIGHT * log_ratio
        - LINE_WEIGHT * LINE_RESPONSE_SCALE * response
    )


def _get_offset_indices(step_fraction: float) -> tuple[FloatArray, FloatArray]:
    """Return each state's offset index after `step_fraction` of its change, and its validity."""
    shifts = step_fraction * _CHANGES_PX / OFFSET_SPACING_PX
    indices = np.rint(np.arange(len(_OFFSETS_PX))[:, None] + shifts).astype(int)
    clipped_indices = indices.clip(0, len(_OFFSETS_PX) - 1)
    return clipped_indices, indices == clipped_indices


def _integrate_costs(sample_costs: FloatArray, step_length: float, turns: FloatArray) -> FloatArray:
    """Return the cost of each step, by its final offset and its change of offset."""
    samples = [
        sample_costs[index::SAMPLES_PER_STEP][:, _get_offset_indices(fraction)[0]]
        for index, fraction in enumerate((np.arange(SAMPLES_PER_STEP) + 0.5) / SAMPLES_PER_STEP - 1)
    ]
    # A step is shorter on the inside of a turn of the guide.
    lengths = step_length - turns[:, None, None] * (_OFFSETS_PX[:, None] - _CHANGES_PX / 2)
    return np.mean(samples, axis=0) * np.hypot(np.maximum(lengths, step_length / 5), _CHANGES_PX)


def _compute_transitions(step_length: float, turns: FloatArray) -> FloatArray:
    """Return, for each of the guide's `turns`, the probabilities from one change to the next."""
    headings = np.arctan2(_CHANGES_PX, step_length)
    path_turns = headings - headings[:, None] + turns[:, None, None]
    normalizer = np.tanh(OFFSET_SPACING_PX / step_length / TURN_SCALE_RADIANS / 2)
    return normalizer * np.exp(-np.abs(path_turns) / TURN_SCALE_RADIANS)


def _run_forward_backward(costs: FloatArray, transitions: FloatArray) -> tuple[FloatArray, float]:
    """Return the distribution of the offset after each step, and the log likelihood."""
    (sources, has_source), (targets, has_target) = map(_get_offset_indices, (-1, 1))
    min_costs = costs.min((1, 2), keepdims=True)
    emissions = np.exp(min_costs - costs) * has_source
    beliefs, log_likelihood = emissions.copy(), -float(min_costs.sum())
    for index, belief in enumerate(beliefs):
        if index:
            belief *= (beliefs[index - 1] @ transitions[index - 1])[sources, _CHANGE_INDICES]
        total = belief.sum()
        belief /= total
        log_likelihood += float(np.log(total))
    message = np.ones_like(beliefs[0])
    for index in range(len(beliefs) - 1, 0, -1):
        message = (message * emissions[index])[targets, _CHANGE_INDICES] * has_target
        message = message @ transitions[index - 1].T
        message /= message.max()
        beliefs[index - 1] *= message
    posterior = beliefs.sum(2)
    return posterior / posterior.sum(1, keepdims=True), log_likelihood
