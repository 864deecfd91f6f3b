"""Measures from the vessels that cross circles around the disc: CRAE, CRVE and temporal angles."""

import math
from collections.abc import Iterable

import numpy as np

from retina_vessels.inference.localizer_landmarks import OpticDisc, Point
from retina_vessels.measurement.averages import compute_median
from retina_vessels.measurement.circle_crossings import CrossingFinder
from retina_vessels.measurement.zones import (
    ZONE_B,
    ZONE_B_CIRCLE_COUNT,
    ZONE_C,
    ZONE_C_CIRCLE_COUNT,
    compute_visible_fraction,
    find_visible_offsets,
)
from retina_vessels.types import Mask

# Knudtson et al. 2003: the width of a trunk over the root sum of squares of its branches' widths.
BRANCHING_COEFFICIENTS = {"artery": 0.88, "vein": 0.95}
MAX_VESSEL_COUNT = 6
# A circle counts if it has this many vessels.
MIN_VESSEL_COUNT = 4
# This fraction of zone B's inner circle must be in the field of view. The disc's centre is then at
# least 0.6 of its diameter from the rim, so the nasal vessels are visible beyond its margin.
MIN_VISIBLE_CIRCLE_FRACTION = 0.66
# A vessel that leaves the field is measured this far inside its rim, in disc diameters.
RIM_MARGIN = 0.15
# A measure needs this fraction of its circles to count.
MIN_CIRCLE_FRACTION = 1 / 3
# A temporal vessel crosses a circle within this angle of the direction to the fovea.
MAX_TEMPORAL_BEARING_DEGREES = 100


def compute_knudtson_equivalent(widths: Iterable[float], coefficient: float) -> float:
    """Combine `widths` into one by Knudtson's procedure: widest with narrowest, repeatedly."""
    remaining = sorted(widths)
    while len(remaining) > 1:
        half = len(remaining) // 2
        trunks = [coefficient * math.hypot(remaining[i], remaining[-1 - i]) for i in range(half)]
        remaining = sorted(trunks + remaining[half:-half])
    return remaining[0]


def compute_central_equivalent(
    finder: CrossingFinder, coefficient: float, disc: OpticDisc, fov_mask: Mask
) -> float | None:
    """Return CRAE or CRVE in pixels, as the mean over the circles of zone B that count.

    Where the field's rim cuts a circle, it takes the circle's place. The nasal vessels would
    otherwise count in a disc-centred photograph, and not in a macula-centred one.
    """
    if compute_visible_fraction(disc, ZONE_B.inner, fov_mask) < MIN_VISIBLE_CIRCLE_FRACTION:
        return None
    outward_offsets = finder.offsets + RIM_MARGIN * np.exp(1j * np.angle(finder.offsets))
    is_at_rim = ~find_visible_offsets(disc, outward_offsets, fov_mask)
    equivalents = []
    for radius in np.linspace(*ZONE_B, ZONE_B_CIRCLE_COUNT):
        _, widths = finder.find_crossings(radius, is_at_rim)
        if len(widths) >= MIN_VESSEL_COUNT:
            equivalents.append(compute_knudtson_equivalent(widths[:MAX_VESSEL_COUNT], coefficient))
    if len(equivalents) < MIN_CIRCLE_FRACTION * ZONE_B_CIRCLE_COUNT:
        return None
    return float(np.mean(equivalents))


def compute_temporal_angle(finder: CrossingFinder, disc: OpticDisc, fovea: Point) -> float | None:
    """Return the angle at the disc between the widest temporal vessels on each side of the fovea.

    It is in degrees, and is the median over the circles of zone C that both vessels cross.
    """
    axis = complex(*fovea) - complex(*disc.centre)
    angles = []
    for radius in np.linspace(*ZONE_C, ZONE_C_CIRCLE_COUNT):
        offsets, _ = finder.find_crossings(radius)
        bearings = np.angle(offsets * axis.conjugate(), deg=True)
        bearings = bearings[np.abs(bearings) < MAX_TEMPORAL_BEARING_DEGREES]
        if (bearings > 0).any() and (bearings < 0).any():
            angles.append(bearings[bearings > 0][0] - bearings[bearings < 0][0])
    return (
        compute_median(angles) if len(angles) >= MIN_CIRCLE_FRACTION * ZONE_C_CIRCLE_COUNT else None
    )
