"""The module's panel: connects the widgets and their controllers to the logic."""

from __future__ import annotations

from typing import Any, Callable

from .commands import COMMANDS, create_shortcut
from .connection_widget import ConnectionWidget
from .double_grading_widget import DoubleGradingWidget
from .image_editor import ImageEditor
from .interfaces import Action, Host
from .logic import GradingLogic
from .measurements_widget import MeasurementsWidget
from .retraining_widget import RetrainingWidget
from .status_widget import StatusWidget
from .study_widget import StudyWidget
from .transport import QtTransport
from .widgets import PanelWidgets


class Panel:
    """Implements `View`. The host adds `widgets.root` to its layout and calls `set_active`."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.widgets = widgets = PanelWidgets(host.brush_options)
        self.transport = QtTransport(lambda: self.editor.synchronize_scene())
        self.logic = logic = GradingLogic(self.transport, host.drafts_directory, self)
        self.editor: ImageEditor = ImageEditor(logic, widgets, host, self)
        self.retraining = RetrainingWidget(logic, widgets, self)
        self._status = StatusWidget(logic, widgets)
        self._connection = ConnectionWidget(logic, widgets, host, self.transport, self)
        self._study = StudyWidget(logic, widgets, host)
        self._measurements = MeasurementsWidget(logic, widgets)
        self._double_grading = DoubleGradingWidget(logic, widgets)
        self._connect_signals()
        self._shortcuts = self._create_shortcuts()
        self.update_image()
        self.show_message("Enter the server's address and your name, and connect.")

    def set_active(self, is_active: bool) -> None:
        """Handle keys and clicks only while this is the application's current module."""
        for shortcut in self._shortcuts:
            shortcut.enabled = is_active
        self.editor.set_active(is_active)

    def close(self) -> None:
        """Save the draft, abort all requests, and remove the shortcuts and the nodes."""
        self.set_active(False)
        self.retraining.close()
        self.editor.anatomy.close()
        self._measurements.clear_measurements()
        self.transport.close()
        for shortcut in self._shortcuts:
            shortcut.deleteLater()
        self._shortcuts = []
        self.editor.scene.remove_nodes()

    def update_image(self) -> None:
        """Show the current editing session's image, or none."""
        self._measurements.clear_measurements()
        self.editor.update_image()
        if self.logic.session:
            self.update_annotation()
            if self.logic.session.image.pair:
                # It was opened from the last section.
                self.widgets.reveal_section("correct")
        self.editor.anatomy.update_controls()
        self.update_study()

    def update_annotation(self) -> None:
        """Show the current annotation after an edit."""
        self.editor.update_annotation()
        self._measurements.schedule_update()

    def update_anatomy(self) -> None:
        """Show the current anatomy after a change that is not an edit, such as its download."""
        self.editor.update_anatomy()
        self._status.update_notices()
        self.retraining.update_section()

    def update_study(self) -> None:
        """Show the image list, the choices and the notices."""
        self._connection.update_section()
        self._study.update_section()
        self._double_grading.update_section()
        self._status.update_notices()
        self.retraining.update_section()

    def show_message(self, text: str) -> None:
        """Replace the status line."""
        self._status.show_status(text)

    def show_error(self, text: str, retry: Action | None = None) -> None:
        """Replace the status line with an error, and offer `retry` if given."""
        self._status.show_status(text, is_error=True, retry=retry)

    def ask_confirmation(self, question: str) -> bool:
        """Ask a modal yes/no question."""
        return self.host.ask_confirmation(question)

    def _connect_signals(self) -> None:
        actions: dict[str, Action] = {}
        for controller in (
            self._status,
            self._connection,
            self._study,
            self.editor,
            self.retraining,
            self._double_grading,
        ):
            actions.update(controller.get_actions())
        for name, button in self.widgets.buttons.items():
            button.clicked.connect(self._create_slot(self.widgets.release_focus, actions[name]))
        for signal, action in self._study.get_signal_actions():
            signal.connect(self._create_slot(action))
        for signal, action in self.editor.get_signal_actions():
            signal.connect(self._create_slot(action))
        for widget in (self.retraining, self._double_grading):
            for signal, action in widget.get_signal_actions():
                signal.connect(self._create_slot(self.widgets.release_focus, action))

    def _create_shortcuts(self) -> list[Any]:
        bindings: list[tuple[str, Action, bool]] = [
            ("M", lambda: self._study.select_model(offset=1), False),
            ("S", lambda: self._study.select_style(offset=1), False),
            ("Q", self.editor.anatomy.select_next_class, False),
            ("Escape", self.editor.reset_tool, False),
        ]
        for name, command in COMMANDS.items():
            click_button = self.widgets.buttons[name].click
            bindings += [(key, click_button, command.auto_repeat) for key in command.keys]
        return [
            create_shortcut(self.host.window, key, self._create_slot(action), auto_repeat)
            for key, action, auto_repeat in bindings
        ]

    def _create_slot(self, *actions: Action) -> Callable[..., None]:
        """Return a slot that ignores the signal's arguments and runs `actions` on a valid scene."""

        def run_actions(*_: Any) -> None:
            self.editor.synchronize_scene()
            for action in actions:
                action()

        return run_actions
