"""The slice view's mouse bindings while the module is active."""

from __future__ import annotations

import math
from typing import Any, Callable

import slicer
import vtk

from .slice_view import ViewPosition

# After the Segment Editor's observers (1.0), and before the view's own (0.0).
OBSERVER_PRIORITY = 0.5
DOUBLE_CLICK_RADIUS_PX = 4
# These would change the mask's opacity (G, T, Ctrl+drag), leave the photograph's only slice
# (F, B, arrow keys) or show another volume ([, ]), all without the panel's knowledge.
_DISABLED_ACTIONS = (
    slicer.vtkMRMLSliceViewInteractorStyle.Blend
    | slicer.vtkMRMLSliceViewInteractorStyle.BrowseSlice
    | slicer.vtkMRMLSliceViewInteractorStyle.SelectVolume
)


class MouseInput:
    """Calls `on_click(position, has_control_key)` for tool clicks, and zooms with the wheel."""

    def __init__(
        self, interactor_style: Any, on_click: Callable[[ViewPosition, bool], None]
    ) -> None:
        self._interactor = interactor_style.GetInteractor()
        # Not the style's SetActionEnabled, which also disables window/level adjustment.
        self._action_manager = interactor_style.GetCrosshairDisplayableManager()
        self._on_click = on_click
        self._observer_tags: dict[int, int] = {}
        self._suspended_actions = 0
        self._last_position: ViewPosition = (0, 0)

    def set_enabled(self, is_enabled: bool) -> None:
        """Install the bindings, or restore the view's own."""
        for tag in self._observer_tags.values():
            self._interactor.RemoveObserver(tag)
        handlers = {
            vtk.vtkCommand.LeftButtonPressEvent: self._handle_press,
            vtk.vtkCommand.LeftButtonDoubleClickEvent: self._handle_double_click,
            vtk.vtkCommand.MouseWheelForwardEvent: self._handle_wheel,
            vtk.vtkCommand.MouseWheelBackwardEvent: self._handle_wheel,
        }
        self._observer_tags = {
            event: self._interactor.AddObserver(event, handler, OBSERVER_PRIORITY)
            for event, handler in handlers.items()
            if is_enabled
        }
        actions = self._action_manager.GetActionsEnabled() | self._suspended_actions
        self._suspended_actions = actions & _DISABLED_ACTIONS if is_enabled else 0
        self._action_manager.SetActionsEnabled(actions & ~self._suspended_actions)

    def _handle_press(self, *_: Any) -> None:
        self._last_position = self._interactor.GetEventPosition()
        # With Shift or Alt, a drag pans or rotates the view.
        if not (self._interactor.GetShiftKey() or self._interactor.GetAltKey()):
            self._on_click(self._last_position, bool(self._interactor.GetControlKey()))

    def _handle_double_click(self, *_: Any) -> None:
        distance = math.dist(self._interactor.GetEventPosition(), self._last_position)
        if distance >= DOUBLE_CLICK_RADIUS_PX:
            self._handle_press()
        # Otherwise Slicer would maximise the view.
        tag = self._observer_tags[vtk.vtkCommand.LeftButtonDoubleClickEvent]
        self._interactor.GetCommand(tag).SetAbortFlag(1)

    def _handle_wheel(self, *_: Any) -> None:
        # The view's own observer then zooms about the cursor. Each event resets the modifiers.
        if not self._interactor.GetShiftKey():
            self._interactor.SetControlKey(1)
