"""The trace, remove and uncertain-region tools."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import HEIGHT, WIDTH, compute_f1, find_longest_branch, make_fundus
from retina_vessels.editing import (
    EditingContext,
    find_uncertain_regions,
    remove_branch,
    trace_vessel_path,
)
from retina_vessels.editing.tracing import MAX_WAYPOINT_COUNT, find_centerline
from retina_vessels.errors import EditError

POINTS = st.tuples(st.floats(-5, WIDTH + 5), st.floats(-5, HEIGHT + 5))
# Within the sample photograph's field of view.
INNER_POINTS = st.tuples(st.floats(120, WIDTH - 120), st.floats(90, HEIGHT - 90))


@pytest.fixture(scope="module")
def context(segmenter):
    return EditingContext.from_segmentation(segmenter(make_fundus()))


def expand_patch(patch, shape=(HEIGHT, WIDTH)):
    mask = np.zeros(shape, bool)
    mask[patch.box] = patch.pixels
    return mask


def count_components(mask):
    return cv2.connectedComponents(mask.view(np.uint8))[0] - 1


def make_drawn_context(segmenter, coverage, *, is_detected=False):
    """Darken a vessel-free fundus by `coverage`, which also sets the photograph's size."""
    image = cv2.resize(cv2.blur(make_fundus(), (25, 25)), coverage.shape[::-1])
    noise = np.random.default_rng(0).normal(0, 1, image.shape)
    image = np.clip(image * (1 - 0.15 * coverage[..., None]) + noise, 0, 255).astype(np.uint8)
    context = EditingContext.from_segmentation(segmenter(image, force=True))
    return replace(context, probability=context.probability * is_detected)


@pytest.mark.parametrize(("zoom", "width"), [(1, 2.5), (1, 6), (3, 2.5)])
def test_trace_follows_winding_vessel_at_its_width(segmenter, zoom, width):
    y, x = np.indices((HEIGHT * zoom, WIDTH * zoom)) / zoom
    distance = np.abs(y - 250 - 18 * np.sin(x / 22)) / np.hypot(1, 18 / 22 * np.cos(x / 22))
    coverage = np.clip(width / 2 + 0.5 - distance, 0, 1) * (np.abs(x - 300) < 110)
    context = make_drawn_context(segmenter, coverage, is_detected=True)
    start, end = (zoom * np.array([x, 251 + 18 * np.sin(x / 22)]) for x in (210, 390))
    for each in (context, replace(context, probability=0 * context.probability)):
        traced = expand_patch(trace_vessel_path(each, start, end), coverage.shape)
        assert compute_f1(traced, (coverage > 0.5) & (np.abs(x - 300) < 91)) > 0.8
        assert count_components(traced) == 1


def test_trace_snaps_clicks_and_keeps_its_width_across_lesion(segmenter):
    coverage = np.zeros((HEIGHT, WIDTH), np.float32)
    cv2.circle(coverage, (300, 250), 14, 2, -1)
    coverage[249:252, 200:400] = np.maximum(coverage[249:252, 200:400], 1)
    context = make_drawn_context(segmenter, coverage)
    traced = expand_patch(trace_vessel_path(context, (240, 253), (360, 247)))
    assert traced[:, 245:355].any(0).all()
    assert traced.sum(0).max() <= 5
    for end in (traced[:, :270], traced[:, 330:]):
        assert end[249:252].sum() > 0.9 * end.sum()


def test_waypoint_steers_trace_onto_faint_vessel_beside_detected_one(context):
    probability = np.zeros(context.probability.shape, np.float32)
    cv2.line(probability, (300, 380), (400, 380), 0.03, 1)
    cv2.polylines(probability, [np.array([(290, 385), (350, 402), (410, 385)])], False, 1, 3)
    context = replace(context, probability=probability, darkness=0 * context.darkness)
    start, waypoint, end = context.to_native([(300, 382), (350, 383), (400, 377)])
    assert find_centerline(context, start, end)[0][:, 1].max() > 395
    points, _ = find_centerline(context, start, end, [waypoint])
    assert np.abs(points[10:-10, 1] - 380).max() < 1


@pytest.mark.parametrize("bend_px", [0, 25])
def test_trace_across_invisible_gap_has_width_of_its_vessel(context, bend_px):
    probability = np.zeros(context.probability.shape, np.float32)
    cv2.line(probability, (250, 380 + bend_px), (299, 380), 1, 2)
    probability[379:382, 350:400] = 1
    context = replace(context, probability=probability, darkness=0 * context.darkness)
    for ends, expected_radius in (([(302, 380), (348, 380)], 1.3), ([(402, 380), (450, 380)], 0.6)):
        _, radii = find_centerline(context, *context.to_native(ends))
        assert np.median(radii) == pytest.approx(expected_radius, abs=0.25)


def test_trace_passes_through_waypoints(segmenter):
    chord, detour = np.zeros((2, HEIGHT, WIDTH), np.uint8)
    cv2.line(chord, (220, 250), (380, 250), 1, 2)
    cv2.ellipse(detour, (300, 250), (80, 70), 0, 0, 180, 1, 2)
    context = make_drawn_context(segmenter, (chord | detour).astype(np.float32))
    for waypoints, expected in (([], chord), ([(302, 323)], detour)):
        traced = expand_patch(trace_vessel_path(context, (220, 250), (380, 250), waypoints))
        assert compute_f1(traced, expected > 0) > 0.7
    with pytest.raises(EditError, match=f"at most {MAX_WAYPOINT_COUNT} waypoints"):
        trace_vessel_path(context, (220, 250), (380, 250), [(300, 250)] * (MAX_WAYPOINT_COUNT + 1))


@given(st.lists(INNER_POINTS, min_size=1, max_size=4))
def test_trace_connects_any_clicks_in_fov(context, clicks):
    traced = expand_patch(trace_vessel_path(context, clicks[0], clicks[-1], clicks[1:-1]))
    assert count_components(traced) == 1
    for click in clicks:
        assert np.hypot(*(np.argwhere(traced)[:, ::-1] - click).T).min() < 8


@given(POINTS, POINTS)
def test_tools_return_patch_or_raise_edit_error(context, clean_mask, start, end):
    for apply_tool in (
        lambda: trace_vessel_path(context, start, end),
        lambda: remove_branch(clean_mask, start, context.zoom),
    ):
        try:
            assert expand_patch(apply_tool()).any()
        except EditError as error:
            assert "outside" in str(error) or "no vessel" in str(error)


@pytest.mark.parametrize("zoom", [1, 4])
def test_remove_clears_branch_up_to_junction_or_whole_small_component(zoom):
    def draw_lines(*lines):
        mask = np.zeros((301 * zoom, 403 * zoom), np.uint8)
        for start, end, width in lines:
            cv2.line(mask, np.multiply(start, zoom), np.multiply(end, zoom), 1, width * zoom)
        return mask > 0

    trunk = draw_lines(((10, 150), (390, 150), 9), ((100, 150), (60, 280), 3))
    branch = draw_lines(((200, 150), (260, 40), 3), ((230, 95), (233, 97), 3))
    fragment = draw_lines(((300, 250), (325, 250), 2), ((312, 250), (312, 265), 2))
    mask = trunk | branch | fragment
    for click, target, expected_count in (
        ((252, 60), branch & ~trunk, 2),
        ((302, 252), fragment, 1),
    ):
        patch = remove_branch(mask, np.multiply(click, zoom), 1 / zoom)
        remainder = mask & ~expand_patch(patch, mask.shape)
        assert remainder[target].mean() < 0.04
        assert remainder[mask & ~target].mean() > 0.998
        assert count_components(remainder) == expected_count
    with pytest.raises(EditError, match="no vessel"):
        remove_branch(mask, (20, 20), 1 / zoom)


def test_remove_follows_branch_beyond_first_window():
    mask = np.zeros((900, 900), bool)
    mask[20:880, 20:29] = mask[450:453, 20:880] = True
    remainder = mask & ~expand_patch(remove_branch(mask, (860, 451), 1), mask.shape)
    assert remainder[20:880, 20:29].all()
    assert not remainder[:, 33:].any()


def test_trace_restores_removed_vessel(context, clean_mask):
    start, middle, end = find_longest_branch(clean_mask)
    removed = expand_patch(remove_branch(clean_mask, middle, context.zoom)) & clean_mask
    assert compute_f1(expand_patch(trace_vessel_path(context, start, end)), removed) > 0.8


def test_uncertain_regions_cover_faint_vessels_and_gaps(context):
    probability = np.zeros_like(context.probability)
    probability[300:305, 100:600] = 1
    assert find_uncertain_regions(replace(context, probability=probability)) == []

    probability[300:305, 400:406] = 0
    probability[450:453, 200:260] = context.threshold * 0.8
    first, second = find_uncertain_regions(replace(context, probability=probability))[:2]
    assert (first.reason, second.reason) == ("uncertain vessels", "likely gaps")
    for region, position in ((first, (230, 451)), (second, (403, 302))):
        assert np.abs(context.to_native(position) - (region.x, region.y)).max() < region.side / 2
