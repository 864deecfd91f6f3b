"""The layer of an annotation that records which regions the grader has confirmed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .drafts import Draft
from .mask_state import MaskState
from .schemas import REGIONS_TASK, Array, OpenedImage, Rectangle
from .undo_history import UndoHistory

DRAFT_KEY = "review"


class _Review(NamedTuple):
    regions: tuple[Rectangle, ...]
    confirmed_indices: frozenset[int]
    current_index: int
    is_partial: bool


class ReviewState:
    """The regions to check. While `is_partial`, only the confirmed ones are submitted."""

    def __init__(self, image: OpenedImage, vessels: MaskState, history: UndoHistory) -> None:
        self._vessels = vessels
        self._history = history
        self._opened_image = image
        requested, reviewed = image.requested_regions, image.reviewed_regions
        regions = (*requested, *reviewed)
        # A partial label is finished only on request: by the queue, or by the grader.
        is_partial = bool(regions) and image.task in (None, REGIONS_TASK)
        self._review = _Review(
            regions, frozenset(range(len(requested), len(regions))), 0, is_partial
        )
        self.pin_confirmed_regions()

    @property
    def regions(self) -> tuple[Rectangle, ...]:
        """The requested regions, then those of the image's stored partial label."""
        return self._review.regions

    @property
    def confirmed_regions(self) -> list[Rectangle]:
        """The regions that are confirmed, in the order of `regions`."""
        return [self.regions[index] for index in sorted(self._review.confirmed_indices)]

    @property
    def current_index(self) -> int:
        """The index in `regions` of the one that the grader is working on."""
        return self._review.current_index

    @property
    def is_partial(self) -> bool:
        """Whether the grader checks regions, and not the whole image."""
        return self._review.is_partial

    @property
    def pending_count(self) -> int:
        """The number of regions that are not confirmed."""
        return len(self.regions) - len(self._review.confirmed_indices)

    def confirm_region(self, index: int) -> None:
        """Confirm a region as it is now, and select the next unconfirmed one. One undo step."""
        review = self._review._replace(current_index=index)
        confirmed_indices, count = review.confirmed_indices | {index}, len(review.regions)
        following = ((index + offset) % count for offset in range(1, count))
        next_index = next((each for each in following if each not in confirmed_indices), index)
        if index not in review.confirmed_indices:
            with self._history.group_changes():
                self._review = review
                self._history.record_change(self, None)
                self._history.record_change(self._vessels, review.regions[index].box)
                self._vessels.pin_pixels(review.regions[index].box)
        self._review = review._replace(
            confirmed_indices=confirmed_indices, current_index=next_index
        )

    def select_next_region(self) -> None:
        """Select the next region, cyclically, without confirming the current one."""
        index = (self.current_index + 1) % len(self.regions)
        self._review = self._review._replace(current_index=index)

    def set_partial(self, is_partial: bool) -> None:
        """Switch between checking the regions and grading the whole image."""
        self._history.record_change(self, None)
        self._review = self._review._replace(is_partial=is_partial)

    def pin_confirmed_regions(self) -> None:
        """Keep another threshold or model from changing the confirmed regions."""
        for region in self.confirmed_regions:
            self._vessels.pin_pixels(region.box)

    def list_new_regions(self) -> list[Rectangle]:
        """Return the confirmed regions, without the stored ones that are unchanged since opening.

        Resubmitting those would overwrite another grader's later corrections.
        """
        unchanged = self._list_unchanged_regions()
        return [region for region in self.confirmed_regions if region not in unchanged]

    def has_unconfirmed_edits(self, initial_mask: Array) -> bool:
        """Return whether an edit has changed `initial_mask` and touches no confirmed region."""
        is_edited = self._vessels.edits != 0
        is_changed = is_edited & (self._vessels.mask != initial_mask)
        for region in self.confirmed_regions:
            is_changed[region.box] = False
        if not is_changed.any():
            return False
        components, _ = ndimage.label(is_edited, np.ones((3, 3)))
        confirmed_ids = {components[region.y, region.x] for region in self.confirmed_regions}
        return not set(np.unique(components[is_changed])) <= confirmed_ids

    def get_value(self) -> Array:
        """Return `is_partial`, followed by the coordinates of the confirmed regions."""
        return _encode_review(self._review)

    def take_snapshot(self, region: None) -> _Review:
        """Return the whole state."""
        return self._review

    def restore_snapshot(self, region: None, snapshot: _Review) -> None:
        """Reset the state to a result of `take_snapshot`."""
        self._review = snapshot

    def write_draft(self, draft: Draft) -> None:
        """Add the regions and their confirmations, unless the whole image is being graded."""
        if self.is_partial:
            draft.metadata[DRAFT_KEY] = {
                "regions": self.regions,
                "confirmed": sorted(self._review.confirmed_indices),
                "current": self.current_index,
                "unchanged": self._list_unchanged_regions(),
            }

    def matches_draft(self, draft: Draft) -> bool:
        """Return whether `draft` has no confirmation or mode that differs."""
        return bool(np.array_equal(_encode_review(self._read_draft(draft)), self.get_value()))

    def restore_draft(self, draft: Draft) -> None:
        """Restore the draft's regions, whichever the server has requested this time.

        A stored region that the draft did not change gets the server's current pixels.
        """
        self._history.record_change(self, None)
        self._review = self._read_draft(draft)
        for region in draft.metadata.get(DRAFT_KEY, {}).get("unchanged", ()):
            self._vessels.copy_pixels(self._opened_image.initial_mask, Rectangle(*region).box)

    def _list_unchanged_regions(self) -> list[Rectangle]:
        mask, image = self._vessels.mask, self._opened_image
        return [
            region
            for region in image.reviewed_regions
            if np.array_equal(mask[region.box], image.initial_mask[region.box])
        ]

    def _read_draft(self, draft: Draft) -> _Review:
        stored = draft.metadata.get(DRAFT_KEY)
        # Beside a finished label, a partial one would never be used.
        if stored is None or self._opened_image.is_finished:
            return self._review._replace(is_partial=False)
        regions = tuple(Rectangle(*region) for region in stored["regions"])
        return _Review(regions, frozenset(stored["confirmed"]), stored["current"], True)


def _encode_review(review: _Review) -> Array:
    confirmed = sorted(review.regions[index] for index in review.confirmed_indices)
    return np.append(review.is_partial, confirmed)
