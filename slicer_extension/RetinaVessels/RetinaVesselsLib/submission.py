"""Sends the open image's label, adjudication or ungradable mark, and then advances."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Callable

from .annotation import VESSEL_LAYER
from .client import OnError, OnSuccess
from .descriptions import format_count
from .interfaces import Action, View
from .schemas import (
    LABELLED_STATE,
    PARTIAL_STATE,
    SECOND_LABEL_TAG,
    UNGRADABLE_STATE,
    Array,
    Receipt,
    RequestError,
)

if TYPE_CHECKING:
    from .logic import GradingLogic

# Called with the H×W bool vessel mask.
SendRequest = Callable[[Array, OnSuccess, OnError], None]


class Submitter:
    """One submission at a time. Navigation is blocked while `is_submitting`."""

    def __init__(self, logic: GradingLogic, view: View) -> None:
        self.is_submitting = False
        self._logic = logic
        self._view = view

    def submit_label(self) -> None:
        """Submit the annotation after all pending clicks, then open the next image."""
        queue = self._logic.get_session().queue
        question = "Some of your clicks did not reach the server. Submit without them?"
        if not queue.has_failed_tasks or self._confirm_in_session(question):
            queue.discard_failed_tasks()
            queue.enqueue_action(self._start_submission, is_submission=True)

    def mark_ungradable(self) -> None:
        """Mark the open image ungradable, then open the next."""
        session = self._logic.get_session()
        question = f"Mark {session.image.image_id} ungradable, and discard your edits to it?"
        if not session.has_unsent_work or self._confirm_in_session(question):
            self._send_submission(
                lambda _, *callbacks: session.client.mark_ungradable(session.image, *callbacks),
                "marked ungradable",
                UNGRADABLE_STATE,
                self.mark_ungradable,
            )

    def _start_submission(self) -> None:
        logic, session = self._logic, self._logic.get_session()
        client, image, anatomy = session.client, session.image, session.anatomy.state
        session.save_draft()
        if image.pair:
            self._send_submission(partial(client.submit_adjudication, image), "adjudicated")
        elif session.annotation.review.is_partial:
            self._submit_regions()
        elif image.is_second_grading:
            self._send_submission(partial(client.submit_label, image), "saved")
        # The anatomy is included only if it is displayed or edited, since it counts as reviewed.
        elif anatomy.is_edited or (logic.is_anatomy_enabled and anatomy.classes):
            self._send_submission(session.anatomy.submit_labels, "saved with its anatomy")
        else:
            outcome = "saved without its anatomy" if logic.is_anatomy_enabled else "saved"
            self._send_submission(partial(client.submit_label, image), outcome)

    def _submit_regions(self) -> None:
        session = self._logic.get_session()
        review, image = session.annotation.review, session.image
        regions = review.list_new_regions()
        if not regions:
            self._view.show_error(
                "Nothing was submitted. Confirm a new region with Space, correct a stored one, "
                "or press K to grade the whole image."
            )
            return
        question = (
            "Your edits outside the confirmed regions will be lost. To keep them, confirm their "
            "regions or grade the whole image. Submit without them?"
        )
        is_lossy = session.anatomy.state.is_edited or review.has_unconfirmed_edits(
            image.initial_mask
        )
        if not is_lossy or self._confirm_in_session(question):
            self._send_submission(
                partial(session.client.submit_label, image, reviewed_regions=regions),
                f"saved with {format_count(len(regions), 'reviewed region')}",
                PARTIAL_STATE,
            )

    def _send_submission(
        self,
        send_request: SendRequest,
        outcome: str,
        state: str = LABELLED_STATE,
        retry: Action | None = None,
    ) -> None:
        """Send the request, and advance unless the annotation has been edited since."""
        if self.is_submitting:
            return
        logic, self.is_submitting = self._logic, True
        session = logic.get_session()
        image, values = session.image, session.annotation.copy_values()
        logic.navigation.start_navigation("Submitting…")

        def handle_receipt(receipt: Receipt) -> None:
            self.is_submitting = False
            session.mark_submitted(values)
            logic.image_states[image.image_id] = state
            text = f"{image.image_id} is {outcome}"
            if receipt.tag == SECOND_LABEL_TAG:
                # The server's notice says the same.
                text, receipt = f"{text} as its second label", replace(receipt, notice=None)
            logic.notices.record_receipt(image.image_id, receipt)
            if receipt.notice:
                logic.refresh_models()
            self._view.update_study()
            warning = f" {receipt.warning}." if receipt.warning else ""
            if session.has_unsent_work:
                self._view.show_message(
                    f"{text}, but you have edited it since. Submit again.{warning}"
                )
            elif image.pair:
                logic.double_grading.open_next_pair(f"{text}.{warning} ")
            else:
                logic.advance_queue(f"{text}.{warning} ")

        def handle_error(error: RequestError) -> None:
            self.is_submitting, session.has_failed_submission = False, True
            text = f"{image.image_id} was not submitted. {error.message}"
            self._view.show_error(text, retry or self.submit_label)

        send_request(values[VESSEL_LAYER], handle_receipt, handle_error)

    def _confirm_in_session(self, question: str) -> bool:
        """Return False too if another image was opened while the dialog was open."""
        session = self._logic.get_session()
        return self._view.ask_confirmation(question) and session.is_open
