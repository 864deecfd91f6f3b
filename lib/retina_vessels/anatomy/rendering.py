"""Turn the classes of segments into the classes of pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from retina_vessels.anatomy.factors import ARTERY, BOTH, UNCLASSIFIED, VEIN
from retina_vessels.anatomy.topology import IndexArray, VesselTopology
from retina_vessels.types import FloatArray, Mask

CodeArray = NDArray[np.uint8]

# A shared segment shorter than this many of its radii is the overlap of a crossing.
MAX_OVERLAP_LENGTH_RADII = 2.5


def render_pixel_codes(
    topology: VesselTopology, codes: CodeArray, side_log_odds: FloatArray
) -> CodeArray:
    """Return the class code of each of `topology.pixels`.

    A shared segment is split along its centre line, and a crossing belongs to both classes.

    Args:
        topology: the S segments.
        codes: the class code of each segment.
        side_log_odds: S×2 from `measure_evidence`. It decides which side of a shared segment is
            the artery where the adjacent segments do not.
    """
    # NO_SEGMENT is -1, which indexes the appended code.
    pixel_codes = np.append(codes, np.uint8(UNCLASSIFIED))[topology.pixel_segments]
    shared_pixels = np.flatnonzero(pixel_codes == BOTH)
    for segment in np.flatnonzero(codes == BOTH).tolist():
        pixels = shared_pixels[topology.pixel_segments[shared_pixels] == segment]
        evidence_side = 1 if side_log_odds[segment, 0] > side_log_odds[segment, 1] else -1
        pixel_codes[pixels] = _split_segment(topology, codes, segment, pixels, evidence_side)
    for ends in topology.node_ends:
        if len(ends) > 3:
            _render_crossing(topology, ends, codes, pixel_codes)
    return pixel_codes


def convert_to_masks(topology: VesselTopology, pixel_codes: CodeArray) -> Mask:
    """Return 2×H×W bool artery and vein masks from the codes of `topology.pixels`."""
    masks = np.zeros((2, *topology.mask.shape), bool)
    for mask, class_code in zip(masks, (ARTERY, VEIN), strict=True):
        mask.put(topology.flat_pixels, (pixel_codes & class_code) > 0)
    return masks


def find_junction_pixels(
    topology: VesselTopology, ends: list[int], selected_ends: list[int]
) -> IndexArray:
    """Return the pixels around the junction of `ends` that belong to `selected_ends`."""
    centre = topology.points[topology.end_points[ends]].mean(0)
    reach = 3 * topology.end_radii[ends].max() * topology.reference_px
    pixels = topology.find_pixels_near(centre, reach)
    return pixels[np.isin(topology.pixel_segments[pixels], [end // 2 for end in selected_ends])]


def _render_crossing(
    topology: VesselTopology, ends: list[int], codes: CodeArray, pixel_codes: CodeArray
) -> None:
    """Reassign `pixel_codes` in place around the junction of `ends`, if two classes cross there."""
    class_ends = [[end for end in ends if codes[end // 2] == code] for code in (ARTERY, VEIN)]
    if min(map(len, class_ends)) < 2:
        return
    pixels = find_junction_pixels(topology, ends, class_ends[0] + class_ends[1])
    positions = topology.get_pixel_positions(pixels)
    is_artery, is_vein = (_is_in_vessel(topology, own, positions) for own in class_ends)
    is_covered = is_artery | is_vein
    pixel_codes[pixels[is_covered]] = (ARTERY * is_artery + VEIN * is_vein)[is_covered]


def _is_in_vessel(topology: VesselTopology, ends: list[int], positions: FloatArray) -> Mask:
    """Test N×2 `positions` against the vessel that passes through the two widest of `ends`."""
    first, second = sorted(ends, key=lambda end: topology.end_radii[end])[-2:]
    radius = topology.end_radii[[first, second]].mean() * topology.reference_px
    # The centre line is bent inside the junction, so the vessel is the chord across it.
    anchors = []
    for end in (first, second):
        points = topology.points[topology.get_point_slice(end // 2)][:: -1 if end % 2 else 1]
        anchors.append(points[min(2 * topology.junction_point_counts[end], len(points) - 1)])
    chord, offsets = anchors[1] - anchors[0], positions - anchors[0]
    fractions = np.clip(offsets @ chord / max(chord @ chord, 1e-9), 0, 1)
    return np.hypot(*(offsets - fractions[:, None] * chord).T) <= radius


def _split_segment(
    topology: VesselTopology, codes: CodeArray, segment: int, pixels: IndexArray, evidence_side: int
) -> CodeArray:
    """Return the codes of the `pixels` of a shared segment."""
    span = topology.get_point_slice(segment)
    points, normals = topology.points[span], topology.normals[span]
    length_radii = len(points) * topology.point_spacing / topology.radii[span].mean()
    if length_radii < MAX_OVERLAP_LENGTH_RADII:
        return np.full(len(pixels), BOTH, np.uint8)
    start_side, end_side = (_find_artery_side(topology, codes, 2 * segment + end) for end in (0, 1))
    start_side = start_side or end_side or evidence_side
    end_side = end_side or start_side
    positions = topology.get_pixel_positions(pixels)
    nearest = KDTree(points).query(positions)[1]
    lateral = ((positions - points[nearest]) * normals[nearest]).sum(1)
    progress = (nearest + 0.5) / len(points)
    is_artery = lateral * np.where(progress < 0.5, start_side, end_side) > 0
    # Vessels that change sides cross in between.
    overlap_fraction = (start_side != end_side) * MAX_OVERLAP_LENGTH_RADII / length_radii
    is_overlap = np.abs(progress - 0.5) < overlap_fraction / 2
    return np.where(is_overlap, BOTH, np.where(is_artery, ARTERY, VEIN)).astype(np.uint8)


def _find_artery_side(topology: VesselTopology, codes: CodeArray, end: int) -> int:
    """Return the side, 1 or -1, from which the artery joins at `end`; 0 if that is unknown."""
    normal = topology.normals[topology.end_points[end]]
    sides: dict[int, float] = {
        int(codes[other // 2]): float(topology.end_headings[other] @ normal)
        for other in topology.node_ends[topology.end_nodes[end]]
    }
    return int(np.sign(sides[ARTERY] - sides[VEIN])) if ARTERY in sides and VEIN in sides else 0
