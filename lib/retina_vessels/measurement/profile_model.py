"""A model of the intensity profile across a vessel, and its fit to many profiles at once.

A profile is a sloping background, minus the vessel's cross-section, plus a central reflex. The
last two are blurred by a Gaussian.
"""

import functools
from dataclasses import dataclass
from enum import Enum

import cv2
import numpy as np
from scipy.special import ndtr

from retina_vessels.types import FloatArray

# The columns of a parameter array. Lengths are in pixels, intensities relative to the background.
CENTRE, LOG_RADIUS, LOG_BLUR, LOG_CONTRAST, REFLEX, BACKGROUND, SLOPE = range(7)
PARAMETER_COUNT = 7
# The sigma of the reflex before blurring, over the vessel's radius.
REFLEX_SIGMA_RADII = 0.28
# The height of the reflex, over the vessel's contrast.
MAX_REFLEX = 0.9

# Of the light through the axis of a round vessel, which follows the Beer-Lambert law.
ROUND_ABSORBANCE = 0.35

# The template table spans these values of log(blur / radius), and of offset / (radius + blur).
_MAX_LOG_BLUR_RATIO = 3.5
_MAX_TEMPLATE_OFFSET = 4
_TABLE_SHAPE = (113, 321)
_SLAB_COUNT = 32
# The largest change of each parameter in one iteration; that of the centre is in radii.
_MAX_STEPS = np.array([0.4, 0.3, 0.3, 0.4, 0.25, 1, 1], np.float32)
_DAMPING = 1e-3


class CrossSection(Enum):
    """How a vessel's darkness depends on the distance from its axis, before blurring."""

    ROUND = "round"
    FLAT = "flat"


@dataclass(frozen=True)
class Profiles:
    """N profiles of K samples each, as float32.

    Attributes:
        offsets: the samples' distances from the centre line, in pixels.
        values: their intensities, over the approximate background.
        weights: 1 for a sample to fit, and 0 for one that shows something else.
    """

    offsets: FloatArray
    values: FloatArray
    weights: FloatArray

    def select(self, indices: FloatArray) -> "Profiles":
        """Return the profiles at `indices`."""
        return Profiles(self.offsets[indices], self.values[indices], self.weights[indices])


@dataclass(frozen=True)
class Prior:
    """M independent Gaussian constraints: `coefficients` @ parameters is about `means`.

    Attributes:
        coefficients: M×`PARAMETER_COUNT`, each row divided by its constraint's deviation.
        means: M or N×M values, divided likewise.
    """

    coefficients: FloatArray
    means: FloatArray


def fit_profiles(
    profiles: Profiles,
    initial: FloatArray,
    cross_section: CrossSection,
    prior: Prior,
    iteration_count: int,
) -> tuple[FloatArray, FloatArray]:
    """Fit the model to each profile by damped Gauss-Newton iterations from `initial`.

    The residuals estimate each profile's noise, and so the weight of `prior` against its data.

    Returns:
        The N×`PARAMETER_COUNT` parameters, and the N root-mean-square residuals before the last
        iteration.
    """
    parameters = initial.astype(np.float32)
    prior_hessian = prior.coefficients.T @ prior.coefficients
    diagonal = np.arange(PARAMETER_COUNT)
    for _ in range(iteration_count):
        predicted, jacobian = _evaluate_model(profiles.offsets, parameters, cross_section)
        residuals = (profiles.values - predicted) * profiles.weights
        squares = (residuals**2).sum(1) + 1e-8
        mean_squares = squares / np.maximum(profiles.weights.sum(1), 1)
        # Correlated residuals are fewer independent observations, as in an AR(1) process.
        correlations = np.clip((residuals[:, 1:] * residuals[:, :-1]).sum(1) / squares, 0, 0.9)
        variances = mean_squares * (1 + correlations) / (1 - correlations)
        jacobian *= profiles.weights[:, None]
        hessian = jacobian @ jacobian.transpose(0, 2, 1) + variances[:, None, None] * prior_hessian
        hessian[:, diagonal, diagonal] *= 1 + _DAMPING
        hessian[:, diagonal, diagonal] += 1e-9
        prior_gradient = (prior.means - parameters @ prior.coefficients.T) @ prior.coefficients
        gradient = (jacobian @ residuals[..., None])[..., 0] + variances[:, None] * prior_gradient
        # An active bound: the reflex stays at 0, and the other parameters adapt.
        hessian[(parameters[:, REFLEX] <= 0) & (gradient[:, REFLEX] < 0), REFLEX, REFLEX] += 1e3
        steps = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        excess = np.abs(steps) / _MAX_STEPS
        excess[:, CENTRE] /= np.exp(parameters[:, LOG_RADIUS]) + np.exp(parameters[:, LOG_BLUR])
        parameters += steps / np.maximum(excess.max(1, keepdims=True), 1)
        parameters[:, REFLEX] = np.clip(parameters[:, REFLEX], 0, MAX_REFLEX)
    return parameters, np.sqrt(mean_squares)


def _evaluate_model(
    offsets: FloatArray, parameters: FloatArray, cross_section: CrossSection
) -> tuple[FloatArray, FloatArray]:
    """Return the N×K profiles of `parameters`, and their N×`PARAMETER_COUNT`×K Jacobian."""
    centre, log_radius, log_blur, log_contrast, reflex, background, slope = parameters.T[..., None]
    radius, blur, contrast = np.exp(log_radius), np.exp(log_blur), np.exp(log_contrast)
    extent = radius + blur
    positions = (offsets - centre) / extent
    rows = ((log_blur - log_radius) / _MAX_LOG_BLUR_RATIO + 1) * ((_TABLE_SHAPE[0] - 1) / 2)
    columns = (positions / _MAX_TEMPLATE_OFFSET + 1) * ((_TABLE_SHAPE[1] - 1) / 2)
    rows = np.repeat(rows, offsets.shape[1], 1)
    body, peak = (
        cv2.remap(table, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for table in _build_tables(cross_section)
    )
    depth, by_position, by_ratio = (
        contrast * (body[..., index] - reflex * peak[..., index]) for index in range(3)
    )
    by_log_extent = by_position * positions / extent
    ramp = offsets / offsets[:, -1:]
    derivatives = [
        by_position / extent,
        by_log_extent * radius + by_ratio,
        by_log_extent * blur - by_ratio,
        -depth,
        contrast * peak[..., 0],
        np.ones_like(depth),
        ramp,
    ]
    return background + slope * ramp - depth, np.stack(derivatives, 1)


@functools.cache
def _build_tables(cross_section: CrossSection) -> list[FloatArray]:
    """Tabulate the blurred cross-section and reflex, each with its derivatives along both axes."""
    log_ratios = np.linspace(-_MAX_LOG_BLUR_RATIO, _MAX_LOG_BLUR_RATIO, _TABLE_SHAPE[0])
    positions = np.linspace(-_MAX_TEMPLATE_OFFSET, _MAX_TEMPLATE_OFFSET, _TABLE_SHAPE[1])
    blur = np.exp(log_ratios)[:, None]
    offsets = positions * (1 + blur)
    # A cross-section is a stack of slabs, and a blurred slab is a difference of two normal CDFs.
    heights = (np.arange(_SLAB_COUNT) + 0.5) / _SLAB_COUNT
    path_lengths = -np.log1p(heights * np.expm1(-ROUND_ABSORBANCE)) / ROUND_ABSORBANCE
    half_widths = np.sqrt(1 - path_lengths**2) if cross_section is CrossSection.ROUND else [1]
    body = np.mean(
        [ndtr((offsets + h) / blur) - ndtr((offsets - h) / blur) for h in half_widths], 0
    )
    sigma = np.hypot(REFLEX_SIGMA_RADII, blur)
    peak = REFLEX_SIGMA_RADII / sigma * np.exp(-((offsets / sigma) ** 2) / 2)
    return [
        np.dstack([table, *np.gradient(table, log_ratios, positions)[::-1]]).astype(np.float32)
        for table in (body, peak)
    ]
