"""Display-only MRML nodes over the photograph: label maps and lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import slicer
import vtk

from .scene import Scene, create_labelmap
from .schemas import Array, Point

# Each from 0 to 1.
Rgb = tuple[float, float, float]
Polyline = Sequence[Point]


def write_segments(scene: Scene, name: str, label_values: Array, colors: dict[str, Rgb]) -> Any:
    """Draw the H×W uint8 `label_values`, where 1 is the first of `colors`. Return the node."""
    node, labelmap = (
        _get_or_add_node(scene, name, "vtkMRMLSegmentationNode"),
        create_labelmap(label_values),
    )
    segmentation, first_id = node.GetSegmentation(), next(iter(colors))
    if segmentation.GetSegmentIDs() == tuple(colors):
        shared_labelmap = node.GetBinaryLabelmapInternalRepresentation(first_id)
        shared_labelmap.ShallowCopy(labelmap)
        shared_labelmap.Modified()
        segmentation.InvokeEvent(slicer.vtkSegmentation.RepresentationModified, first_id)
        return node
    segmentation.RemoveAllSegments()
    representation = slicer.vtkSegmentationConverter.GetBinaryLabelmapRepresentationName()
    for label_value, (segment_id, color) in enumerate(colors.items(), 1):
        segment = slicer.vtkSegment()
        segment.SetName(segment_id)
        segment.SetColor(color)
        segment.SetLabelValue(label_value)
        segment.AddRepresentation(representation, labelmap)
        segmentation.AddSegment(segment, segment_id)
    return node


def write_lines(
    scene: Scene, name: str, polylines: Iterable[Polyline], color: Rgb, width_px: int
) -> None:
    """Draw `polylines`, with a width in pixels of the view."""
    node = _get_or_add_node(scene, name, "vtkMRMLModelNode")
    node.SetAndObservePolyData(_extrude_polylines(polylines))
    display = node.GetDisplayNode()
    display.SetColor(color)
    display.SetSliceIntersectionThickness(width_px)
    display.SetVisibility2D(True)


def _get_or_add_node(scene: Scene, name: str, class_name: str) -> Any:
    node = scene.get_node(name)
    if node is None:
        node = scene.add_node(name, class_name)
        node.SetHideFromEditors(True)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetVisibility3D(False)
    return node


def _extrude_polylines(polylines: Iterable[Polyline]) -> Any:
    """Return a vtkPolyData surface whose intersection with the slice is `polylines`."""
    points, strips = vtk.vtkPoints(), vtk.vtkCellArray()
    for polyline in polylines:
        strips.InsertNextCell(2 * len(polyline))
        for x, y in polyline:
            for z in (-1, 1):
                strips.InsertCellPoint(points.InsertNextPoint(-x, -y, z))
    surface = vtk.vtkPolyData()
    surface.SetPoints(points)
    surface.SetStrips(strips)
    return surface
