"""Rank the places near the optic disc where a grader should decide a vessel's class."""

from dataclasses import dataclass

import numpy as np

from retina_vessels.anatomy.class_editing import read_pixel_codes, vote_segment_codes
from retina_vessels.anatomy.factors import UNCLASSIFIED
from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.types import Mask

# From the disc's centre, in disc diameters: its margin, and the outer edge of zone C.
MIN_DISC_DISTANCE_DIAMETERS = 0.5
MAX_DISC_DISTANCE_DIAMETERS = 2.5
# In reference pixels.
REGION_SIDE_PX = 72
MIN_UNCLASSIFIED_AREA_PX = 40


@dataclass(frozen=True)
class UncertainClassRegion:
    """A square whose centre (`x`, `y`) lies on an unclassified vessel, in the mask's pixels."""

    x: float
    y: float
    side: float
    reason: str = "uncertain class"


def find_uncertain_class_regions(
    topology: VesselTopology,
    masks: Mask,
    disc_centre: tuple[float, float],
    disc_diameter: float,
    limit: int = 10,
) -> list[UncertainClassRegion]:
    """Select up to `limit` unclassified segments in the measurement zones, widest first.

    Args:
        topology: the graph of the vessel mask.
        masks: the current 2×H×W bool artery and vein masks.
        disc_centre: the disc's (x, y).
        disc_diameter: its diameter in pixels.
        limit: the largest number of regions.
    """
    codes = vote_segment_codes(topology, read_pixel_codes(topology, masks))
    distances = np.hypot(*(topology.points - disc_centre).T) / disc_diameter
    is_candidate = (codes == UNCLASSIFIED)[topology.point_segments]
    is_candidate &= distances >= MIN_DISC_DISTANCE_DIAMETERS
    is_candidate &= distances <= MAX_DISC_DISTANCE_DIAMETERS
    point_areas = 2 * topology.radii * topology.point_spacing / topology.reference_px**2
    areas = np.bincount(topology.point_segments, point_areas * is_candidate)
    side = REGION_SIDE_PX * topology.reference_px
    regions: list[UncertainClassRegion] = []
    # The widest vessels enter the calibre measures.
    for segment in np.argsort(-topology.mean_radii, kind="stable"):
        if areas[segment] < MIN_UNCLASSIFIED_AREA_PX or len(regions) >= limit:
            continue
        span = topology.get_point_slice(segment)
        points = topology.points[span][is_candidate[span]]
        x, y = points[len(points) // 2].tolist()
        if all(max(abs(x - region.x), abs(y - region.y)) > side / 2 for region in regions):
            regions.append(UncertainClassRegion(x, y, side))
    return regions
