"""Messages that stay visible, across images, until the grader resolves or dismisses them."""

from __future__ import annotations

from dataclasses import dataclass, field

from .schemas import Receipt


@dataclass
class Notices:
    """The server's remarks on this grader's submissions."""

    # {image_id: reason} for labels that failed the server's label check, oldest first.
    suspect_labels: dict[str, str] = field(default_factory=dict)
    study_notice: str = ""

    @property
    def latest_suspect_id(self) -> str | None:
        """The image of the most recent suspect label, or None."""
        return next(reversed(self.suspect_labels), None)

    def record_receipt(self, image_id: str, receipt: Receipt) -> None:
        """Replace any earlier remark on `image_id` with those in `receipt`."""
        self.suspect_labels.pop(image_id, None)
        if receipt.suspect_reason:
            self.suspect_labels[image_id] = receipt.suspect_reason
        self.study_notice = receipt.notice or self.study_notice

    def dismiss_suspect_label(self) -> None:
        """Remove the most recent suspect label's warning, if any."""
        if self.suspect_labels:
            self.suspect_labels.popitem()
