"""The landmark, artery and vein measures of one photograph."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from retina_vessels.inference.localizer import Localization
from retina_vessels.measurement import tortuosity
from retina_vessels.measurement.anatomy_columns import (
    ANATOMY_DEFINITIONS,
    CLASS_NAMES,
    ZONES_BY_INFIX,
)
from retina_vessels.measurement.averages import compute_kernel_quantile, compute_median
from retina_vessels.measurement.calibre import Calibres
from retina_vessels.measurement.central_measures import (
    BRANCHING_COEFFICIENTS,
    compute_central_equivalent,
    compute_temporal_angle,
)
from retina_vessels.measurement.circle_crossings import CrossingFinder
from retina_vessels.measurement.fractal import (
    COUNTING_DIAMETER_PX,
    compute_box_dimension,
    draw_counting_masks,
)
from retina_vessels.measurement.vessel_tree import VesselTree
from retina_vessels.measurement.width_calibration import WidthCalibration
from retina_vessels.measurement.zones import Zone, compute_disc_offsets, compute_visible_fraction
from retina_vessels.morphology.vessel_graph import resize_coverage
from retina_vessels.types import FloatArray, Mask

# A zone is measured if this fraction of its middle circle is in the field of view.
MIN_VISIBLE_ZONE_FRACTION = 0.65
# A class is measured in a region that has this many stretches long enough for a tortuosity.
MIN_STRETCH_COUNT = 2
MIN_SECTION_COUNT = 5
_EQUIVALENT_COLUMNS = {"artery": "crae_px", "vein": "crve_px"}


@dataclass(frozen=True)
class _Region:
    """The field of view, or its part in `zone`, as a `mask` at the box-counting scale."""

    zone: Zone | None
    mask: Mask


def measure_anatomy(
    class_masks: Mask, localization: Localization, calibres: Calibres
) -> dict[str, Any]:
    """Measure the landmarks, arteries and veins.

    Args:
        class_masks: 2×H×W bool arteries and veins. A crossing is in both.
        localization: the field of view, disc, fovea and eye.
        calibres: the widths of all vessels.

    Returns:
        A value for each key of `ANATOMY_DEFINITIONS`; None if its region is not visible or has too
        few vessels.
    """
    values: dict[str, Any] = dict.fromkeys(ANATOMY_DEFINITIONS) | _list_landmarks(localization)
    fov = localization.fov
    fov_mask = fov.to_mask(class_masks.shape[1:])
    regions = _find_visible_regions(localization, fov_mask)
    trees = {}
    for name, mask, other_mask in zip(CLASS_NAMES, class_masks, class_masks[::-1], strict=True):
        if tree := VesselTree.from_mask(mask & fov_mask, other_mask, calibres, fov.diameter):
            trees[name] = tree
            values |= _measure_regions(name, tree, regions, localization)
    return values | _measure_crossings(trees, localization, fov_mask)


def _measure_crossings(
    trees: dict[str, VesselTree], localization: Localization, fov_mask: Mask
) -> dict[str, Any]:
    """Return the equivalents, their ratio and the temporal angles, as far as they are known."""
    disc, fovea = localization.disc, localization.fovea
    if not disc or not trees:
        return {}
    # Both classes share one calibration, so that its error cancels in their ratio.
    sections = [(t.mask_widths, t.fitted_widths, t.section_lengths) for t in trees.values()]
    calibration = WidthCalibration.from_widths(*np.hstack(sections))
    if not calibration:
        return {}
    values = {}
    for name, tree in trees.items():
        finder = CrossingFinder.from_tree(tree, disc, calibration)
        values[_EQUIVALENT_COLUMNS[name]] = compute_central_equivalent(
            finder, BRANCHING_COEFFICIENTS[name], disc, fov_mask
        )
        if fovea:
            values[f"{name}_temporal_angle"] = compute_temporal_angle(finder, disc, fovea)
    if (crae := values.get("crae_px")) and (crve := values.get("crve_px")):
        values["avr"] = crae / crve
    return values


def _list_landmarks(localization: Localization) -> dict[str, Any]:
    """Return the landmark columns. The tables' origin is the centre of the first pixel."""
    disc, fovea = localization.disc, localization.fovea
    values: dict[str, Any] = {"detected_eye": localization.eye}
    for name, point in (("disc", disc.centre if disc else None), ("fovea", fovea)):
        if point:
            values |= {f"{name}_x": float(point[0] - 0.5), f"{name}_y": float(point[1] - 0.5)}
    if disc:
        values["disc_diameter_px"] = float(disc.diameter)
    if disc and fovea:
        values["disc_fovea_distance_px"] = math.dist(disc.centre, fovea)
    return values


def _find_visible_regions(localization: Localization, fov_mask: Mask) -> dict[str, _Region]:
    """Return the regions that can be measured, by their key in `ZONES_BY_INFIX`."""
    field = resize_coverage(fov_mask, COUNTING_DIAMETER_PX / localization.fov.diameter) > 127
    regions, disc = {"": _Region(None, field)}, localization.disc
    if disc is None:
        return regions
    y, x = (
        ((np.arange(size, dtype=np.float32) + 0.5) * (native_size / size) - centre) / disc.diameter
        for size, native_size, centre in zip(
            field.shape, fov_mask.shape, disc.centre[::-1], strict=True
        )
    )
    distances = np.sqrt(x**2 + y[:, None] ** 2)
    for infix, zone in ZONES_BY_INFIX.items():
        if zone and compute_visible_fraction(disc, sum(zone) / 2, fov_mask) >= (
            MIN_VISIBLE_ZONE_FRACTION
        ):
            regions[infix] = _Region(zone, field & zone.contains(distances))
    return regions


def _measure_regions(
    class_name: str, tree: VesselTree, regions: dict[str, _Region], localization: Localization
) -> dict[str, Any]:
    centerlines, diameter, disc = tree.centerlines, localization.fov.diameter, localization.disc
    coverage, counted_mask, _ = draw_counting_masks(tree.mask, centerlines, diameter)
    values: dict[str, Any] = {}
    for infix, region in regions.items():
        is_selected = np.ones(len(centerlines.points), bool)
        if region.zone and disc:
            is_selected = region.zone.contains(abs(compute_disc_offsets(disc, centerlines.points)))
        stretches = tortuosity.find_stretches(centerlines, is_selected, diameter)
        if len(stretches) < MIN_STRETCH_COUNT:
            continue
        measures = _measure_bending(tree, stretches, diameter) | {
            "vessel_density": float(coverage[region.mask].mean() / 255),
            "width_median_px": _compute_median_width(tree, is_selected),
            "fractal_dimension": compute_box_dimension(counted_mask & region.mask),
        }
        values |= {f"{class_name}_{infix}{name}": value for name, value in measures.items()}
    return values


def _measure_bending(tree: VesselTree, stretches: FloatArray, diameter: float) -> dict[str, Any]:
    arguments = tree.centerlines, stretches
    total_turn = tortuosity.compute_total_turns(*arguments).sum()
    return {
        "tortuosity_median": compute_median(tortuosity.compute_arc_chord_ratios(*arguments)),
        "tortuosity_weighted": tortuosity.compute_weighted_tortuosity(*arguments, diameter),
        "curvature_mean": float(total_turn / tortuosity.compute_arcs(*arguments).sum() * diameter),
        "tortuosity_density": tortuosity.compute_tortuosity_density(*arguments, diameter),
    }


def _compute_median_width(tree: VesselTree, is_in_region: Mask) -> float | None:
    is_used = is_in_region[tree.section_points] & ~np.isnan(tree.fitted_widths)
    if np.count_nonzero(is_used) < MIN_SECTION_COUNT:
        return None
    weights = tree.section_lengths * tree.visibilities
    return compute_kernel_quantile(tree.fitted_widths[is_used], weights[is_used])
