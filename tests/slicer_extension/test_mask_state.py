import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from RetinaVesselsLib.mask_state import ADDED, ERASED, MAX_THRESHOLD, MIN_THRESHOLD, MaskState
from RetinaVesselsLib.schemas import Patch, Prediction
from RetinaVesselsLib.undo_history import UndoHistory

from helpers import make_block_mask

PROBABILITY = np.random.default_rng(0).integers(0, 256, (30, 36), np.uint8)
STEPS = st.tuples(
    st.sampled_from(["add", "erase", "stroke", "threshold"]),
    st.integers(MIN_THRESHOLD, MAX_THRESHOLD),
)


@given(st.lists(STEPS, max_size=8), st.booleans())
def test_mask_state_keeps_edits_across_thresholds_and_undoes_every_step(steps, has_label):
    history, label = UndoHistory(), make_block_mask(0, PROBABILITY.shape) if has_label else None
    state = MaskState(Prediction(PROBABILITY, 128), history, label)
    masks, edited, previous_kind = [state.mask.copy()], np.zeros(PROBABILITY.shape, bool), None
    for kind, value in steps:
        before, pixels = state.mask.copy(), make_block_mask(value, PROBABILITY.shape)
        if kind == "threshold":
            state.set_threshold(value)
            assert np.array_equal(state.mask[edited], before[edited])
            masks = masks[:-1] if previous_kind == "threshold" else masks
        elif kind == "stroke":
            state.apply_stroke(before ^ pixels)
            assert np.array_equal(state.mask, before ^ pixels)
        else:
            state.apply_patch(Patch(0, 0, pixels), ADDED if kind == "add" else ERASED)
            assert np.array_equal(state.mask, np.where(pixels, kind == "add", before))
        edited |= pixels & (kind != "threshold")
        masks, previous_kind = [*masks, state.mask.copy()], kind
    for move, expected_masks in (
        (history.undo_step, masks[-2::-1]),
        (history.redo_step, masks[1:]),
    ):
        for expected in expected_masks:
            move()
            assert np.array_equal(state.mask, expected)


def test_replace_prediction_keeps_threshold_offset_and_history():
    history = UndoHistory()
    state = MaskState(Prediction(PROBABILITY, 128), history)
    state.set_threshold(108)
    state.replace_prediction(Prediction(PROBABILITY[::-1], 100), None)
    assert np.array_equal(state.mask, PROBABILITY[::-1] >= 80)
    history.undo_step()
    assert np.array_equal(state.mask, PROBABILITY[::-1] >= 100)


def test_replace_prediction_keeps_edited_label():
    history, label = UndoHistory(), make_block_mask(0, PROBABILITY.shape)
    state = MaskState(Prediction(PROBABILITY, 128), history, label)
    state.apply_patch(Patch(2, 3, np.ones((9, 9), bool)), ADDED)
    expected = state.mask.copy()
    state.replace_prediction(Prediction(PROBABILITY[::-1], 100), label)
    assert np.array_equal(state.mask, expected)
    history.undo_step()
    assert np.array_equal(state.mask, label)
