"""The anatomy of one open photograph: its download, the editing commands and its submission."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from .anatomy_schemas import (
    ARTERY_BIT,
    VEIN_BIT,
    AnatomyReport,
    ClassMap,
    Disc,
    Landmarks,
    OpenedAnatomy,
)
from .client import OnError, OnSuccess
from .interfaces import Action, View
from .region_queue import Region, RegionQueue
from .schemas import Array, Point, Receipt, RequestError
from .tool_queue import REJECTED_STATUS

if TYPE_CHECKING:
    from .editing_session import EditingSession

MIN_DISC_DIAMETER_PX = 8


class AnatomySession:
    """Keeps the classes in step with the vessel mask. It sends no request until it is asked to.

    Attributes:
        report: of the first reply, or None before it.
    """

    def __init__(self, session: EditingSession, view: View) -> None:
        self.state = session.annotation.anatomy
        self.report: AnatomyReport | None = None
        self._session = session
        self._view = view
        self._regions = RegionQueue()
        # The vessel mask and the disc of the latest reply.
        self._reported_mask: Array | None = None
        self._reported_disc: Disc | None = None
        self._is_requesting = False
        # Commands that wait for the request in progress.
        self._pending_callbacks: list[tuple[Action, OnError]] = []

    @property
    def is_current(self) -> bool:
        """Whether the classes and the uncertain regions fit the current mask and disc.

        The server has then also cached the mask's graph, which keeps a class edit fast.
        """
        return (
            self._reported_mask is not None
            and self._reported_disc == self.state.landmarks.disc
            and np.array_equal(self._reported_mask, self._session.annotation.vessels.mask)
            and self.state.is_complete
        )

    def load_anatomy(self, anatomy: OpenedAnatomy) -> None:
        """Start from `anatomy`, the server's reply for the unedited image."""
        self.state.load_anatomy(anatomy)
        self._store_report(anatomy, anatomy.landmarks.disc)

    def synchronize_classes(self) -> None:
        """Download the anatomy, or the classes of added vessels, without blocking other tools."""
        if not self.is_current:
            self._request_anatomy()

    def set_class(self, point: Point, class_name: str | None, is_subtree: bool) -> None:
        """Set the class of the segment at `point`. A `class_name` of None swaps artery and vein."""
        session, state = self._session, self.state

        def send_request(on_success: OnSuccess, on_error: OnError) -> None:
            assert state.classes
            disc, mask = state.landmarks.disc, session.annotation.vessels.mask
            fields = {
                **state.classes.encode_fields(mask),
                "point": point,
                "class_name": class_name,
                "subtree": is_subtree,
                "disc_centre": disc.center if disc else None,
            }
            session.client.set_vessel_class(session.image, fields, on_success, on_error)

        action = f"set to {class_name}" if class_name else "class changed"
        message = f"{'Subtree' if is_subtree else 'Segment'} {action}."
        self._request_edit(send_request, state.apply_patch, message)

    def move_disc(self, center: Point) -> None:
        """Move the disc's centre."""
        self._edit_disc(lambda disc: disc and disc.move_to(center), "Disc moved.")

    def resize_disc(self, margin_point: Point) -> None:
        """Scale the disc about its centre, so that its outline passes through `margin_point`."""
        self._edit_disc(lambda disc: disc and disc.scale_to(margin_point), "Disc resized.")

    def place_disc(self, center: Point, margin_point: Point) -> None:
        """Replace the disc with a circle."""
        disc = Disc.from_circle(center, 2 * math.dist(center, margin_point))
        self._edit_disc(lambda _: disc, "Disc placed.")

    def clear_disc(self) -> None:
        """Record that the disc is not visible."""
        self._edit_landmarks({"disc": None}, "Disc marked not visible.")

    def set_fovea(self, point: Point | None) -> None:
        """Place the fovea. None records that it is not visible."""
        message = "Fovea placed." if point else "Fovea marked not visible."
        self._edit_landmarks({"fovea": point}, message)

    def pop_uncertain_region(self) -> Region | None:
        """Return the next region near the disc whose vessel is still unclassified, or None."""
        classes, mask = self.state.classes, self._session.annotation.vessels.mask
        while classes and (region := self._regions.pop_region()):
            pixel = round(region["y"]), round(region["x"])
            if mask[pixel] and not classes.codes[pixel] & (ARTERY_BIT | VEIN_BIT):
                return region
        return None

    def submit_labels(self, mask: Array, on_success: OnSuccess, on_error: OnError) -> None:
        """Store `mask`, then its anatomy as it is now. The result is one `Receipt` for both."""
        client, image, state = self._session.client, self._session.image, self.state
        landmarks = state.landmarks
        replaced_version = self.report.label_version if self.report else image.anatomy_version

        def report_partial_failure(error: RequestError) -> None:
            message = f"Its vessels are saved, but not its anatomy. {error.message}"
            on_error(replace(error, message=message))

        def send_labels(classes: ClassMap) -> None:
            def send_anatomy(receipt: Receipt) -> None:
                client.submit_anatomy(
                    image,
                    {**classes.encode_fields(mask), **_encode_landmarks(landmarks)},
                    replaced_version,
                    lambda anatomy_receipt: on_success(receipt.merge_remarks(anatomy_receipt)),
                    report_partial_failure,
                )

            client.submit_label(image, mask, send_anatomy, on_error)

        assert state.classes
        if state.is_complete:
            send_labels(state.classes)
        else:
            self._send_open_request(mask, lambda anatomy: send_labels(anatomy.classes), on_error)

    def _edit_disc(self, transform: Callable[[Disc | None], Disc | None], message: str) -> None:
        def compute_disc(on_success: OnSuccess, on_error: OnError) -> None:
            disc = transform(self.state.landmarks.disc)
            if disc and disc.diameter >= MIN_DISC_DIAMETER_PX:
                on_success(replace(self.state.landmarks, disc=disc))
                return
            actual = f"{disc.diameter:.0f} px" if disc else "no disc"
            text = f"Expected a disc diameter of at least {MIN_DISC_DIAMETER_PX} px; got {actual}."
            on_error(RequestError(text, REJECTED_STATUS))

        self._request_edit(compute_disc, self.state.set_landmarks, message)

    def _edit_landmarks(self, changes: dict[str, Any], message: str) -> None:
        self._request_edit(
            lambda on_success, _: on_success(replace(self.state.landmarks, **changes)),
            self.state.set_landmarks,
            message,
        )

    def _request_edit(
        self,
        send_request: Callable[[OnSuccess, OnError], None],
        apply_reply: OnSuccess,
        message: str,
    ) -> None:
        """As `EditingSession.request_edit`, but `send_request` sees complete classes."""

        def send_when_complete(on_success: OnSuccess, on_error: OnError) -> None:
            if self.state.is_complete:
                send_request(on_success, on_error)
                return
            resume_command = partial(send_when_complete, on_success, on_error)
            self._pending_callbacks.append((resume_command, on_error))
            self._request_anatomy()

        self._session.request_edit(send_when_complete, apply_reply, message)

    def _request_anatomy(self) -> None:
        if self._is_requesting:
            return
        self._is_requesting = True
        mask = self._session.annotation.vessels.mask.copy()
        base_classes, disc = self.state.base_classes, self.state.landmarks.disc

        def handle_reply(anatomy: OpenedAnatomy) -> None:
            callbacks = self._finish_request()
            if not self._session.is_open:
                return
            # After an edit, an undo or a restored draft, the reply is based on other classes.
            if self.state.base_classes is base_classes:
                if base_classes is None:
                    self.load_anatomy(anatomy)
                else:
                    self.state.set_derived_classes(anatomy.classes, mask)
                    self._store_report(anatomy, disc)
            self._view.update_anatomy()
            for resume_command, _ in callbacks:
                resume_command()

        def handle_error(error: RequestError) -> None:
            callbacks = self._finish_request()
            # The Retry of a failed command must not be replaced.
            if self._session.is_open and not (callbacks or self._session.queue.has_failed_tasks):
                text = f"The arteries and veins were not updated. {error.message}"
                self._view.show_error(text, self.synchronize_classes)
            for _, fail_command in callbacks:
                fail_command(error)

        self._send_open_request(mask, handle_reply, handle_error)

    def _finish_request(self) -> list[tuple[Action, OnError]]:
        callbacks, self._pending_callbacks = self._pending_callbacks, []
        self._is_requesting = False
        return callbacks

    def _send_open_request(self, mask: Array, on_success: OnSuccess, on_error: OnError) -> None:
        session, state = self._session, self.state
        fields: dict[str, Any] | None = None
        if state.base_classes:
            fields = state.base_classes.encode_fields(mask, with_assigned=True)
            fields["disc_outline"] = _encode_landmarks(state.landmarks)["disc_outline"]
        session.client.open_anatomy(session.image, mask, on_success, on_error, fields)

    def _store_report(self, anatomy: OpenedAnatomy, disc: Disc | None) -> None:
        self.report = self.report or anatomy.report
        self._regions.replace_regions(anatomy.report.uncertain_regions)
        self._reported_mask, self._reported_disc = anatomy.classes.assigned_mask, disc


def _encode_landmarks(landmarks: Landmarks) -> dict[str, Any]:
    outline = landmarks.disc.outline if landmarks.disc else None
    return {"disc_outline": outline, "fovea": landmarks.fovea}
