"""A lead's side of double grading: its status, and the opening of pairs to adjudicate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .interfaces import View
from .schemas import LabelPair, OpenedImage

if TYPE_CHECKING:
    from .logic import GradingLogic


class DoubleGrading:
    """Opens a photograph with both of its labels.

    Attributes:
        status: the latest reply of GET /double-grading/, or {} before it.
    """

    def __init__(self, logic: GradingLogic, view: View) -> None:
        self.status: dict[str, Any] = {}
        self._logic = logic
        self._view = view

    def open_pair(self, image_id: str | None = None) -> None:
        """Open `image_id` for adjudication. None selects the next pair that awaits it."""
        if not self._logic.confirm_leave():
            return
        if image_id is None:
            self.open_next_pair()
        else:
            self._request_pair(image_id)

    def open_next_pair(self, prefix: str = "") -> None:
        """Open the pending pair after the open one, cyclically. `prefix` precedes each message."""
        logic, navigation = self._logic, self._logic.navigation
        current_id = logic.session.image.image_id if logic.session else None
        navigation.start_navigation(f"{prefix}Loading the next pair of labels…")

        def open_pending(status: dict[str, Any]) -> None:
            self.status = status
            self._view.update_study()
            image_ids = [entry["image"] for entry in status["awaiting_adjudication"]]
            if not image_ids:
                self._view.show_message(f"{prefix}No pair of labels awaits adjudication.")
                return
            index = image_ids.index(current_id) + 1 if current_id in image_ids else 0
            self._request_pair(image_ids[index % len(image_ids)], prefix)

        logic.get_client().get_double_grading(
            navigation.guard_callback(open_pending),
            navigation.create_error_handler(self.open_pair, prefix),
        )

    def _request_pair(self, image_id: str, prefix: str = "") -> None:
        logic, navigation = self._logic, self._logic.navigation

        def request_labels(image: OpenedImage) -> None:
            def start_session(pair: LabelPair) -> None:
                question = f"You are the second grader of {image_id}. Reveal its first label?"
                if not image.is_second_grading or self._view.ask_confirmation(question):
                    logic.start_session(image.attach_pair(pair), prefix)
                else:
                    self._view.show_message(f"{prefix}{image_id} was not opened.")

            logic.get_client().get_label_pair(
                image,
                navigation.guard_callback(start_session),
                navigation.create_error_handler(lambda: self.open_pair(image_id), prefix),
            )

        logic.request_image(image_id, logic.choice, request_labels, force=True)
