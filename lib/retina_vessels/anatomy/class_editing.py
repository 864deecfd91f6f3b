"""A grader's corrections to artery and vein classes. Points are (x, y) in the mask's pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.anatomy.factors import ARTERY, BOTH, UNCLASSIFIED, VEIN
from retina_vessels.anatomy.forest import VesselForest, list_adjacent_ends
from retina_vessels.anatomy.rendering import CodeArray, find_junction_pixels, render_pixel_codes
from retina_vessels.anatomy.topology import IndexArray, VesselTopology
from retina_vessels.errors import EditError
from retina_vessels.morphology.vessel_graph import NO_SEGMENT
from retina_vessels.types import Mask

CLASS_CODES = {"artery": ARTERY, "vein": VEIN, "unclassified": UNCLASSIFIED}
# In reference pixels.
MAX_CLICK_DISTANCE_PX = 8
# A segment is shared if each class covers this fraction of it, and classified if one covers half.
MIN_SHARED_FRACTION = 0.35


@dataclass(frozen=True)
class ClassPatch:
    """The pixels whose class an edit changes, in a box of the photograph. It may be 0×0.

    Attributes:
        left: the box's first column.
        top: its first row.
        changed: h×w bool.
        masks: 2×h×w bool, the artery and vein masks of the whole box after the edit.
    """

    left: int
    top: int
    changed: Mask
    masks: Mask

    @property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns of the patch."""
        height, width = self.changed.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def apply_in_place(self, masks: Mask) -> None:
        """Write the changed pixels into the 2×H×W `masks`."""
        np.copyto(masks[:, *self.box], self.masks, where=self.changed)


def set_vessel_class(
    topology: VesselTopology,
    masks: Mask,
    point: ArrayLike,
    class_name: str | None = None,
    *,
    subtree: bool = False,
    disc_centre: tuple[float, float] | None = None,
) -> ClassPatch:
    """Set the class of the segment under a click, and update the crossings on it.

    Args:
        topology: the graph of the vessel mask. It stays valid while only classes change.
        masks: the current 2×H×W bool artery and vein masks. They are not modified.
        point: the click's (x, y).
        class_name: `artery`, `vein` or `unclassified`. None makes an artery a vein, and anything
            else an artery.
        subtree: whether to include every branch that lies farther from the disc.
        disc_centre: the disc's (x, y). If None, the trees are rooted at the widest vessels.

    Raises:
        EditError: `class_name` is unknown, `masks` has another shape than the vessel mask, or no
            vessel is near `point`.
    """
    if class_name is not None and class_name not in CLASS_CODES:
        raise EditError(f"expected a class_name in {list(CLASS_CODES)}, got {class_name!r}")
    current = read_pixel_codes(topology, masks)
    pixel, nearby_pixels = _find_clicked_pixel(topology, point)
    segment = int(topology.pixel_segments[pixel])
    codes = vote_segment_codes(topology, current)
    previous_code = current[pixel] if segment == NO_SEGMENT else codes[segment]
    code = CLASS_CODES[class_name or ("vein" if previous_code == ARTERY else "artery")]
    updated = current.copy()
    if segment == NO_SEGMENT:
        updated[nearby_pixels[topology.pixel_segments[nearby_pixels] == NO_SEGMENT]] = code
        return _build_patch(topology, masks, current, updated)

    forest = VesselForest.from_topology(topology, codes, disc_centre)
    edited = set(forest.list_subtree(segment) if subtree else [segment])
    codes[list(edited)] = code
    for link in forest.links & _find_neighbours(topology, edited):
        codes[link] = _derive_link_code(topology, codes, link)
        edited.add(link)
    # Only the junctions of the edited segments are rendered again.
    is_relevant = np.isin(np.arange(len(codes)), [*edited, *_find_neighbours(topology, edited)])
    rendered = render_pixel_codes(topology, codes * is_relevant, np.zeros((len(codes), 2)))
    is_edited = np.isin(np.arange(len(codes) + 1), list(edited))[topology.pixel_segments]
    for node in {topology.end_nodes[2 * index + side] for index in edited for side in (0, 1)}:
        if len(ends := topology.node_ends[node]) > 3:
            single_ends = [end for end in ends if codes[end // 2] != BOTH]
            is_edited[find_junction_pixels(topology, ends, single_ends)] = True
    np.copyto(updated, rendered, where=is_edited)
    return _build_patch(topology, masks, current, updated)


def read_pixel_codes(topology: VesselTopology, masks: Mask) -> CodeArray:
    """Return the class code that the 2×H×W `masks` give each of `topology.pixels`.

    Raises:
        EditError: `masks` has another shape than the vessel mask.
    """
    if masks.shape != (expected := (2, *topology.mask.shape)):
        raise EditError(f"expected masks of shape {expected}, got {masks.shape}")
    artery, vein = (mask.take(topology.flat_pixels).astype(bool).view(np.uint8) for mask in masks)
    return artery * np.uint8(ARTERY) + vein * np.uint8(VEIN)


def vote_segment_codes(topology: VesselTopology, pixel_codes: CodeArray) -> CodeArray:
    """Return the class code of each segment, from those of its pixels."""
    # The first row collects NO_SEGMENT.
    keys = 4 * (topology.pixel_segments + 1) + pixel_codes
    counts = np.bincount(keys, minlength=4 * (topology.segment_count + 1)).reshape(-1, 4)[1:]
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    artery, vein = fractions[:, [ARTERY, VEIN]].T + fractions[:, BOTH]
    conditions = [
        np.minimum(artery, vein) >= MIN_SHARED_FRACTION,
        np.maximum(artery, vein) < 0.5,
        artery > vein,
    ]
    return np.select(conditions, [BOTH, UNCLASSIFIED, ARTERY], VEIN).astype(np.uint8)


def _find_clicked_pixel(topology: VesselTopology, point: ArrayLike) -> tuple[int, IndexArray]:
    """Return the vessel pixel nearest to `point`, and all those in reach of it."""
    position = np.asarray(point, float)
    height, width = topology.mask.shape
    x, y = position
    if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
        raise EditError(f"expected a point inside the {width}×{height} mask, got ({x:g}, {y:g})")
    reach = MAX_CLICK_DISTANCE_PX * topology.reference_px
    pixels = topology.find_pixels_near(position, reach)
    if not len(pixels):
        raise EditError(f"there is no vessel within {reach:.0f} px of ({x:g}, {y:g})")
    distances = np.hypot(*(topology.get_pixel_positions(pixels) - position).T)
    return int(pixels[distances.argmin()]), pixels


def _find_neighbours(topology: VesselTopology, segments: set[int]) -> set[int]:
    ends = (2 * segment + side for segment in segments for side in (0, 1))
    return {other // 2 for end in ends for other in list_adjacent_ends(topology, end)} - segments


def _derive_link_code(topology: VesselTopology, codes: CodeArray, link: int) -> int:
    """Return the classes that both enter and leave `link`, or else its current code."""
    near, far = (
        np.bitwise_or.reduce([codes[end // 2] for end in list_adjacent_ends(topology, own_end)])
        for own_end in (2 * link, 2 * link + 1)
    )
    return int(near & far or codes[link])


def _build_patch(
    topology: VesselTopology, masks: Mask, current: CodeArray, updated: CodeArray
) -> ClassPatch:
    pixels = np.flatnonzero(updated != current)
    if not len(pixels):
        return ClassPatch(0, 0, np.zeros((0, 0), bool), np.zeros((2, 0, 0), bool))
    rows, columns = (coordinates[pixels] for coordinates in topology.pixels)
    top, left = int(rows.min()), int(columns.min())
    patch_masks = masks[:, top : rows.max() + 1, left : columns.max() + 1].astype(bool)
    changed = np.zeros(patch_masks.shape[1:], bool)
    changed[rows - top, columns - left] = True
    patch_masks[:, rows - top, columns - left] = updated[pixels] & [[ARTERY], [VEIN]]
    return ClassPatch(left, top, changed, patch_masks)
