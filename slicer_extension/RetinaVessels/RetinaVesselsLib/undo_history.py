"""One undo history for all tools and all layers of an annotation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol


class Undoable(Protocol):
    """State that can be saved and restored by region. The implementation defines `region`."""

    def take_snapshot(self, region: Any) -> Any:
        """Return an immutable copy of the state in `region`."""

    def restore_snapshot(self, region: Any, snapshot: Any) -> None:
        """Reset `region` to a result of `take_snapshot`."""


class _Change(NamedTuple):
    target: Undoable
    region: Any
    snapshot: Any


class UndoHistory:
    """Undo and redo stacks. A step holds one or more changes, possibly to several layers."""

    def __init__(self) -> None:
        # Incremented by every change, undo and redo.
        self.revision = 0
        self._undo_steps: list[list[_Change]] = []
        self._redo_steps: list[list[_Change]] = []
        self._merge_key: str | None = None
        self._group_start: int | None = None

    @property
    def can_undo(self) -> bool:
        """Whether there is a step to undo."""
        return bool(self._undo_steps)

    @property
    def can_redo(self) -> bool:
        """Whether there is a step to redo."""
        return bool(self._redo_steps)

    def record_change(self, target: Undoable, region: Any, merge_key: str | None = None) -> None:
        """Save `region` of `target`. Call this before modifying it.

        Consecutive changes with the same `merge_key`, such as those of a dragged slider, are one
        step. They must have the same `target` and `region`.
        """
        self.revision += 1
        if merge_key is not None and merge_key == self._merge_key:
            return
        self._merge_key = merge_key
        self._redo_steps.clear()
        change = _Change(target, region, target.take_snapshot(region))
        if self._group_start is not None and len(self._undo_steps) > self._group_start:
            self._undo_steps[-1].append(change)
        else:
            self._undo_steps.append([change])

    @contextmanager
    def group_changes(self) -> Iterator[None]:
        """Make all changes recorded inside the block one step. Groups do not nest."""
        self._group_start, self._merge_key = len(self._undo_steps), None
        try:
            yield
        finally:
            self._group_start = self._merge_key = None

    def undo_step(self) -> None:
        """Revert the latest step, if any."""
        self._apply_step(self._undo_steps, self._redo_steps)

    def redo_step(self) -> None:
        """Reapply the latest reverted step, if any."""
        self._apply_step(self._redo_steps, self._undo_steps)

    def clear_steps(self) -> None:
        """Discard both stacks."""
        self._undo_steps, self._redo_steps, self._merge_key = [], [], None
        self.revision += 1

    def _apply_step(self, source: list[list[_Change]], destination: list[list[_Change]]) -> None:
        if not source:
            return
        inverse_step = []
        for target, region, snapshot in reversed(source.pop()):
            inverse_step.append(_Change(target, region, target.take_snapshot(region)))
            target.restore_snapshot(region, snapshot)
        destination.append(inverse_step)
        self._merge_key = None
        self.revision += 1
