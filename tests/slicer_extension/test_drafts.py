"""Annotations and their stored drafts, without Slicer."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from RetinaVesselsLib import drafts as drafts_module
from RetinaVesselsLib.annotation import Annotation
from RetinaVesselsLib.drafts import Draft, DraftStore
from RetinaVesselsLib.mask_state import ADDED
from RetinaVesselsLib.schemas import OpenedImage, Patch, Prediction, Rectangle

from helpers import make_block_mask

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1/drafts"
SHAPE = 250, 300
PATCH = Patch(10, 20, np.ones((30, 40), bool))


class PointLayer:
    """A minimal second layer."""

    def __init__(self, history):
        self.history, self.point = history, [0, 0]

    def move_point(self, point):
        self.history.record_change(self, None)
        self.point = point

    def get_value(self):
        return np.array(self.point)

    def take_snapshot(self, region):
        return json.dumps(self.point)

    def restore_snapshot(self, region, snapshot):
        self.point = json.loads(snapshot)

    def write_draft(self, draft):
        draft.metadata["point"] = self.point

    def matches_draft(self, draft):
        return draft.metadata.get("point", self.point) == self.point

    def restore_draft(self, draft):
        self.move_point(draft.metadata.get("point", self.point))


def make_annotation(seed=1, style="medium"):
    probability = make_block_mask(seed, SHAPE) * np.uint8(255)
    prediction = Prediction(probability, 128, "lea_unet_fast", 0, style)
    return Annotation(OpenedImage("left", "hash", None, prediction))


def test_format_1_draft_restores_mask_edits_and_threshold():
    store, annotation = DraftStore(FORMAT_1_DIRECTORY, "grader"), make_annotation(seed=5)
    assert store.list_image_ids() == ["left"]
    annotation.restore_draft(store.load_draft("left", "fingerprint"))
    vessels, expected = annotation.vessels, make_block_mask(6, SHAPE)
    assert np.array_equal(vessels.mask, expected)
    assert np.array_equal(vessels.edits != 0, make_block_mask(5, SHAPE) != expected)
    assert vessels.threshold == 100


@pytest.mark.parametrize(("style", "expected_seed"), [("medium", 1), ("bold", 2)])
def test_restore_draft_transfers_only_edits_to_another_style(style, expected_seed):
    source, destination = make_annotation(), make_annotation(seed=2, style=style)
    source.vessels.apply_patch(PATCH, ADDED)
    destination.restore_draft(source.create_draft())
    expected = make_block_mask(expected_seed, SHAPE)
    expected[20:50, 10:50] = True
    assert np.array_equal(destination.vessels.mask, expected)


def test_layers_share_history_and_draft(tmp_path):
    source, destination = make_annotation(), make_annotation()
    source_point, destination_point = PointLayer(source.history), PointLayer(destination.history)
    source.add_layer("point", source_point)
    destination.add_layer("point", destination_point)
    source_point.move_point([3, 4])
    assert source.is_modified
    source.vessels.apply_patch(PATCH, ADDED)
    store = DraftStore(tmp_path, "grader")
    store.save_draft("left", "hash", source.create_draft())

    destination.restore_draft(store.load_draft("left", "hash"))
    assert destination_point.point == [3, 4]
    assert np.array_equal(destination.vessels.mask, source.vessels.mask)
    destination.history.undo_step()
    assert not destination.is_modified and not destination.history.can_undo
    source.history.undo_step()
    assert source_point.point == [3, 4] and source.is_modified


def test_draft_store_separates_users_and_images_and_skips_corrupt_files(tmp_path):
    store = DraftStore(tmp_path, "grader")
    store.save_draft("left", "hash", Draft(members={"mask": b"1"}))
    assert store.load_draft("left", "hash").members == {"mask": b"1"}
    assert store.load_draft("left", "other hash") is None
    assert DraftStore(tmp_path, "lead").list_image_ids() == []
    (path,) = tmp_path.rglob("*.zip")
    path.write_bytes(path.read_bytes()[:40])
    assert (store.load_draft("left", "hash"), store.list_image_ids()) == (None, [])


def test_save_draft_uses_full_fsync_on_macos_before_and_after_rename(tmp_path, monkeypatch):
    calls = []

    def record_call(_, command):
        calls.append((command, [path.suffix for path in tmp_path.glob("*/*")]))

    monkeypatch.setattr(drafts_module, "fcntl", SimpleNamespace(fcntl=record_call, F_FULLFSYNC=51))
    monkeypatch.setattr(sys, "platform", "darwin")
    DraftStore(tmp_path, "grader").save_draft("left", "hash", Draft())
    assert calls == [(51, [".partial"]), (51, [".zip"])]


@pytest.mark.parametrize("changes", [{}, {"labelled_by": "other"}, {"is_second_grading": True}])
def test_region_draft_is_partial_unless_image_is_finished(changes):
    arguments = "left", "hash", None, Prediction(np.zeros(SHAPE, np.uint8), 128)
    annotation = Annotation(OpenedImage(*arguments, requested_regions=[Rectangle(5, 5, 20, 20)]))
    annotation.review.confirm_region(0)
    reopened = Annotation(OpenedImage(*arguments, **changes))
    reopened.restore_draft(annotation.create_draft())
    assert reopened.review.is_partial == (not changes)
