"""The photograph and its mask as MRML nodes in one slice view, in pixel space."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import slicer
from vtk.util import numpy_support

from .schemas import Array, Point, Prediction

# RGBA, each from 0 to 1.
Color = tuple[float, float, float, float]

VESSEL_SEGMENT_ID = "vessel"
VESSEL_COLOR = (0.0, 0.9, 1.0)
MASK_FILL_OPACITY = 0.55
# The probability, on the 0-255 scale, from which the uncertainty overlay is transparent.
CERTAIN_PROBABILITY = 245
# Of the green channel inside the field of view: the knots of the red-free view's tone curve.
RED_FREE_PERCENTILES = (0.5, 50, 99.8)
# Pixels below this fraction of the photograph's 95th percentile of brightness are its border.
MIN_FOV_BRIGHTNESS_FRACTION = 0.15
# Limits the contrast gain, and so the noise, on an almost uniform photograph.
MIN_CURVE_SPAN = 8
CURVE_SAMPLE_SIZE_PX = 256
# Columns run left to right and rows top to bottom in an axial view, at one millimetre a pixel.
_IJK_TO_RAS_DIRECTIONS = ((-1, 0, 0), (0, -1, 0), (0, 0, 1))


class Scene:
    """Owns the module's nodes. Calls `on_painted` when anything else modifies the segment."""

    def __init__(self, slice_logic: Any, on_painted: Callable[[], None]) -> None:
        self._slice_logic = slice_logic
        self._on_painted = on_painted
        self._nodes: dict[str, Any] = {}
        self._shape = (0, 0)
        self._is_writing = False

    @property
    def segmentation_node(self) -> Any:
        """The vtkMRMLSegmentationNode with the vessel segment."""
        return self._nodes["vessels"]

    @property
    def red_free_volume(self) -> Any:
        """The Segment Editor's source volume. In a colour volume it would read the red channel."""
        return self._nodes["red_free"]

    @property
    def is_valid(self) -> bool:
        """False once the user has closed the scene or changed the nodes in another module."""
        if not self._nodes or not all(map(slicer.mrmlScene.IsNodePresent, self._nodes.values())):
            return False
        node = self.segmentation_node
        segment_ids = node.GetSegmentation().GetSegmentIDs()
        if segment_ids != (VESSEL_SEGMENT_ID,) or node.GetParentTransformNode():
            return False
        labelmap = node.GetBinaryLabelmapInternalRepresentation(VESSEL_SEGMENT_ID)
        if not labelmap:
            return False
        geometry = labelmap.GetSpacing(), labelmap.GetOrigin()
        return bool(labelmap.IsEmpty() or geometry == ((1, 1, 1), (0, 0, 0)))

    def load_image(self, pixels: Array, prediction: Prediction) -> None:
        """Replace all nodes with those of an H×W×3 uint8 photograph. The segment is empty."""
        self.remove_nodes()
        self._shape = prediction.probability.shape
        color_volume = self._add_volume("color", pixels)
        self._add_volume("red_free", pixels[..., 1])
        greys = compute_red_free_curve(pixels)
        self._add_color_table("red_free", [(grey, grey, grey, 1) for grey in greys])
        self._add_volume("uncertainty", prediction.probability)
        self._add_color_table("uncertainty", _list_uncertainty_colors(prediction.threshold))
        node = self.add_node("vessels", "vtkMRMLSegmentationNode")
        node.CreateDefaultDisplayNodes()
        node.SetReferenceImageGeometryParameterFromVolumeNode(color_volume)
        segmentation = node.GetSegmentation()
        segmentation.AddEmptySegment(VESSEL_SEGMENT_ID, VESSEL_SEGMENT_ID, VESSEL_COLOR)
        segmentation.AddObserver(
            slicer.vtkSegmentation.SourceRepresentationModified, self._handle_modification
        )
        self.set_background("color")
        self._slice_logic.GetSliceCompositeNode().SetLabelVolumeID(None)

    def remove_nodes(self) -> None:
        """Remove the module's nodes from the MRML scene."""
        nodes, self._nodes = self._nodes, {}
        for node in nodes.values():
            if slicer.mrmlScene.IsNodePresent(node):
                display = node.GetDisplayNode() if hasattr(node, "GetDisplayNode") else None
                slicer.mrmlScene.RemoveNode(node)
                if display and slicer.mrmlScene.IsNodePresent(display):
                    slicer.mrmlScene.RemoveNode(display)

    def set_background(self, name: str, pixels: Array | None = None) -> None:
        """Show the volume `name`, which is created from `pixels` if it does not exist."""
        node = self._nodes.get(name) or self._add_volume(name, pixels)
        self._slice_logic.GetSliceCompositeNode().SetBackgroundVolumeID(node.GetID())

    def set_uncertainty_visible(self, is_visible: bool) -> None:
        """Show or hide the uncertainty overlay."""
        composite_node = self._slice_logic.GetSliceCompositeNode()
        volume_id = self._nodes["uncertainty"].GetID() if is_visible else None
        composite_node.SetForegroundVolumeID(volume_id)
        composite_node.SetForegroundOpacity(1)

    def set_mask_display(self, is_visible: bool, is_outline: bool) -> None:
        """Draw the mask filled, as an outline or not at all."""
        set_segment_display(self.segmentation_node, is_visible, is_outline, MASK_FILL_OPACITY)

    def write_mask(self, mask: Array) -> None:
        """Replace the vessel segment with an H×W bool array."""
        labelmap = create_labelmap(mask.view(np.uint8))
        segmentation = self.segmentation_node.GetSegmentation()
        segment = segmentation.GetSegment(VESSEL_SEGMENT_ID)
        self._is_writing = True
        try:
            # Replacing the representation takes about 1 ms, and importing a label map 100 ms.
            segment.SetLabelValue(1)
            representation = segment.GetRepresentation(
                slicer.vtkSegmentationConverter.GetBinaryLabelmapRepresentationName()
            )
            representation.ShallowCopy(labelmap)
            representation.Modified()
            segmentation.InvokeEvent(
                slicer.vtkSegmentation.RepresentationModified, VESSEL_SEGMENT_ID
            )
        finally:
            self._is_writing = False

    def read_mask(self) -> Array:
        """Return the vessel segment as H×W bool. A brush may have cropped or padded its extent."""
        node = self.segmentation_node
        labelmap = node.GetBinaryLabelmapInternalRepresentation(VESSEL_SEGMENT_ID)
        mask = np.zeros(self._shape, bool)
        left, right, top, bottom, first_slice, last_slice = labelmap.GetExtent()
        if left > right or top > bottom or not first_slice <= 0 <= last_slice:
            return mask
        values = numpy_support.vtk_to_numpy(labelmap.GetPointData().GetScalars())
        values = values.reshape(-1, bottom - top + 1, right - left + 1)[-first_slice]
        overlap = mask[max(top, 0) : max(bottom + 1, 0), max(left, 0) : max(right + 1, 0)]
        values = values[max(-top, 0) :, max(-left, 0) :][: overlap.shape[0], : overlap.shape[1]]
        label_value = node.GetSegmentation().GetSegment(VESSEL_SEGMENT_ID).GetLabelValue()
        overlap[...] = values == label_value
        return mask

    def set_click_markers(self, points: list[Point]) -> None:
        """Mark the clicks of an unfinished trace or disc."""
        node = self._nodes.get("click_markers")
        if node is None:
            node = self.add_node("click_markers", "vtkMRMLMarkupsFiducialNode")
            node.CreateDefaultDisplayNodes()
            node.SetLocked(True)
            node.GetDisplayNode().SetPointLabelsVisibility(False)
            node.GetDisplayNode().SetGlyphScale(1.5)
            node.GetDisplayNode().SetSelectedColor(1, 1, 0)
        node.RemoveAllControlPoints()
        for x, y in points:
            node.AddControlPoint(-x, -y, 0)

    def get_node(self, name: str) -> Any:
        """Return the node that was added as `name` for the current photograph, or None."""
        return self._nodes.get(name)

    def add_node(self, name: str, class_name: str) -> Any:
        """Add and return a node of the MRML class `class_name`, which `remove_nodes` removes."""
        node = self._nodes[name] = slicer.mrmlScene.AddNewNodeByClass(class_name, f"Retina {name}")
        # The study stores the work. A saved scene would be another copy of a patient's image.
        node.SetSaveWithScene(False)
        return node

    def _add_volume(self, name: str, pixels: Array) -> Any:
        class_name = "vtkMRMLVectorVolumeNode" if pixels.ndim == 3 else "vtkMRMLScalarVolumeNode"
        node = self.add_node(name, class_name)
        node.SetIJKToRASDirections(_IJK_TO_RAS_DIRECTIONS)
        node.CreateDefaultDisplayNodes()
        display = node.GetDisplayNode()
        display.AutoWindowLevelOff()
        display.SetWindowLevel(255, 127.5)
        slicer.util.updateVolumeFromArray(node, pixels[None])
        return node

    def _add_color_table(self, volume_name: str, colors: list[Color]) -> None:
        """Display the levels 0-255 of a volume in `colors`."""
        table = self.add_node(f"{volume_name}_colors", "vtkMRMLColorTableNode")
        table.SetTypeToUser()
        table.SetNumberOfColors(256)
        was_modifying = table.StartModify()
        for index, color in enumerate(colors):
            table.SetColor(index, *color)
        table.EndModify(was_modifying)
        table.GetLookupTable().SetTableRange(0, 255)
        self._nodes[volume_name].GetDisplayNode().SetAndObserveColorNodeID(table.GetID())

    def _handle_modification(self, *_: Any) -> None:
        if not self._is_writing:
            self._on_painted()


def create_labelmap(label_values: Array) -> Any:
    """Return a copy of an H×W uint8 array as vtkOrientedImageData, aligned with the photograph."""
    labelmap = slicer.vtkOrientedImageData()
    labelmap.SetDimensions(label_values.shape[1], label_values.shape[0], 1)
    labelmap.SetDirections(_IJK_TO_RAS_DIRECTIONS)
    labelmap.GetPointData().SetScalars(numpy_support.numpy_to_vtk(label_values.ravel(), True))
    return labelmap


def set_segment_display(node: Any, is_visible: bool, is_outline: bool, fill_opacity: float) -> None:
    """Draw a segmentation filled, as outlines or not at all, whatever other controls have set."""
    display = node.GetDisplayNode()
    # The segments themselves stay visible: the Segment Editor warns about painting a hidden one.
    display.SetVisibility(True)
    display.SetVisibility2DFill(is_visible and not is_outline)
    display.SetVisibility2DOutline(is_visible and is_outline)
    display.SetOpacity(1)
    display.SetOpacity2DFill(fill_opacity)


def compute_red_free_curve(pixels: Array) -> Array:
    """Return the brightness, from 0 to 1, to display for each of the 256 green levels.

    The curve is piecewise linear, with the median of the H×W×3 uint8 photograph's field of view
    at mid-grey. A linear window would leave the retina dark around a bright optic disc.
    """
    stride = max(1, max(pixels.shape) // CURVE_SAMPLE_SIZE_PX)
    sample = pixels[::stride, ::stride]
    brightness = sample.max(2)
    fov_mask = brightness >= MIN_FOV_BRIGHTNESS_FRACTION * np.percentile(brightness, 95)
    low, median, high = np.percentile(sample[fov_mask, 1], RED_FREE_PERCENTILES)
    # The darkest vessels stay above black.
    levels = min(0.75 * low, median - MIN_CURVE_SPAN), median, max(high, median + MIN_CURVE_SPAN)
    curve = np.interp(range(256), levels, (0, 0.5, 1))
    curve[0] = 0
    return curve


def _list_uncertainty_colors(threshold: int) -> list[Color]:
    """Yellow at `threshold`, fading through magenta to transparent at either extreme."""
    uncertainties = np.interp(range(256), [0, threshold, CERTAIN_PROBABILITY], [0, 1, 0])
    return [(1, value**2, 1 - value, min(1, 1.5 * value)) for value in uncertainties]
