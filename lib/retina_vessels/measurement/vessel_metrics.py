"""The measures of one vessel mask."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.errors import ImageError
from retina_vessels.inference import Segmentation
from retina_vessels.measurement.averages import compute_kernel_quantile, compute_median
from retina_vessels.measurement.calibre import Calibres, measure_calibres
from retina_vessels.measurement.centerlines import Centerlines
from retina_vessels.measurement.fractal import compute_fractal_dimensions
from retina_vessels.measurement.geometry import (
    SegmentMeasures,
    compute_branching_angles,
    measure_segments,
)
from retina_vessels.measurement.mask_input import convert_to_mask, estimate_fov, make_frame_fov
from retina_vessels.morphology import VesselGraph
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.types import Mask, RgbImage

# Annotations cover 0.05 to 0.16 of the field of view.
MAX_VESSEL_DENSITY = 0.5


@dataclass(frozen=True)
class Measures:
    """The vessel columns of measurements.csv, as defined in docs/measurements.md.

    A value is None if the mask has no structure to compute it from.
    """

    vessel_density: float
    length_density: float
    fractal_dimension: float
    centre_line_fractal_dimension: float
    width_median_px: float | None
    width_iqr_px: float | None
    width_median_relative: float | None
    mask_width_median_px: float | None
    tortuosity_median: float | None
    curvature_median: float | None
    branch_points: int
    end_points: int
    branching_angle_median: float | None
    connected_pieces: int
    segment_count: int
    length_px: float
    field_diameter_px: float
    blur_px: float | None


def measure_mask(
    mask: Segmentation | ArrayLike, fov: FieldOfView | None = None
) -> tuple[Measures, list[SegmentMeasures]]:
    """Measure the vessels of a mask, without its photograph. Widths are those of the mask.

    Args:
        mask: a binary H×W array, or a `Segmentation`, which brings its own field of view.
        fov: the field of view, to which densities and scales are relative. For an array, the
            default is the smallest circle around its vessels. If they do not fill that circle, it
            is the whole frame, with a `UserWarning`.

    Returns:
        The measures of the whole mask, and those of each segment. Lengths are in its pixels.

    Raises:
        ImageError: `mask` is not binary, has no vessel in the field, or is mostly vessel.
    """
    if isinstance(mask, Segmentation):
        fov = fov or mask.localization.fov
        mask = mask.mask
    vessels = convert_to_mask(mask)
    fov = fov or estimate_fov(vessels)
    if fov is None:
        warnings.warn(
            "The vessels in `mask` do not outline a field of view, so densities are relative to "
            "the whole frame. Pass `fov`, or use measure(photograph, mask).",
            stacklevel=2,
        )
        fov = make_frame_fov(vessels.shape)
    return measure_vessels(vessels, fov)[:2]


def measure_vessels(
    vessels: Mask, fov: FieldOfView, image: RgbImage | None = None
) -> tuple[Measures, list[SegmentMeasures], Calibres | None]:
    """Measure H×W `vessels` inside `fov`, with widths from the H×W×3 `image` if it is given.

    Raises:
        ImageError: there is no vessel in the field, or it is mostly vessel.
    """
    fov_mask, diameter = fov.to_mask(vessels.shape), fov.diameter
    vessels, fov_area = vessels & fov_mask, max(np.count_nonzero(fov_mask), 1)
    density = np.count_nonzero(vessels) / fov_area
    if density > MAX_VESSEL_DENSITY:
        raise ImageError(
            f"the mask covers {density:.0%} of the field of view, expected at most "
            f"{MAX_VESSEL_DENSITY:.0%}: it may be inverted"
        )
    graph = VesselGraph.from_mask(vessels, diameter)
    if not graph.segments:
        raise ImageError("the mask has no vessels in the field of view")

    centerlines = Centerlines.from_graph(graph, diameter)
    calibres = None
    if image is not None:
        calibres = measure_calibres(image, vessels, fov_mask, centerlines, diameter)
    segments = measure_segments(graph, centerlines, vessels, diameter, calibres)
    median_width, width_iqr = _summarize_widths(
        [(s.width_px, s.length_px * (s.visibility or 1)) for s in segments]
    )
    mask_width, _ = _summarize_widths([(s.mask_width_px, s.length_px) for s in segments])
    length = sum(segment.length_px for segment in segments)
    mask_dimension, centerline_dimension = compute_fractal_dimensions(
        vessels, centerlines, diameter
    )
    measures = Measures(
        vessel_density=density,
        length_density=length * diameter / fov_area,
        fractal_dimension=mask_dimension,
        centre_line_fractal_dimension=centerline_dimension,
        width_median_px=median_width,
        width_iqr_px=width_iqr,
        mask_width_median_px=mask_width,
        width_median_relative=median_width and median_width / diameter,
        tortuosity_median=compute_median([segment.tortuosity for segment in segments]),
        curvature_median=compute_median([segment.curvature for segment in segments]),
        branch_points=sum(node.degree > 2 for node in graph.nodes),
        end_points=sum(node.degree == 1 for node in graph.nodes),
        branching_angle_median=compute_median(
            compute_branching_angles(graph, centerlines, diameter)
        ),
        connected_pieces=graph.count_components(),
        segment_count=len(segments),
        length_px=length,
        field_diameter_px=diameter,
        blur_px=compute_median(calibres.blurs) if calibres else None,
    )
    return measures, segments, calibres


def _summarize_widths(
    weighted_widths: list[tuple[float | None, float]],
) -> tuple[float, float] | tuple[None, None]:
    """Return the median and the interquartile range of (width, weight) pairs that have a width."""
    known_pairs = [(width, weight) for width, weight in weighted_widths if width and weight]
    if not known_pairs:
        return None, None
    widths, weights = np.transpose(known_pairs)
    low, median, high = (compute_kernel_quantile(widths, weights, q) for q in (0.25, 0.5, 0.75))
    return median, max(high - low, 0)
