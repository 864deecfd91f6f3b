"""The frames of regions, and the differences between two graders' labels, as MRML nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .overlay_nodes import Polyline, write_lines, write_segments
from .scene import MASK_FILL_OPACITY, VESSEL_COLOR, Scene, set_segment_display
from .schemas import Array, LabelPair, Rectangle

DIFFERENCES_NODE_NAME = "differences"
FIRST_COLOR = (1.0, 0.9, 0.0)
SECOND_COLOR = (1.0, 0.1, 1.0)
# {segment: (RGB, relative opacity)}, in the order of their label values, from 1.
DIFFERENCE_STYLES = {
    "undisputed": (VESSEL_COLOR, MASK_FILL_OPACITY),
    "first_excluded": (FIRST_COLOR, 0.45),
    "first_included": (FIRST_COLOR, 1),
    "second_excluded": (SECOND_COLOR, 0.55),
    "second_included": (SECOND_COLOR, 1),
}
# Indexed by (in the mask) + 2 × (in the first label) + 4 × (in the second label).
_LABEL_VALUES = np.array([0, 1, 2, 3, 4, 5, 0, 1], np.uint8)
PENDING_COLOR = (1.0, 1.0, 1.0)
CONFIRMED_COLOR = (0.1, 1.0, 0.1)
FRAME_WIDTH_PX = 3


def write_frames(
    scene: Scene, pending: Sequence[Rectangle], confirmed: Sequence[Rectangle] = ()
) -> None:
    """Frame the `pending` regions in white and the `confirmed` ones in green."""
    for name, regions, color in (
        ("pending_frames", pending, PENDING_COLOR),
        ("confirmed_frames", confirmed, CONFIRMED_COLOR),
    ):
        if regions or scene.get_node(name):
            write_lines(scene, name, map(_list_corners, regions), color, FRAME_WIDTH_PX)


def write_differences(
    scene: Scene, mask: Array, pair: LabelPair, is_visible: bool, is_outline: bool
) -> None:
    """Colour what only one grader drew: solid where the H×W bool `mask` has it, else faint."""
    indices = mask.view(np.uint8) + 2 * pair.first_mask.view(np.uint8)
    indices += 4 * pair.second_mask.view(np.uint8)
    colors = {name: color for name, (color, _) in DIFFERENCE_STYLES.items()}
    node = write_segments(scene, DIFFERENCES_NODE_NAME, _LABEL_VALUES[indices], colors)
    set_segment_display(node, is_visible, is_outline, fill_opacity=1)
    for name, (_, opacity) in DIFFERENCE_STYLES.items():
        node.GetDisplayNode().SetSegmentOpacity2DFill(name, opacity)
        node.GetDisplayNode().SetSegmentOpacity2DOutline(name, opacity)


def _list_corners(region: Rectangle) -> Polyline:
    """Return the closed outline along the outer edges of the region's pixels."""
    left, top = region.x - 0.5, region.y - 0.5
    right, bottom = left + region.width, top + region.height
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
