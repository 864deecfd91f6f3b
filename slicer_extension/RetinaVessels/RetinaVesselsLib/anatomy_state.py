"""The anatomy layer of an annotation: vessel classes, the disc and the fovea."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .anatomy_schemas import ClassMap, ClassPatch, Landmarks, OpenedAnatomy
from .drafts import Draft
from .mask_state import MaskState
from .schemas import Array
from .undo_history import UndoHistory

DRAFT_CLASSES_MEMBER = "classes"
DRAFT_LANDMARKS_KEY = "landmarks"


class _Snapshot(NamedTuple):
    edit_id: int
    # `ClassMap.compressed_bytes`, or None before the anatomy is loaded.
    classes: bytes | None
    landmarks: Landmarks


class AnatomyState:
    """The classes are stored apart from the vessel mask, and apply wherever that is set.

    An erased vessel therefore has its class again after an undo. The classes of vessels added
    since the latest anatomy edit are derived by the server, and are neither edits nor undo steps.

    Attributes:
        base_classes: the classes as loaded or last edited. None until the anatomy is loaded.
        classes: `base_classes` with the derived classes.
    """

    def __init__(self, vessels: MaskState, history: UndoHistory) -> None:
        self._vessels = vessels
        self._history = history
        self.base_classes: ClassMap | None = None
        self.classes: ClassMap | None = None
        self.landmarks = Landmarks()
        # The vessel mask that `classes` was derived for.
        self._derived_mask: Array | None = None
        # The history's revision at the latest edit that is in effect, or 0 without one.
        self._edit_id = 0

    @property
    def is_edited(self) -> bool:
        """Whether any edit of the grader's is in effect."""
        return self._edit_id != 0

    @property
    def is_complete(self) -> bool:
        """Whether `classes` is loaded and up to date for the current vessel mask."""
        if self.base_classes is None:
            return False
        mask, derived_mask = self._vessels.mask, self._derived_mask
        is_derived = derived_mask is not None and np.array_equal(mask, derived_mask)
        return is_derived or self.base_classes.covers_mask(mask)

    def load_anatomy(self, anatomy: OpenedAnatomy) -> None:
        """Set the initial classes and landmarks."""
        self._set_classes(anatomy.classes)
        self.landmarks = anatomy.landmarks

    def set_derived_classes(self, classes: ClassMap, mask: Array) -> None:
        """Use `classes`, the server's extension of `base_classes` to `mask`, for added vessels."""
        assert self.base_classes
        self.classes, self._derived_mask = self.base_classes.fill_unassigned(classes), mask

    def apply_patch(self, patch: ClassPatch) -> None:
        """Change the classes of the pixels of `patch`, if it has any."""
        if not patch.changed.pixels.any():
            return
        assert self.classes
        # Erased vessels lose their classes, which could contradict the edit if they were redrawn.
        codes = self.classes.codes * self._vessels.mask
        np.copyto(codes[patch.changed.box], patch.classes.codes, where=patch.changed.pixels)
        self._record_edit()
        self._set_classes(ClassMap(codes))

    def set_landmarks(self, landmarks: Landmarks) -> None:
        """Replace the disc and the fovea."""
        if landmarks != self.landmarks:
            self._record_edit()
            self.landmarks = landmarks

    def get_value(self) -> Array:
        """Return the id of the latest edit: loading and deriving classes modify nothing."""
        return np.array(self._edit_id)

    def take_snapshot(self, region: None) -> _Snapshot:
        """Return the whole state."""
        content = self.classes.compressed_bytes if self.classes else None
        return _Snapshot(self._edit_id, content, self.landmarks)

    def restore_snapshot(self, region: None, snapshot: _Snapshot) -> None:
        """Reset the state to a result of `take_snapshot`."""
        self._edit_id, content, self.landmarks = snapshot
        shape = self._vessels.mask.shape
        self._set_classes(ClassMap.from_bytes(content, shape) if content else None)

    def write_draft(self, draft: Draft) -> None:
        """Add the classes and the landmarks, if they are edited."""
        if self.classes and self.is_edited:
            draft.members[DRAFT_CLASSES_MEMBER] = self.classes.compressed_bytes
            draft.metadata[DRAFT_LANDMARKS_KEY] = self.landmarks.to_json()

    def matches_draft(self, draft: Draft) -> bool:
        """Return whether `draft` has no anatomy. A draft has one only with unsent edits."""
        return DRAFT_CLASSES_MEMBER not in draft.members

    def restore_draft(self, draft: Draft) -> None:
        """Restore the draft's classes and landmarks, if it has any."""
        if content := draft.members.get(DRAFT_CLASSES_MEMBER):
            self._record_edit()
            self._set_classes(ClassMap.from_bytes(content, self._vessels.mask.shape))
            self.landmarks = Landmarks.from_json(draft.metadata[DRAFT_LANDMARKS_KEY])

    def _record_edit(self) -> None:
        self._history.record_change(self, None)
        self._edit_id = self._history.revision

    def _set_classes(self, classes: ClassMap | None) -> None:
        self.base_classes = self.classes = classes
        self._derived_mask = None
