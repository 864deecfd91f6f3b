"""The slice view's geometry in pixels of the photograph, and the application's view layout."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer
import vtk

from .schemas import Point, Rectangle

# (x, y) in pixels of the view, from its bottom left corner.
ViewPosition = tuple[int, int]


class SliceView:
    """Pans, zooms and converts coordinates. Pixel (x, y) is at RAS (-x, -y, 0)."""

    def __init__(self, slice_logic: Any) -> None:
        self._slice_logic = slice_logic
        self._image_shape = (0, 0)

    def reset_view(self, image_shape: tuple[int, int]) -> None:
        """Show a whole image of `image_shape`, (height, width), upright."""
        self._image_shape = image_shape
        node = self._slice_logic.GetSliceNode()
        # Not the Axial preset, which a setting can mirror: a left eye would look like a right one.
        node.GetSliceToRAS().DeepCopy(np.diag([-1.0, 1, 1, 1]).ravel())
        node.UpdateMatrices()
        self.fit_image()

    def fit_image(self) -> None:
        """Zoom to the whole image."""
        height, width = self._image_shape
        self.zoom_to_region(((width - 1) / 2, (height - 1) / 2), width, height)

    def zoom_to_region(self, center: Point, width: float, height: float) -> None:
        """Fit a rectangle, given in pixels of the photograph, into the view."""
        node = self._slice_logic.GetSliceNode()
        view_width, view_height, _ = node.GetDimensions()
        scale = max(width / view_width, height / view_height)
        node.SetXYZOrigin(0, 0, 0)
        node.SetFieldOfView(scale * view_width, scale * view_height, node.GetFieldOfView()[2])
        node.JumpSliceByCentering(-center[0], -center[1], 0)

    def zoom_to_rectangle(
        self, region: Rectangle, view_fraction: float, min_size: float = 0
    ) -> None:
        """Centre `region` at `view_fraction` of a view that is at least `min_size` pixels."""
        center = region.x + (region.width - 1) / 2, region.y + (region.height - 1) / 2
        width, height = (max(size / view_fraction, min_size) for size in region[2:])
        self.zoom_to_region(center, width, height)

    def to_image_point(self, position: ViewPosition) -> Point | None:
        """Return the point of the photograph at `position`, or None outside the photograph."""
        view_to_ras = self._slice_logic.GetSliceNode().GetXYToRAS()
        right, anterior, _, _ = view_to_ras.MultiplyPoint((*position, 0, 1))
        x, y, (height, width) = -right, -anterior, self._image_shape
        return (x, y) if -0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5 else None

    def to_view_position(self, point: Point) -> ViewPosition:
        """Return the position at which `point` of the photograph is drawn."""
        ras_to_view = vtk.vtkMatrix4x4()
        vtk.vtkMatrix4x4.Invert(self._slice_logic.GetSliceNode().GetXYToRAS(), ras_to_view)
        x, y, _, _ = ras_to_view.MultiplyPoint((-point[0], -point[1], 0, 1))
        return round(x), round(y)


class LayoutOverride:
    """Shows only the red slice view, temporarily: Slicer saves the current layout on quitting."""

    def __init__(self, layout_node: Any) -> None:
        self._layout_node = layout_node
        self._user_layout: int | None = None

    def apply_layout(self) -> None:
        """Remember the user's layout, and switch to the red view."""
        if self._user_layout is None:
            self._user_layout = self._layout_node.GetViewArrangement()
        self._layout_node.SetViewArrangement(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)

    def restore_layout(self) -> None:
        """Return to the remembered layout, unless the user has since chosen another."""
        user_layout, self._user_layout = self._user_layout, None
        current_layout = self._layout_node.GetViewArrangement()
        is_overridden = current_layout == slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
        if user_layout is not None and is_overridden:
            self._layout_node.SetViewArrangement(user_layout)
