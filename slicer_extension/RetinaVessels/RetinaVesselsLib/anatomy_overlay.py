"""The vessel classes, the landmarks and the measurement zones as MRML nodes."""

from __future__ import annotations

from collections.abc import Sequence

from .anatomy_schemas import ARTERY_BIT, VEIN_BIT, ClassMap, Disc, Landmarks
from .overlay_nodes import Polyline, write_lines, write_segments
from .scene import Scene, set_segment_display
from .schemas import Array, Point

CLASSES_NODE_NAME = "classes"
# In the order of their label values, from 1. RGB, each from 0 to 1.
CLASS_COLORS = {
    "unclassified": (1.0, 1.0, 1.0),
    "artery": (1.0, 0.0, 0.1),
    "vein": (0.0, 0.3, 1.0),
    "crossing": (0.0, 1.0, 0.2),
}
# Higher than the vessel mask's, since red must stand out from the retina.
CLASS_FILL_OPACITY = 0.85
# From the disc's centre, in disc diameters. Zone C starts at zone B's inner ring.
ZONE_B_RADII_DIAMETERS = (1.0, 1.5)
ZONE_C_RADII_DIAMETERS = (2.5,)
# Of the photograph's shorter side.
FOVEA_ARM_FRACTION = 0.015
# {node name: (RGB, line width in pixels of the view)}
_LINE_STYLES = {
    "disc": ((0.0, 1.0, 1.0), 3),
    "fovea": ((0.0, 1.0, 1.0), 3),
    "zone_b": ((1.0, 1.0, 0.0), 2),
    "zone_c": ((1.0, 1.0, 0.0), 1),
}


class AnatomyOverlay:
    """Display only. Its segmentation is separate, so a brush sees only the vessel segment."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def write_anatomy(self, mask: Array, classes: ClassMap, landmarks: Landmarks) -> None:
        """Draw the H×W bool `mask` in the colours of `classes`, and draw `landmarks`."""
        label_values = classes.codes & (ARTERY_BIT | VEIN_BIT)
        label_values += 1
        label_values *= mask
        write_segments(self._scene, CLASSES_NODE_NAME, label_values, CLASS_COLORS)
        disc, fovea = landmarks.disc, landmarks.fovea
        arm_px = FOVEA_ARM_FRACTION * min(mask.shape)
        self._write_lines("disc", [_close_outline(disc)] if disc else [])
        self._write_lines("zone_b", _list_rings(disc, ZONE_B_RADII_DIAMETERS))
        self._write_lines("zone_c", _list_rings(disc, ZONE_C_RADII_DIAMETERS))
        self._write_lines("fovea", _list_cross_lines(fovea, arm_px) if fovea else [])

    def set_display(self, is_visible: bool, is_outline: bool) -> None:
        """Draw the classes filled, as outlines or not at all. The lines hide with them."""
        if node := self._scene.get_node(CLASSES_NODE_NAME):
            set_segment_display(node, is_visible, is_outline, CLASS_FILL_OPACITY)
        for name in _LINE_STYLES:
            if node := self._scene.get_node(name):
                node.GetDisplayNode().SetVisibility(is_visible)

    def _write_lines(self, name: str, polylines: list[Polyline]) -> None:
        write_lines(self._scene, name, polylines, *_LINE_STYLES[name])


def _close_outline(disc: Disc) -> Polyline:
    return (*disc.outline, disc.outline[0])


def _list_rings(disc: Disc | None, radii_diameters: Sequence[float]) -> list[Polyline]:
    if disc is None:
        return []
    diameters = (2 * radius * disc.diameter for radius in radii_diameters)
    return [_close_outline(Disc.from_circle(disc.center, diameter)) for diameter in diameters]


def _list_cross_lines(center: Point, arm_px: float) -> list[Polyline]:
    x, y = center
    return [[(x - arm_px, y), (x + arm_px, y)], [(x, y - arm_px), (x, y + arm_px)]]
