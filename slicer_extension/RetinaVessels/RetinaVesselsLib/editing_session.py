"""One open photograph: its annotation, the editing commands and its draft."""

from __future__ import annotations

import math
from typing import Any, Callable

from .anatomy_session import AnatomySession
from .annotation import Annotation, AnnotationValues
from .client import Client, OnError, OnSuccess
from .drafts import DraftStore
from .interfaces import Action, View
from .mask_state import ADDED, ERASED
from .region_queue import Region, RegionQueue
from .review_state import DRAFT_KEY
from .schemas import Array, OpenedImage, Patch, Point, RequestError
from .tool_queue import REJECTED_STATUS, ToolQueue


class EditingSession:
    """Replies go to the session that sent the request, and a closed session ignores them.

    A tool that edits a layer of `annotation` calls `apply_edit`, or `request_edit` if it needs
    the server. Both run in input order and update the view and the draft.
    """

    def __init__(self, image: OpenedImage, client: Client, drafts: DraftStore, view: View) -> None:
        self.image = image
        self.client = client
        self.annotation = Annotation(image)
        self.anatomy = AnatomySession(self, view)
        self.queue = ToolQueue(view)
        self.enhanced_pixels: Array | None = None
        self.has_failed_submission = False
        # The grader has agreed to leave with unsent work, and has not edited since.
        self.is_leave_confirmed = False
        self._drafts = drafts
        self._view = view
        self._regions = RegionQueue(image.uncertain_regions)
        # The points of the latest trace, and the history's revision after it.
        self._trace_points: list[Point] = []
        self._trace_revision: int | None = None
        self._is_draft_stale = False
        # A stored draft that the grader declined is kept until a new edit replaces it.
        self._owns_draft = False

    @property
    def is_open(self) -> bool:
        """Whether this is still the grader's current session."""
        return self.queue.is_open

    @property
    def allows_anatomy(self) -> bool:
        """False for regions, second gradings and adjudications, which label only the vessels."""
        image = self.image
        return not (self.annotation.review.is_partial or image.is_second_grading or image.pair)

    @property
    def has_unsent_work(self) -> bool:
        """Whether any edit, click or submission has not reached the server."""
        return (
            self.annotation.is_modified
            or self.queue.is_busy
            or self.queue.has_failed_tasks
            or self.has_failed_submission
        )

    def close(self) -> None:
        """Ignore all later replies."""
        self.queue.is_open = False

    def apply_edit(self, edit: Action) -> None:
        """Run `edit`, which modifies the annotation, after all earlier commands."""

        def run_edit() -> None:
            edit()
            self._notify_change()

        self.is_leave_confirmed = False
        self.queue.enqueue_action(run_edit)

    def request_edit(
        self,
        send_request: Callable[[OnSuccess, OnError], None],
        apply_reply: OnSuccess,
        message: str,
    ) -> None:
        """Send a request after all earlier commands, apply its reply, and show `message`."""

        def handle_reply(reply: Any) -> None:
            apply_reply(reply)
            self._notify_change()
            self._view.show_message(message)

        self.is_leave_confirmed = False
        self.queue.enqueue_request(send_request, handle_reply)

    def trace_vessel(self, points: list[Point]) -> None:
        """Add the vessel through two or more `points`, in order."""
        self.request_edit(
            lambda *callbacks: self.client.trace_vessel(self.image, points, *callbacks),
            lambda patch: self._apply_trace(points, patch),
            "Vessel added.",
        )

    def steer_trace(self, waypoint: Point) -> None:
        """Replace the latest edit, which must be a trace, with one through `waypoint`."""

        def send_request(on_success: OnSuccess, on_error: OnError) -> None:
            if not self._is_trace_latest_edit():
                message = "No trace to steer: the latest edit is not a trace."
                on_error(RequestError(message, REJECTED_STATUS))
                return
            points = insert_waypoint(self._trace_points, waypoint)
            self.client.trace_vessel(
                self.image, points, lambda patch: on_success((points, patch)), on_error
            )

        def replace_trace(reply: tuple[list[Point], Patch]) -> None:
            # A brush stroke may have been applied while the request was in progress.
            if self._is_trace_latest_edit():
                self.annotation.history.undo_step()
            self._apply_trace(*reply)

        self.request_edit(send_request, replace_trace, "Trace rerouted.")

    def remove_branch(self, point: Point) -> None:
        """Erase the branch or island at `point`."""
        vessels = self.annotation.vessels
        self.request_edit(
            lambda *callbacks: self.client.remove_branch(
                self.image, vessels.mask, point, *callbacks
            ),
            lambda patch: vessels.apply_patch(patch, ERASED),
            "Branch removed.",
        )

    def apply_stroke(self, painted_mask: Array) -> None:
        """Adopt the mask that a brush has produced, without waiting for queued commands."""
        if self.annotation.vessels.apply_stroke(painted_mask):
            self.is_leave_confirmed = False
            self._notify_change()

    def set_threshold(self, threshold: int) -> None:
        """Set the vessel threshold, on the 0-255 scale, without waiting for queued commands."""
        if threshold != self.annotation.vessels.threshold:
            self.annotation.vessels.set_threshold(threshold)
            self.is_leave_confirmed = False
            self._notify_change()

    def undo_edit(self) -> None:
        """Revert the latest edit."""
        self.apply_edit(self.annotation.history.undo_step)

    def redo_edit(self) -> None:
        """Reapply the latest reverted edit."""
        self.apply_edit(self.annotation.history.redo_step)

    def replace_prediction(self, image: OpenedImage) -> None:
        """Switch to `image`, the same photograph under another model or style."""
        if pair := self.image.pair:
            image = image.attach_pair(pair)
        self._is_draft_stale |= self.annotation.is_modified
        self.annotation.replace_prediction(image)
        self.image = image
        self._regions.replace_regions(image.uncertain_regions)

    def pop_uncertain_region(self) -> Region | None:
        """Return the next region that has not been visited under any model, or None."""
        return self._regions.pop_region()

    def mark_submitted(self, values: AnnotationValues) -> None:
        """Record that the server has stored `values`, and update or delete the draft."""
        self.annotation.mark_submitted(values)
        self._is_draft_stale = self._owns_draft = True
        self.has_failed_submission = False
        self.save_draft()

    def offer_draft(self) -> None:
        """Ask whether to restore the image's stored draft, if it differs from the annotation."""
        key = self.image.image_id, self.image.image_hash
        draft = self._drafts.load_draft(*key)
        if draft is None:
            return
        question = f"You have unsent edits to {key[0]}. Restore them?"
        if DRAFT_KEY in draft.metadata and self.image.is_finished:
            question += " It has been finished since, so you would have to grade the whole image."
        if self.annotation.matches_draft(draft):
            self._drafts.delete_draft(*key)
        elif self._view.ask_confirmation(question):
            self.annotation.restore_draft(draft)
            self._owns_draft = True
            self._view.update_annotation()

    def save_draft(self) -> bool:
        """Bring the stored draft up to date. Return False if unsent edits could not be written."""
        if not self._is_draft_stale:
            return True
        key = self.image.image_id, self.image.image_hash
        try:
            if self.annotation.is_modified:
                self._drafts.save_draft(*key, self.annotation.create_draft())
                self._owns_draft = True
            elif self._owns_draft:
                self._drafts.delete_draft(*key)
        except OSError as error:
            self._view.show_error(
                f"Cannot save the draft of {key[0]}: {error.strerror}. Submit your edits."
            )
            return not self.annotation.is_modified
        self._is_draft_stale = False
        return True

    def _apply_trace(self, points: list[Point], patch: Patch) -> None:
        self.annotation.vessels.apply_patch(patch, ADDED)
        self._trace_points, self._trace_revision = points, self.annotation.history.revision

    def _is_trace_latest_edit(self) -> bool:
        return self._trace_revision == self.annotation.history.revision

    def _notify_change(self) -> None:
        self._is_draft_stale = True
        self._view.update_annotation()


def insert_waypoint(points: list[Point], waypoint: Point) -> list[Point]:
    """Return `points` with `waypoint` between the pair where it adds the least path length."""

    def compute_detour(index: int) -> float:
        start, end = points[index - 1], points[index]
        return math.dist(start, waypoint) + math.dist(waypoint, end) - math.dist(start, end)

    index = min(range(1, len(points)), key=compute_detour)
    return [*points[:index], waypoint, *points[index:]]
