"""Controller of the region loop: zoom to a region, frame it, and confirm it."""

from __future__ import annotations

from .interfaces import Action, View
from .logic import GradingLogic
from .review_state import ReviewState
from .scene import Scene
from .schemas import Rectangle
from .slice_view import SliceView
from .task_overlay import write_frames
from .widgets import PanelWidgets

# A region fills this fraction of the view, so that the vessels can be followed into it.
REGION_VIEW_FRACTION = 0.7
SECOND_GRADING_TEXT = "Second grading: grade the whole image. The first label is hidden from you."


class ReviewEditor:
    """Its controls are hidden for an image without regions."""

    def __init__(
        self,
        logic: GradingLogic,
        widgets: PanelWidgets,
        scene: Scene,
        slice_view: SliceView,
        view: View,
    ) -> None:
        self._logic = logic
        self._widgets = widgets
        self._scene = scene
        self._slice_view = slice_view
        self._view = view
        # The view moves only when this changes, so that the grader can pan and zoom.
        self._zoomed_region: Rectangle | None = None

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {"confirm_region": self._confirm_or_submit, "grade_whole": self._toggle_whole_image}

    def reset_zoom(self) -> None:
        """Make the next `update_overlay` zoom to the current region."""
        self._zoomed_region = None

    def show_next_region(self) -> None:
        """Go to the next region, and leave the current one as it is."""
        self._get_review().select_next_region()
        self.reset_zoom()
        self.update_controls()
        self.update_overlay()

    def update_controls(self) -> None:
        """Show the grader's task, and the buttons that apply to it."""
        widgets, session = self._widgets, self._logic.session
        review = session.annotation.review if session else None
        is_second_grading = bool(session and session.image.is_second_grading)
        widgets.second_grading_label.text = SECOND_GRADING_TEXT
        widgets.second_grading_label.visible = is_second_grading
        # A hidden button would still respond to its shortcut.
        widgets.review_bar.visible = widgets.review_bar.enabled = bool(review and review.regions)
        if review and review.regions:
            widgets.review_label.text = _describe_review(review)
            widgets.buttons["grade_whole"].checked = not review.is_partial
            widgets.buttons["confirm_region"].enabled = review.is_partial
            action = "Confirm" if review.pending_count else "Submit"
            widgets.buttons["confirm_region"].text = f"{action} (Space)"

    def update_overlay(self) -> None:
        """Frame the regions, and zoom to the current one if it has changed."""
        review = self._get_review()
        confirmed, region = review.confirmed_regions, None
        pending = [each for each in review.regions if review.is_partial and each not in confirmed]
        write_frames(self._scene, pending, confirmed)
        if review.is_partial:
            region = review.regions[review.current_index]
        if region == self._zoomed_region:
            return
        self._zoomed_region = region
        if region:
            self._slice_view.zoom_to_rectangle(region, REGION_VIEW_FRACTION)
        else:
            self._slice_view.fit_image()

    def _get_review(self) -> ReviewState:
        return self._logic.get_session().annotation.review

    def _confirm_or_submit(self) -> None:
        review = self._get_review()
        # Disabled just after an image appears, when a key press was meant for the previous one.
        if not self._widgets.submission_bar.enabled:
            return
        if not review.pending_count:
            self._widgets.buttons["submit"].click()
            return
        # Read now: with clicks pending, a second key press must not confirm an unseen region.
        index = review.current_index
        self._logic.get_session().apply_edit(lambda: review.confirm_region(index))

    def _toggle_whole_image(self) -> None:
        review, is_whole = self._get_review(), self._widgets.buttons["grade_whole"].checked
        session = self._logic.get_session()
        if not session.queue.has_failed_tasks:
            self._view.show_message(
                "Submit now stores the whole image as finished."
                if is_whole
                else "Submit now stores only the confirmed regions."
            )
        session.apply_edit(lambda: review.set_partial(not is_whole))


def _describe_review(review: ReviewState) -> str:
    if not review.is_partial:
        return "Grading the whole image"
    count = len(review.regions)
    return f"Region {review.current_index + 1} of {count}, {count - review.pending_count} confirmed"
