"""Controller of the slice view and of the Correct and View sections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .adjudication_editor import AdjudicationEditor
from .anatomy_editor import AnatomyEditor
from .commands import BACKGROUNDS, CONTROL_KEY_NAME, OVERLAYS, TOOLS
from .interfaces import Action, Host, View
from .logic import GradingLogic
from .mouse_input import MouseInput
from .review_editor import ReviewEditor
from .scene import Scene
from .schemas import Point
from .slice_view import SliceView, ViewPosition
from .widgets import PanelWidgets, create_timer

DRAFT_DELAY_MS = 300
# On the 0-255 scale of the threshold.
SENSITIVITY_STEP = 12
# An uncertain region fills this fraction of the view, so that its surroundings are visible.
REGION_VIEW_FRACTION = 0.45
BRUSH_EFFECTS = {"paint": "Paint", "erase": "Erase"}


class ImageEditor:
    """Keeps the scene in step with the editing session, and sends input to the selected tool."""

    # The next image can appear between the two clicks of a double-click on Submit.
    submit_delay_ms = 700

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets, host: Host, view: View) -> None:
        self._logic = logic
        self._widgets = widgets
        self._host = host
        self._view = view
        self._is_active = False
        # The clicks of an unfinished trace.
        self._trace_points: list[Point] = []
        # A stroke modifies the segment several times. It is read once, after the last.
        self.stroke_timer = create_timer(widgets.root, 0, self._read_stroke)
        self._submit_timer = create_timer(widgets.root, 0, self._enable_submission)
        self._draft_timer = create_timer(widgets.root, DRAFT_DELAY_MS, self._save_draft)
        self.scene = Scene(host.slice_logic, lambda: self.stroke_timer.start())
        self.slice_view = SliceView(host.slice_logic)
        self._mouse_input = MouseInput(host.interactor_style, self._handle_click)
        self.anatomy = AnatomyEditor(logic, widgets, self.scene, host.settings, view)
        self._review = ReviewEditor(logic, widgets, self.scene, self.slice_view, view)
        self._adjudication = AdjudicationEditor(logic, widgets, self.scene, self.slice_view)
        # {tool: handler(point, has_control_key)}
        self._click_handlers = {
            "trace": self._add_trace_point,
            "remove": self._remove_branch,
            **self.anatomy.get_click_handlers(),
        }

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        logic = self._logic
        return {
            "lower_sensitivity": lambda: self._change_sensitivity(-SENSITIVITY_STEP),
            "raise_sensitivity": lambda: self._change_sensitivity(SENSITIVITY_STEP),
            "next_region": self._show_next_region,
            "fit_image": self._show_whole_image,
            "undo": lambda: logic.get_session().undo_edit(),
            "redo": lambda: logic.get_session().redo_edit(),
            "submit": logic.submitter.submit_label,
            "ungradable": logic.submitter.mark_ungradable,
            **dict.fromkeys((*BACKGROUNDS, *OVERLAYS), self._update_display),
            **dict.fromkeys(TOOLS, self._select_tool),
            **self.anatomy.get_actions(),
            **self._review.get_actions(),
            **self._adjudication.get_actions(),
        }

    def get_signal_actions(self) -> list[tuple[Any, Action]]:
        """Return (signal, action) for the slider and the class box."""
        widgets = self._widgets
        slider = widgets.sensitivity_slider
        return [
            (slider.valueChanged, lambda: self._logic.get_session().set_threshold(-slider.value)),
            (widgets.class_box.activated, widgets.buttons["vessel_class"].click),
        ]

    def set_active(self, is_active: bool) -> None:
        """Take over or release the slice view's mouse, and save the draft."""
        self._is_active = is_active
        self._mouse_input.set_enabled(is_active)
        self._save_draft()
        self.reset_tool()

    def synchronize_scene(self) -> None:
        """Read any pending stroke, and rebuild the nodes if they were removed or altered."""
        if self.stroke_timer.isActive():
            self._read_stroke()
        self._restore_scene()

    def update_image(self) -> None:
        """Show the current session's photograph, or none."""
        session = self._logic.session
        for name in ("correct", "view"):
            self._widgets.sections[name].content.enabled = session is not None
        self._widgets.submission_bar.enabled = False
        self._submit_timer.start(self.submit_delay_ms)
        self._adjudication.clear_selection()
        self._review.update_controls()
        if session:
            self._build_scene()
        else:
            self._host.deactivate_brush()
            self.scene.remove_nodes()

    def update_annotation(self) -> None:
        """Show the current mask, and schedule a draft."""
        widgets, annotation = self._widgets, self._logic.get_session().annotation
        if self.scene.is_valid:
            self.scene.write_mask(annotation.vessels.mask)
        self._review.update_controls()
        self.update_anatomy()
        text = "Next difference" if self._adjudication.pair else "Next uncertain region"
        if annotation.review.is_partial:
            text = "Next region"
        widgets.buttons["next_region"].text = f"{text} (D)"
        widgets.buttons["undo"].enabled = annotation.history.can_undo
        widgets.buttons["redo"].enabled = annotation.history.can_redo
        widgets.sensitivity_slider.blockSignals(True)
        widgets.sensitivity_slider.value = -annotation.vessels.threshold
        widgets.sensitivity_slider.blockSignals(False)
        self._draft_timer.start()

    def update_anatomy(self) -> None:
        """Show the current anatomy, or the plain mask if there is none or it is switched off."""
        self.anatomy.update_controls()
        if self.scene.is_valid:
            self._update_overlays()
        self._restore_scene()

    def reset_tool(self) -> None:
        """Cancel an unfinished trace or disc, and activate the selected tool."""
        self._trace_points = []
        tool = self._get_checked_name(TOOLS)
        self.anatomy.reset_tool(tool)
        effect_name = BRUSH_EFFECTS.get(tool)
        if self.scene.is_valid:
            self.scene.set_click_markers([])
        if effect_name and self._is_active and self.scene.is_valid:
            scene = self.scene
            self._host.activate_brush(effect_name, scene.segmentation_node, scene.red_free_volume)
        else:
            self._host.deactivate_brush()

    def _select_tool(self) -> None:
        self.reset_tool()
        self.anatomy.show_hint(self._get_checked_name(TOOLS))

    def _restore_scene(self) -> None:
        if self._is_active and self._logic.session and not self.scene.is_valid:
            self._build_scene()

    def _build_scene(self) -> None:
        session = self._logic.get_session()
        mask = session.annotation.vessels.mask
        self._host.deactivate_brush()
        self.scene.load_image(session.image.pixels, session.image.prediction)
        self.slice_view.reset_view(mask.shape)
        self._review.reset_zoom()
        self.scene.write_mask(mask)
        self.stroke_timer.stop()
        self._update_display()
        self.reset_tool()

    def _update_display(self) -> None:
        buttons, background = self._widgets.buttons, self._get_checked_name(BACKGROUNDS)
        enhanced_pixels = self._logic.get_session().enhanced_pixels
        if background == "enhanced" and enhanced_pixels is None:
            self._logic.load_enhanced_view(self._update_display)
            background = "red_free"
        self.scene.set_background(background, enhanced_pixels)
        self.scene.set_uncertainty_visible(buttons["uncertainty"].checked)
        self._update_overlays()

    def _update_overlays(self) -> None:
        buttons, has_anatomy = self._widgets.buttons, self.anatomy.is_displayed
        is_visible, is_outline = not buttons["hide_mask"].checked, buttons["outline"].checked
        self.anatomy.update_overlay()
        self.anatomy.overlay.set_display(is_visible and has_anatomy, is_outline)
        has_pair = self._adjudication.pair is not None
        self.scene.set_mask_display(is_visible and not (has_anatomy or has_pair), is_outline)
        if has_pair:
            self._adjudication.update_overlay(is_visible, is_outline)
        else:
            self._review.update_overlay()

    def _get_checked_name(self, names: Sequence[str]) -> str:
        return next(name for name in names if self._widgets.buttons[name].checked)

    def _enable_submission(self) -> None:
        self._widgets.submission_bar.enabled = self._logic.session is not None

    def _change_sensitivity(self, step: int) -> None:
        self._widgets.sensitivity_slider.value += step

    def _show_whole_image(self) -> None:
        self.slice_view.fit_image()
        self._adjudication.clear_selection()
        self._update_overlays()

    def _show_next_region(self) -> None:
        if self._adjudication.pair:
            self._adjudication.show_next_difference()
            self._update_overlays()
        elif self._logic.get_session().annotation.review.is_partial:
            self._review.show_next_region()
        else:
            self._show_uncertain_region()

    def _show_uncertain_region(self) -> None:
        session = self._logic.get_session()
        region = session.anatomy.pop_uncertain_region() if self.anatomy.is_displayed else None
        if region := region or session.pop_uncertain_region():
            size = region["side"] / REGION_VIEW_FRACTION
            self.slice_view.zoom_to_region((region["x"], region["y"]), size, size)
            self._view.show_message(f"Check the centre of the view: {region['reason']}.")
        else:
            self.slice_view.fit_image()
            self._view.show_message("You have seen every uncertain region.")

    def _handle_click(self, position: ViewPosition, has_control_key: bool) -> None:
        if not self._logic.session:
            return
        self.synchronize_scene()
        handler = self._click_handlers.get(self._get_checked_name(TOOLS))
        point = self.slice_view.to_image_point(position)
        if handler and point:
            handler(point, has_control_key)

    def _remove_branch(self, point: Point, has_control_key: bool) -> None:
        if not has_control_key:
            self._logic.get_session().remove_branch(point)

    def _add_trace_point(self, point: Point, is_waypoint: bool) -> None:
        session, points = self._logic.get_session(), self._trace_points
        if is_waypoint and not points:
            session.steer_trace(point)
        elif is_waypoint or not points:
            points.append(point)
            self.scene.set_click_markers(points)
            self._view.show_message(
                f"Click the vessel's other end. {CONTROL_KEY_NAME}+click adds a waypoint, "
                "also after the trace. Escape cancels."
            )
        else:
            self.reset_tool()
            session.trace_vessel([*points, point])

    def _read_stroke(self) -> None:
        self.stroke_timer.stop()
        if self._logic.session and self.scene.is_valid:
            self._logic.session.apply_stroke(self.scene.read_mask())
        self._restore_scene()

    def _save_draft(self) -> None:
        self.synchronize_scene()
        self._draft_timer.stop()
        if self._logic.session:
            self._logic.session.save_draft()
