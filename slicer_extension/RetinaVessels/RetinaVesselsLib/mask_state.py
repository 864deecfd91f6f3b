"""The vessel layer of an annotation."""

from __future__ import annotations

import zlib

import numpy as np
from scipy import ndimage

from .drafts import Draft
from .schemas import Array, Patch, Prediction, pack_bits, unpack_bits
from .undo_history import UndoHistory

# Values of `MaskState.edits`. An unedited pixel is 0.
ADDED = 1
ERASED = -1
# On the 0-255 scale of the probability.
MIN_THRESHOLD = 16
MAX_THRESHOLD = 240
MIN_BRUSH_MARGIN_PX = 2
IMAGE_PX_PER_BRUSH_MARGIN_PX = 400

Box = tuple[slice, slice]
_EMPTY_BOX = slice(0, 0), slice(0, 0)
_FULL_BOX = slice(None), slice(None)


class MaskState:
    """The thresholded probability, overridden wherever the grader has edited.

    The edits are stored apart from the probability, so a new threshold or model preserves them.

    Attributes:
        mask: H×W bool, updated in place.
        edits: H×W int8 of `ADDED`, `ERASED` and 0.
    """

    def __init__(
        self, prediction: Prediction, history: UndoHistory, label: Array | None = None
    ) -> None:
        self._history = history
        self._reset_state(prediction, label)

    @property
    def threshold(self) -> int:
        """The current threshold: the model's, plus the grader's offset."""
        if not self._threshold_offset:
            return self._prediction.threshold
        threshold = self._prediction.threshold + self._threshold_offset
        return min(max(threshold, MIN_THRESHOLD), MAX_THRESHOLD)

    def apply_patch(self, patch: Patch, value: int) -> None:
        """Set the pixels of `patch` to `value`, `ADDED` or `ERASED`."""
        box = patch.box
        self._history.record_change(self, box)
        self.edits[box][patch.pixels] = value
        self._update_mask(box)

    def copy_pixels(self, source_mask: Array, box: Box) -> None:
        """Make the mask equal the H×W bool `source_mask` inside `box`."""
        self._history.record_change(self, box)
        self.mask[box] = source_mask[box]
        self.pin_pixels(box)

    def pin_pixels(self, box: Box) -> None:
        """Count every pixel in `box` as edited. The caller records the change, if it is one."""
        self.edits[box] = np.where(self.mask[box], ADDED, ERASED)

    def apply_stroke(self, painted_mask: Array) -> bool:
        """Record the difference to `painted_mask` as edits. Return whether there was any."""
        changed = painted_mask != self.mask
        rows = np.flatnonzero(changed.any(1))
        if not rows.size:
            return False
        columns = np.flatnonzero(changed[rows[0] : rows[-1] + 1].any(0))
        # The brush's footprint is unknown, so neighbours of changed pixels count as edited too.
        # Otherwise a new threshold would restore an erased vessel's edge and hollow a painted one.
        margin = max(MIN_BRUSH_MARGIN_PX, max(changed.shape) // IMAGE_PX_PER_BRUSH_MARGIN_PX)
        row_slice, column_slice = (
            slice(max(indices[0] - margin, 0), indices[-1] + margin + 1)
            for indices in (rows, columns)
        )
        box = row_slice, column_slice
        self._history.record_change(self, box)
        for value, has_value in ((ADDED, painted_mask[box]), (ERASED, ~painted_mask[box])):
            footprint = ndimage.maximum_filter(changed[box] & has_value, 2 * margin + 1)
            self.edits[box][footprint & has_value] = value
        self._update_mask(box)
        return True

    def set_threshold(self, threshold: int) -> None:
        """Threshold the unedited pixels anew. Consecutive calls are one undo step."""
        self._history.record_change(self, _EMPTY_BOX, merge_key="threshold")
        self._threshold_offset = threshold - self._prediction.threshold
        self._update_mask()

    def replace_prediction(self, prediction: Prediction, label: Array | None) -> None:
        """Switch to another model's output for the same photograph, and keep the edits.

        If the image has a `label`, the mask stays exactly as it is and the history restarts.
        """
        if label is None:
            self._prediction, self._has_label = prediction, False
            self._update_mask()
            return
        mask, edited = self.mask, self.edits != 0
        self._history.clear_steps()
        self._reset_state(prediction, label)
        if not np.array_equal(mask, label):
            self._set_mask(mask, edited, prediction.threshold)

    def get_value(self) -> Array:
        """Return the mask, not a copy."""
        return self.mask

    def take_snapshot(self, region: Box) -> tuple[int, bytes]:
        """Return the threshold offset and the compressed edits in `region`."""
        return self._threshold_offset, zlib.compress(self.edits[region].tobytes(), 1)

    def restore_snapshot(self, region: Box, snapshot: tuple[int, bytes]) -> None:
        """Reset the threshold and `region` to a result of `take_snapshot`."""
        self._threshold_offset, content = snapshot
        edits = self.edits[region]
        edits[...] = np.frombuffer(zlib.decompress(content), np.int8).reshape(edits.shape)
        self._update_mask()

    def write_draft(self, draft: Draft) -> None:
        """Add the mask, the edited pixels, the threshold and the prediction's source."""
        draft.metadata["threshold"] = self.threshold
        draft.metadata["made_by"] = self._get_source()
        draft.metadata["style"] = self._prediction.style
        draft.members["mask"] = pack_bits(self.mask)
        draft.members["edited"] = pack_bits(self.edits != 0)

    def matches_draft(self, draft: Draft) -> bool:
        """Return whether `draft` holds the current mask."""
        return draft.members["mask"] == pack_bits(self.mask)

    def restore_draft(self, draft: Draft) -> None:
        """Restore the draft's mask, or only its edits if it is based on another prediction."""
        mask, edited = (
            unpack_bits(draft.members[name], self.mask.shape) for name in ("mask", "edited")
        )
        threshold, source = draft.metadata["threshold"], draft.metadata["made_by"]
        style = draft.metadata.get("style") or self._prediction.style
        is_same_prediction = (source, style) == (self._get_source(), self._prediction.style)
        if source and not self._has_label and not is_same_prediction:
            # Otherwise retraining would count the other model's pixels as corrections.
            threshold = self._prediction.threshold
            mask = np.where(edited, mask, self._prediction.probability >= threshold)
        self._set_mask(mask, edited, threshold)

    def _get_source(self) -> str:
        """Return the model and version that unedited pixels come from, or "" for a label."""
        prediction = self._prediction
        return "" if self._has_label else f"{prediction.model} {prediction.model_version}"

    def _reset_state(self, prediction: Prediction, label: Array | None) -> None:
        self._prediction = prediction
        self._has_label = label is not None
        self._threshold_offset = 0
        predicted_mask = prediction.probability >= prediction.threshold
        self.mask = predicted_mask if label is None else label.copy()
        self.edits = self.mask.view(np.int8) - predicted_mask.view(np.int8)

    def _set_mask(self, mask: Array, edited: Array, threshold: int) -> None:
        """Make the mask equal `mask`, whatever the probability is."""
        self._history.record_change(self, _FULL_BOX)
        self._threshold_offset = threshold - self._prediction.threshold
        edited = edited | (mask != (self._prediction.probability >= self.threshold))
        self.edits = (2 * mask.view(np.int8) - 1) * edited
        self._update_mask()

    def _update_mask(self, box: Box = _FULL_BOX) -> None:
        edits = self.edits[box]
        predicted_mask = self._prediction.probability[box] >= self.threshold
        self.mask[box] = (predicted_mask | (edits > 0)) & (edits >= 0)
