"""Everything that a grader edits on one photograph, as layers with one history and one draft."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from .anatomy_state import AnatomyState
from .drafts import Draft
from .mask_state import MaskState
from .review_state import ReviewState
from .schemas import Array, OpenedImage
from .undo_history import Undoable, UndoHistory

VESSEL_LAYER = "vessel"
ANATOMY_LAYER = "anatomy"
REVIEW_LAYER = "review"
# {layer name: a copy of its value}
AnnotationValues = dict[str, Array]


class Layer(Undoable, Protocol):
    """One editable part of an annotation, such as a mask, a class map or a set of points.

    A layer calls `UndoHistory.record_change` before each edit. In a draft it uses metadata keys
    and member names of its own; a layer other than the vessel mask must accept a draft that
    lacks them.
    """

    def get_value(self) -> Array:
        """Return an array that differs after an edit, and is equal again after its undo."""

    def write_draft(self, draft: Draft) -> None:
        """Add this layer's state to `draft`."""

    def matches_draft(self, draft: Draft) -> bool:
        """Return whether `restore_draft` would leave the value unchanged."""

    def restore_draft(self, draft: Draft) -> None:
        """Load this layer's state from `draft`, as an undoable change."""


class Annotation:
    """The layers of one image, and their values as last stored on the server."""

    def __init__(self, image: OpenedImage) -> None:
        self.history = UndoHistory()
        self.vessels = MaskState(image.prediction, self.history, image.label)
        self._layers: dict[str, Layer] = {}
        self._baseline: AnnotationValues = {}
        self.anatomy = AnatomyState(self.vessels, self.history)
        self.review = ReviewState(image, self.vessels, self.history)
        self.add_layer(VESSEL_LAYER, self.vessels)
        self.add_layer(ANATOMY_LAYER, self.anatomy)
        self.add_layer(REVIEW_LAYER, self.review)

    @property
    def is_modified(self) -> bool:
        """Whether any layer differs from its submitted value, or else from its initial one."""
        return any(
            not np.array_equal(layer.get_value(), self._baseline[name])
            for name, layer in self._layers.items()
        )

    def add_layer(self, name: str, layer: Layer) -> None:
        """Include `layer` in drafts and in `is_modified`."""
        self._layers[name] = layer
        self._baseline[name] = layer.get_value().copy()

    def copy_values(self) -> AnnotationValues:
        """Return a copy of each layer's value."""
        return {name: layer.get_value().copy() for name, layer in self._layers.items()}

    def mark_submitted(self, values: AnnotationValues) -> None:
        """Record that the server has stored `values`, a result of `copy_values`."""
        self._baseline.update(values)

    def replace_prediction(self, image: OpenedImage) -> None:
        """Switch to `image`, the same photograph under another model, and keep the edits."""
        self.vessels.replace_prediction(image.prediction, image.label)
        self.review.pin_confirmed_regions()
        self._baseline[VESSEL_LAYER] = image.initial_mask

    def create_draft(self) -> Draft:
        """Return the state of all layers."""
        draft = Draft()
        for layer in self._layers.values():
            layer.write_draft(draft)
        return draft

    def matches_draft(self, draft: Draft) -> bool:
        """Return whether `draft` holds nothing new for any layer."""
        return all(layer.matches_draft(draft) for layer in self._layers.values())

    def restore_draft(self, draft: Draft) -> None:
        """Load all layers from `draft`, as one undo step."""
        with self.history.group_changes():
            for layer in self._layers.values():
                layer.restore_draft(draft)
