"""The grading queue: the unlabelled photographs, their scores and their assignees."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from retina_vessels.studies.storage.queue_table import QueueTable

# How long a photograph that is assigned to one grader is not assigned to another.
HOLD_SECONDS = 2 * 3600


class AcquisitionScore(NamedTuple):
    """A photograph's active-learning score.

    Attributes:
        id: its image id.
        uncertainty: positive; or negative for a photograph that is hardly gradable.
        feature_vector: float32 values that are close for photographs of similar appearance.
        is_assigned: whether it is labelled, or was assigned to a grader.
    """

    id: str
    uncertainty: float
    feature_vector: bytes
    is_assigned: bool


class UnavailableCounts(NamedTuple):
    """The photographs that need work, but that one order does not assign to one grader.

    Attributes:
        held_by_others: those that other graders hold.
        awaiting_other_grader: those that this grader labelled, and that await a second grader.
        partly_reviewed: those that the order leaves out because their regions are checked.
    """

    held_by_others: int
    awaiting_other_grader: int
    partly_reviewed: int


class Queue:
    """Assigns photographs to graders. It is shared by all processes that open the study."""

    def __init__(self, table: QueueTable) -> None:
        self._table = table

    def assign_next(self, order: str, user_name: str) -> str | None:
        """Assign the first never-assigned photograph in `order`, or else the least recent one.

        Rejected photographs, and those that `user_name` may grade as second grader, come first.

        Returns:
            Its id, or None if no photograph is available to `user_name`.
        """
        now = time.time()
        return self._table.assign_first(order, user_name, now - HOLD_SECONDS, now)

    def assign_image(self, image_id: str, user_name: str) -> str | None:
        """Assign a photograph that the grader chose. If another user holds it, return that name."""
        now = time.time()
        self._table.assign_image(image_id, user_name, now - HOLD_SECONDS, now)
        assignee = self._table.get_assignee(image_id)
        return None if assignee == user_name else assignee

    def prioritize_images(self, image_ids: Sequence[str]) -> list[str]:
        """Put rejected photographs first in every order, and queue them until their next label.

        Returns:
            Those of `image_ids` that are in the queue. The others are ungradable or unusable. A
            photograph that a grader holds stays with that grader.
        """
        return self._table.prioritize_images(image_ids, time.time() - HOLD_SECONDS)

    def is_rejected(self, image_id: str) -> bool:
        """Return whether `prioritize_images` queued the photograph after its latest label."""
        return self._table.is_rejected(image_id)

    def count_unavailable(self, order: str, user_name: str) -> UnavailableCounts:
        """Count the photographs that need work, but that `assign_next` would not return."""
        expiry = time.time() - HOLD_SECONDS
        return UnavailableCounts(*self._table.count_unavailable(order, user_name, expiry))

    def list_unscored(self, scorer: str, limit: int) -> list[tuple[str, str]]:
        """Return (id, signature) of photographs without a score by `scorer`; unscored first."""
        return self._table.list_unscored(scorer, limit)

    def set_score(
        self,
        image_id: str,
        signature: str,
        scorer: str,
        uncertainty: float,
        estimated_f1: float,
        feature_vector: bytes,
    ) -> None:
        """Store a score, unless the file has changed since it had `signature`."""
        score = scorer, uncertainty, estimated_f1, feature_vector
        self._table.set_score(image_id, signature, score)

    def list_scores(self) -> list[AcquisitionScore]:
        """Return the scores of the queued and the labelled photographs, by id."""
        return [
            AcquisitionScore(image_id, uncertainty, feature_vector, bool(is_assigned))
            for image_id, uncertainty, feature_vector, is_assigned in self._table.list_scores()
        ]

    def set_order(self, order: str, image_ids: Sequence[str]) -> None:
        """Put `image_ids` at the front of `order`, which is `diverse` or `regions`."""
        self._table.set_ranks(
            order, {image_id: len(image_ids) - index for index, image_id in enumerate(image_ids)}
        )
