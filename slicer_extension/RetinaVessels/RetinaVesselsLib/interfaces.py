"""What the logic requires of the panel, and what the panel requires of the application."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Protocol

Action = Callable[[], None]


class View(Protocol):
    """The logic's output. The panel implements it."""

    def update_image(self) -> None:
        """Show the current editing session's image, or none."""

    def update_annotation(self) -> None:
        """Show the current annotation after an edit."""

    def update_anatomy(self) -> None:
        """Show the current anatomy after a change that is not an edit, such as its download."""

    def update_study(self) -> None:
        """Show the image list, the choices and the notices."""

    def show_message(self, text: str) -> None:
        """Replace the status line."""

    def show_error(self, text: str, retry: Action | None = None) -> None:
        """Replace the status line with an error, and offer `retry` if given."""

    def ask_confirmation(self, question: str) -> bool:
        """Ask a modal yes/no question. Replies may arrive before it returns."""


class Host(Protocol):
    """The parts that only the desktop application provides."""

    # vtkMRMLSliceLogic and vtkMRMLSliceViewInteractorStyle of the slice view.
    slice_logic: Any
    interactor_style: Any
    # The main window, which owns the shortcuts.
    window: Any
    # QSettings.
    settings: Any
    # The widget with the brush's options. The panel places it below the tools.
    brush_options: Any
    drafts_directory: Path

    def activate_brush(self, effect_name: str, segmentation: Any, source_volume: Any) -> None:
        """Activate the Segment Editor effect "Paint" or "Erase" on the vessel segment."""

    def deactivate_brush(self) -> None:
        """Deactivate the Segment Editor effect, if any."""

    def ask_confirmation(self, question: str) -> bool:
        """Ask a modal yes/no question."""

    def choose_file(self, title: str) -> str:
        """Return the path chosen in a file dialog, or "" if it was cancelled."""
