"""Vessel widths from the photograph's intensity profiles. The mask only locates the vessels."""

from dataclasses import dataclass, fields, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.measurement.centerlines import Centerlines, sample_profiles
from retina_vessels.measurement.profile_model import (
    BACKGROUND,
    CENTRE,
    LOG_BLUR,
    LOG_CONTRAST,
    LOG_RADIUS,
    PARAMETER_COUNT,
    REFLEX,
    CrossSection,
    Prior,
    Profiles,
    fit_profiles,
)
from retina_vessels.measurement.tortuosity import compute_arcs, divide_stretches
from retina_vessels.types import FloatArray, Mask, RgbImage

# The stretch of vessel whose profiles are averaged into one, over the field's diameter.
SECTION_LENGTH_FRACTION = 1 / 64
# A profile extends to this many of the mask's radii, plus a fraction of the field's diameter.
PROFILE_REACH_RADII = 1.7
PROFILE_MARGIN_FRACTION = 1 / 200
MIN_PROFILE_MARGIN_PX = 4
# The blur is estimated on this fraction of the sections: those with the most absorbed light.
REFERENCE_FRACTION = 0.3
MAX_REFERENCE_COUNT = 400
# A round cross-section replaces the flat one if it leaves less than this ratio of the residual.
MAX_ROUND_RESIDUAL_RATIO = 0.97
# A section shows no vessel if its depth is less than this multiple of the fit's residual.
MIN_DEPTH_TO_RESIDUAL = 5
# The same in a noise-free image, as a fraction of the background.
MIN_DEPTH = 0.005
# A section is fully visible from this fraction of the light that the most prominent ones absorb.
FULL_VISIBILITY_FRACTION = 0.2
# The prior deviations of log(blur), log(contrast) and the reflex within one photograph.
BLUR_DEVIATION = 0.05
CONTRAST_DEVIATION = 0.2
REFLEX_DEVIATION = 0.2
# Contrast rises with this power of the radius, unless enough resolved sections give their own.
DEFAULT_CONTRAST_EXPONENT = 0.5
MIN_RESOLVED_COUNT = 12
_SAMPLES_PER_SIDE = 16
_PROFILES_PER_SECTION = 12


@dataclass(frozen=True)
class Calibres:
    """The widths of the M sections of a vessel mask in which the photograph shows a vessel.

    Attributes:
        points: M×2 (x, y) positions on the mask's centre lines.
        headings: the vessel's direction there, in radians.
        segment_indices: the segment of each section.
        lengths: the sections' lengths, in pixels.
        widths: their widths, in pixels.
        blurs: the sigma of the Gaussian blur of their edges, in pixels.
        visibilities: from 0 to 1; low for a faint vessel, which another mask may well omit.
    """

    points: FloatArray
    headings: FloatArray
    segment_indices: NDArray[np.intp]
    lengths: FloatArray
    widths: FloatArray
    blurs: FloatArray
    visibilities: FloatArray

    def select(self, is_selected: Mask) -> "Calibres":
        """Return the sections for which `is_selected` is True."""
        return replace(self, **{f.name: getattr(self, f.name)[is_selected] for f in fields(self)})

    def overlaps(self, mask: Mask) -> Mask:
        """Test whether the middle half of each section's width touches an H×W `mask`."""
        samples = sample_profiles(
            mask.view(np.uint8), self.points, self.headings, self.widths / 4, 3
        )
        return samples.any(1)


def measure_calibres(
    image: RgbImage, mask: Mask, fov_mask: Mask, centerlines: Centerlines, fov_diameter: float
) -> Calibres:
    """Measure the width of each section of the vessels, outside the junctions.

    Args:
        image: the H×W×3 photograph, with dark vessels.
        mask: its H×W vessel mask.
        fov_mask: its H×W field of view.
        centerlines: the centre lines of `mask`.
        fov_diameter: the field's diameter in pixels.
    """
    bounds = divide_into_sections(centerlines, fov_diameter)
    if not len(bounds):
        empty = np.empty(0)
        return Calibres(np.empty((0, 2)), empty, bounds[:, 0], empty, empty, empty, empty)
    starts, ends = bounds.T
    sections = np.rint(np.linspace(starts, ends, _PROFILES_PER_SECTION, axis=1)).astype(np.intp)
    radii = centerlines.radii[sections].mean(1)
    margin = max(MIN_PROFILE_MARGIN_PX, PROFILE_MARGIN_FRACTION * fov_diameter)
    half_lengths = PROFILE_REACH_RADII * radii + margin
    profiles = _average_profiles(image, mask | ~fov_mask, centerlines, sections, half_lengths)
    initial = _initialize_parameters(profiles, radii, margin / 4)
    cross_section, reference = _fit_reference_sections(profiles, initial)
    parameters, residuals = _fit_sections(profiles, initial, cross_section, reference)

    radius, blur, contrast = np.exp(
        parameters[:, [LOG_RADIUS, LOG_BLUR, LOG_CONTRAST]].T, dtype=float
    )
    depth = contrast * radius / np.hypot(radius, blur)
    is_valid = (
        (depth > np.maximum(MIN_DEPTH_TO_RESIDUAL * residuals, MIN_DEPTH))
        & (np.abs(parameters[:, CENTRE]) < radii + blur)
        & (np.abs(parameters[:, CENTRE]) + radius < half_lengths)
    )
    # Blur reduces the depth of a thin vessel, but not the light that it absorbs.
    absorption = contrast * radius
    full_absorption = FULL_VISIBILITY_FRACTION * np.percentile(absorption, 90)
    middles = bounds.sum(1) // 2
    return Calibres(
        points=centerlines.points[middles],
        headings=centerlines.headings[middles],
        segment_indices=centerlines.segment_indices[middles],
        lengths=compute_arcs(centerlines, bounds),
        widths=2 * radius,
        blurs=blur,
        visibilities=np.minimum(absorption / full_absorption, 1) ** 2,
    ).select(is_valid)


def divide_into_sections(centerlines: Centerlines, fov_diameter: float) -> NDArray[np.intp]:
    """Return the M×2 first and last point indices of the sections outside the junctions."""
    length = SECTION_LENGTH_FRACTION * fov_diameter
    bounds = centerlines.interior_bounds[np.diff(centerlines.interior_bounds)[:, 0] >= 2]
    counts = np.maximum(np.rint(compute_arcs(centerlines, bounds) / length), 1)
    return divide_stretches(bounds, counts.astype(np.intp))


def _average_profiles(
    image: RgbImage,
    non_background: Mask,
    centerlines: Centerlines,
    sections: NDArray[np.intp],
    half_lengths: FloatArray,
) -> Profiles:
    """Average each section's green profiles. Samples from an adjacent vessel on have no weight."""
    indices, sample_count = sections.ravel(), 2 * _SAMPLES_PER_SIDE + 1
    values, is_background = (
        sample_profiles(
            plane,
            centerlines.points[indices],
            centerlines.headings[indices],
            np.repeat(half_lengths, _PROFILES_PER_SECTION),
            sample_count,
        )
        .reshape(*sections.shape, sample_count)
        .mean(1, np.float32)
        for plane in (cv2.extractChannel(image, 1), (~non_background).view(np.uint8))
    )
    weights = np.ones_like(values)
    for side in (np.s_[:, _SAMPLES_PER_SIDE:], np.s_[:, _SAMPLES_PER_SIDE::-1]):
        is_obstructed = is_background[side] < np.maximum.accumulate(is_background[side], 1) - 0.2
        # The blurred edge of that vessel extends beyond its mask.
        is_obstructed[:, :-1] |= is_obstructed[:, 1:]
        weights[side] = ~np.logical_or.accumulate(is_obstructed, 1)
    offsets = np.outer(half_lengths, np.linspace(-1, 1, sample_count)).astype(np.float32)
    return Profiles(offsets, values / np.maximum((values * weights).max(1)[:, None], 1), weights)


def _initialize_parameters(profiles: Profiles, radii: FloatArray, blur: float) -> FloatArray:
    parameters = np.zeros((len(radii), PARAMETER_COUNT), np.float32)
    core = profiles.values[:, _SAMPLES_PER_SIDE // 2 : -_SAMPLES_PER_SIDE // 2]
    parameters[:, LOG_RADIUS] = np.log(radii)
    parameters[:, LOG_BLUR] = np.log(blur)
    parameters[:, LOG_CONTRAST] = np.log(np.maximum(1 - core.min(1), 1e-3))
    parameters[:, BACKGROUND] = 1
    return parameters


def _fit_reference_sections(
    profiles: Profiles, initial: FloatArray
) -> tuple[CrossSection, FloatArray]:
    """Fit the most prominent sections, whose edges determine the blur and the cross-section."""
    order = np.argsort(-initial[:, LOG_RADIUS] - initial[:, LOG_CONTRAST], kind="stable")
    indices = order[: int(REFERENCE_FRACTION * len(order)) + 1]
    indices = indices[:: len(indices) // MAX_REFERENCE_COUNT + 1]
    coefficients = np.zeros((2, PARAMETER_COUNT))
    coefficients[0, REFLEX], coefficients[1, LOG_BLUR] = 1 / REFLEX_DEVIATION, 1
    prior = Prior(coefficients, np.array([0, initial[0, LOG_BLUR]]))
    (round_fit, round_residuals), (flat_fit, flat_residuals) = (
        fit_profiles(profiles.select(indices), initial[indices], cross_section, prior, 8)
        for cross_section in (CrossSection.ROUND, CrossSection.FLAT)
    )
    # The two shapes differ only in a vessel that is much wider than the blur.
    widest = np.argsort(-flat_fit[:, LOG_RADIUS])[: len(indices) // 3 + 1]
    ratio = np.median((round_residuals / flat_residuals)[widest])
    if ratio < MAX_ROUND_RESIDUAL_RATIO:
        return CrossSection.ROUND, round_fit
    return CrossSection.FLAT, flat_fit


def _fit_sections(
    profiles: Profiles, initial: FloatArray, cross_section: CrossSection, reference: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit all sections, with priors from the `reference` parameters.

    A vessel that is thinner than the blur determines only the product of its width and contrast.
    The prior on contrast separates the two.
    """
    parameters = initial.copy()
    parameters[:, LOG_BLUR] = np.median(reference[:, LOG_BLUR])
    prior = _build_prior(reference, DEFAULT_CONTRAST_EXPONENT, 4 * CONTRAST_DEVIATION)
    parameters, _ = fit_profiles(profiles, parameters, cross_section, prior, 4)
    is_resolved = parameters[:, LOG_RADIUS] > parameters[:, LOG_BLUR]
    exponent = _estimate_contrast_exponent(parameters[is_resolved])
    prior = _build_prior(reference, exponent, CONTRAST_DEVIATION)
    return fit_profiles(profiles, parameters, cross_section, prior, 4)


def _estimate_contrast_exponent(parameters: FloatArray) -> float:
    """Return the power of the radius, from 0 to 1, that the contrast follows in `parameters`.

    Errors in radius and contrast cancel in their product, so the sections are grouped by that.
    """
    logs = parameters[:, [LOG_RADIUS, LOG_CONTRAST]]
    if len(logs) < MIN_RESOLVED_COUNT:
        return DEFAULT_CONTRAST_EXPONENT
    faint, _, prominent = np.array_split(logs[np.argsort(logs.sum(1))], 3)
    radius_rise, contrast_rise = np.median(prominent, 0) - np.median(faint, 0)
    return float(np.clip(contrast_rise / max(radius_rise, 1e-3), 0, 1))


def _build_prior(reference: FloatArray, exponent: float, contrast_deviation: float) -> Prior:
    """Centre blur, reflex and contrast / radius ** `exponent` on their medians in `reference`."""
    coefficients = np.zeros((3, PARAMETER_COUNT), np.float32)
    coefficients[0, LOG_BLUR] = 1 / BLUR_DEVIATION
    coefficients[1, REFLEX] = 1 / REFLEX_DEVIATION
    coefficients[2, [LOG_CONTRAST, LOG_RADIUS]] = np.divide((1, -exponent), contrast_deviation)
    return Prior(coefficients, np.median(reference @ coefficients.T, 0))
