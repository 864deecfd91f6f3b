"""Download of the next image while the grader edits the current one."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Union

from .anatomy_schemas import OpenedAnatomy
from .client import Client
from .schemas import REGIONS_TASK, Assignment, ModelChoice, OpenedImage, RequestError

MAX_ATTEMPTS = 20
# An `Assignment` result has no image: the queue has no other image for this grader.
PrefetchResult = Union[OpenedImage, Assignment, RequestError]


class ImagePrefetcher:
    """Requests an image from the queue on construction, opens it, and holds the result."""

    def __init__(
        self,
        client: Client,
        strategy: str,
        choice: ModelChoice,
        current_id: str | None,
        assignment: Assignment | None = None,
        with_anatomy: bool = False,
    ) -> None:
        """Skips `current_id`. With `assignment`, opens its image and bypasses the queue."""
        self.assignment: Assignment | None = None
        # Downloaded after the image. If it is late or fails, the session requests it again.
        self.anatomy: OpenedAnatomy | None = None
        self._with_anatomy = with_anatomy
        self._client = client
        self._strategy = strategy
        self._choice = choice
        self._current_id = current_id
        self._attempted_ids: list[str] = []
        self._result: PrefetchResult | None = None
        self._on_result: Callable[[PrefetchResult], None] | None = None
        if assignment:
            self._open_assignment(assignment)
        else:
            self._request_assignment()

    def add_callback(self, on_result: Callable[[PrefetchResult], None]) -> None:
        """Call `on_result` once: immediately if the result is available, else on arrival."""
        self._on_result = on_result
        if self._result is not None:
            on_result(self._result)

    def _request_assignment(self) -> None:
        self._client.assign_next_image(self._strategy, self._open_assignment, self._set_result)

    def _open_assignment(self, assignment: Assignment) -> None:
        image_id, attempted_ids = assignment.image_id, self._attempted_ids
        if image_id is None or image_id in attempted_ids or len(attempted_ids) > MAX_ATTEMPTS:
            self._set_result(replace(assignment, image_id=None))
            return
        attempted_ids.append(image_id)
        if image_id == self._current_id:
            self._request_assignment()
        else:
            self.assignment = assignment
            self._client.open_image(
                image_id,
                self._choice,
                lambda image: self._store_image(replace(image, task=assignment.task)),
                self._handle_error,
                with_regions=assignment.task == REGIONS_TASK,
            )

    def _store_image(self, image: OpenedImage) -> None:
        def store_anatomy(anatomy: OpenedAnatomy) -> None:
            self.anatomy = anatomy

        is_vessels_only = image.requested_regions or image.is_second_grading
        if self._with_anatomy and self._on_result is None and not is_vessels_only:
            self._client.open_anatomy(image, image.initial_mask, store_anatomy, lambda _: None)
        self._set_result(image)

    def _handle_error(self, error: RequestError) -> None:
        if error.status in (404, 422):
            # The server has flagged this photograph, so the queue will assign another.
            self._request_assignment()
        else:
            self._set_result(error)

    def _set_result(self, result: PrefetchResult) -> None:
        self._result = result
        if self._on_result:
            self._on_result(result)
