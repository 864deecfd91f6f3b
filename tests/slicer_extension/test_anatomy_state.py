"""The anatomy layer under any sequence of edits, without Slicer or a server."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from RetinaVesselsLib.anatomy_schemas import (
    AnatomyReport,
    ClassMap,
    ClassPatch,
    Disc,
    Landmarks,
    OpenedAnatomy,
)
from RetinaVesselsLib.annotation import Annotation
from RetinaVesselsLib.drafts import Draft
from RetinaVesselsLib.mask_state import ADDED, ERASED
from RetinaVesselsLib.schemas import OpenedImage, Patch, Prediction

SHAPE = 21, 30


def make_classes(mask, seed):
    artery, vein = np.random.default_rng(seed).random((2, *SHAPE)) < 0.5
    return ClassMap.from_masks(artery & mask, vein & mask, mask)


def make_annotation(is_loaded=True):
    probability = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    annotation = Annotation(OpenedImage("left", "hash", None, Prediction(probability, 128)))
    if is_loaded:
        classes = make_classes(annotation.vessels.mask, 0)
        annotation.anatomy.load_anatomy(OpenedAnatomy(classes, Landmarks(), AnatomyReport()))
    return annotation


def get_visible_state(annotation):
    anatomy = annotation.anatomy
    return (anatomy.classes.codes * annotation.vessels.mask).tolist(), anatomy.landmarks


def apply_edit(annotation, kind, seed):
    vessels, anatomy = annotation.vessels, annotation.anatomy
    pixels = np.random.default_rng([seed, 1]).random(SHAPE) < 0.2
    if kind in (ADDED, ERASED):
        vessels.apply_patch(Patch(0, 0, pixels), kind)
        mask = vessels.mask.copy()
        anatomy.set_derived_classes(make_classes(mask, seed), mask)
    elif kind == "class":
        anatomy.apply_patch(
            ClassPatch(Patch(0, 0, pixels & vessels.mask), make_classes(vessels.mask, seed))
        )
    else:
        anatomy.set_landmarks(Landmarks(Disc.from_circle((seed, 2.5), 9), (1, seed)))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([ADDED, ERASED, "class", "landmarks"]), st.integers(0, 99)),
        max_size=8,
    )
)
def test_anatomy_edits_round_trip_through_draft_and_undo(edits):
    annotation = make_annotation()
    initial_state = get_visible_state(annotation)
    for kind, seed in edits:
        apply_edit(annotation, kind, seed)
        assert annotation.anatomy.is_complete
    is_edited = any(kind in ("class", "landmarks") for kind, _ in edits)
    assert annotation.anatomy.is_edited == is_edited

    draft, restored = annotation.create_draft(), make_annotation(is_loaded=False)
    restored.restore_draft(Draft(json.loads(json.dumps(draft.metadata)), draft.members))
    if is_edited:
        assert get_visible_state(restored) == get_visible_state(annotation)
    else:
        assert restored.anatomy.classes is None

    while annotation.history.can_undo:
        annotation.history.undo_step()
    assert get_visible_state(annotation) == initial_state and not annotation.is_modified


def test_class_edit_discards_classes_of_erased_vessels():
    annotation = make_annotation()
    original_mask = annotation.vessels.mask.copy()
    apply_edit(annotation, ERASED, 1)
    apply_edit(annotation, "class", 2)
    annotation.vessels.apply_patch(Patch(0, 0, original_mask), ADDED)
    assert not annotation.anatomy.is_complete


def test_scale_to_passes_elliptical_outline_through_point():
    angles = np.linspace(0, math.tau, 90, endpoint=False)
    outline = tuple(zip(50 + 10 * np.cos(angles), 40 + 20 * np.sin(angles), strict=True))
    disc = Disc((50, 40), 28, outline).move_to((0, 0)).scale_to((0, -30))
    assert disc.diameter == pytest.approx(42, rel=0.01)
    assert np.max(disc.outline, 0) == pytest.approx((15, 30), rel=0.01)
