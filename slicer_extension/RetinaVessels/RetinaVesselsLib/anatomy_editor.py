"""Controller of the Anatomy switch, the anatomy tools and their overlay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from .anatomy_overlay import AnatomyOverlay
from .anatomy_session import AnatomySession
from .commands import ANATOMY_TOOLS, CLASS_NAMES_BY_TITLE, CONTROL_KEY_NAME
from .interfaces import Action, View
from .logic import GradingLogic
from .scene import Scene
from .schemas import ANATOMY_MODEL, Point
from .widgets import PanelWidgets, create_timer

SETTING_KEY = "RetinaVessels/anatomy"
# The classes of added vessels are requested after this long without an edit.
DEBOUNCE_MS = 300
LEGEND = "Red: artery. Blue: vein. Green: crossing. White: unclassified. Rings: zones B and C."
INACTIVE_TEXT = "Anatomy is graded only on a whole image, by its first grader."
_TOOL_HINTS = {
    "vessel_class": (
        f"Click a vessel to change its class. {CONTROL_KEY_NAME}+click changes its subtree too."
    ),
    "disc": f"Click the disc's centre. {CONTROL_KEY_NAME}+click its margin to resize it.",
    "fovea": "Click the fovea.",
}


class AnatomyEditor:
    """With the switch off, the tools are hidden and no anatomy is requested or drawn."""

    def __init__(
        self, logic: GradingLogic, widgets: PanelWidgets, scene: Scene, settings: Any, view: View
    ) -> None:
        self._logic = logic
        self._widgets = widgets
        self._scene = scene
        self._settings = settings
        self._view = view
        self.overlay = AnatomyOverlay(scene)
        # The first of the two clicks that place a disc.
        self._disc_center: Point | None = None
        self._was_active = False
        self._timer = create_timer(widgets.root, DEBOUNCE_MS, self._synchronize_classes)
        # QSettings returns a stored boolean as a string on some platforms only.
        logic.is_anatomy_enabled = settings.value(SETTING_KEY, "off") == "on"

    @property
    def is_displayed(self) -> bool:
        """Whether the overlay replaces the plain vessel mask."""
        session = self._logic.session
        return bool(self._logic.is_anatomy_active and session and session.anatomy.state.classes)

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {"anatomy": self._toggle_anatomy, "clear_landmark": self._clear_landmark}

    def get_click_handlers(self) -> dict[str, Callable[[Point, bool], None]]:
        """Return {tool: handler(point, has_control_key)}."""
        return {
            "vessel_class": self._set_class,
            "disc": self._edit_disc,
            "fovea": lambda point, _: self._get_anatomy().set_fovea(point),
        }

    def select_next_class(self) -> None:
        """Select the next item of the class box, cyclically, and the class tool."""
        box, button = self._widgets.class_box, self._widgets.buttons["vessel_class"]
        if button.enabled:
            box.currentIndex = (box.currentIndex + 1) % box.count
            button.click()

    def reset_tool(self, tool: str) -> None:
        """Cancel an unfinished disc. `tool` is the selected tool."""
        self._disc_center = None
        self._widgets.buttons["clear_landmark"].enabled = tool in ("disc", "fovea")

    def show_hint(self, tool: str) -> None:
        """Explain `tool` in the status line, if it is an anatomy tool and no Retry is pending."""
        if tool in _TOOL_HINTS and not self._logic.get_session().queue.has_failed_tasks:
            self._view.show_message(_TOOL_HINTS[tool])

    def update_controls(self) -> None:
        """Show or hide the tools and the legend, and select the background that suits them."""
        widgets, is_active = self._widgets, self._logic.is_anatomy_active
        widgets.buttons["anatomy"].checked = self._logic.is_anatomy_enabled
        # A hidden button would still respond to its shortcut.
        widgets.anatomy_bar.visible = widgets.anatomy_bar.enabled = is_active
        widgets.anatomy_label.visible = self._logic.is_anatomy_enabled
        widgets.anatomy_label.text = self._describe_anatomy() if self._logic.session else ""
        if is_active == self._was_active:
            return
        self._was_active = is_active
        if is_active:
            # Red arteries are hard to see on a colour photograph.
            self._replace_selection(["color"], "red_free")
        else:
            self._replace_selection(["red_free"], "color")
            self._replace_selection(ANATOMY_TOOLS, "trace")

    def update_overlay(self) -> None:
        """Draw the current anatomy, and request whatever it lacks. The scene must be valid."""
        if not self._logic.is_anatomy_active:
            return
        session = self._logic.get_session()
        state = session.anatomy.state
        if state.classes is None:
            self._synchronize_classes()
        else:
            mask = session.annotation.vessels.mask
            self.overlay.write_anatomy(mask, state.classes, state.landmarks)
            self._timer.start()

    def close(self) -> None:
        """Cancel any scheduled request."""
        self._timer.stop()

    def _replace_selection(self, names: Sequence[str], replacement: str) -> None:
        buttons = self._widgets.buttons
        if any(buttons[name].checked for name in names):
            # Without an open image the button is disabled, and ignores the click.
            buttons[replacement].checked = True
            buttons[replacement].click()

    def _get_anatomy(self) -> AnatomySession:
        return self._logic.get_session().anatomy

    def _toggle_anatomy(self) -> None:
        is_enabled = self._logic.is_anatomy_enabled = self._widgets.buttons["anatomy"].checked
        self._settings.setValue(SETTING_KEY, "on" if is_enabled else "off")
        self._view.update_anatomy()
        if is_enabled and not self._logic.is_anatomy_active:
            self._view.show_message(INACTIVE_TEXT)
        elif is_enabled:
            self._view.show_message(f"{LEGEND} They are submitted with the vessels.")
        elif self._logic.session and self._get_anatomy().state.is_edited:
            self._view.show_message("This image's edited anatomy will still be submitted.")
        else:
            self._view.show_message("Only the vessels are shown and submitted.")

    def _synchronize_classes(self) -> None:
        if self._logic.is_anatomy_active and self._logic.session:
            self._get_anatomy().synchronize_classes()

    def _set_class(self, point: Point, is_subtree: bool) -> None:
        class_name = CLASS_NAMES_BY_TITLE[self._widgets.class_box.currentText]
        self._get_anatomy().set_class(point, class_name, is_subtree)

    def _edit_disc(self, point: Point, is_margin: bool) -> None:
        anatomy = self._get_anatomy()
        if center := self._disc_center:
            self._disc_center = None
            self._scene.set_click_markers([])
            anatomy.place_disc(center, point)
        elif anatomy.state.landmarks.disc is None:
            self._disc_center = point
            self._scene.set_click_markers([point])
            self._view.show_message("Click the disc's margin. Escape cancels.")
        elif is_margin:
            anatomy.resize_disc(point)
        else:
            anatomy.move_disc(point)

    def _clear_landmark(self) -> None:
        if self._widgets.buttons["disc"].checked:
            self._get_anatomy().clear_disc()
        else:
            self._get_anatomy().set_fovea(None)

    def _describe_anatomy(self) -> str:
        if not self._logic.is_anatomy_active:
            return INACTIVE_TEXT
        anatomy = self._get_anatomy()
        report, landmarks = anatomy.report, anatomy.state.landmarks
        if report is None:
            return "Classifying the vessels…"
        source = f"Anatomy by {ANATOMY_MODEL} version {report.model_version}."
        if report.label_version:
            source = f"Anatomy labelled by {report.labelled_by}."
        missing_names = [name for name in ("disc", "fovea") if getattr(landmarks, name) is None]
        remark = f" No {' or '.join(missing_names)} is marked." if missing_names else ""
        return f"{LEGEND} {source}{remark}"
