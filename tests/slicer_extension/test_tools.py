"""The editing tools, driven by key and mouse events, against a real server."""

import numpy as np
import pytest
from RetinaVesselsLib.editing_session import insert_waypoint

from helpers import compute_f1, find_longest_branch, make_fundus


@pytest.fixture
def server(single_image_server):
    return single_image_server


def test_all_tools_share_one_history(desktop, view):
    masks = [desktop.export_mask()]
    start, middle, end = find_longest_branch(masks[0])
    desktop.press_key("2")
    desktop.click_point(middle)
    desktop.wait_until_idle()
    masks.append(desktop.export_mask())
    assert not masks[1][middle[::-1]]
    removed = masks[0] & ~masks[1]

    desktop.press_key("1")
    unmarked_frame = view.capture_frame()
    desktop.click_point(start)
    assert not np.array_equal(view.capture_frame(), unmarked_frame)
    desktop.click_point(end)
    desktop.wait_until_idle()
    masks.append(desktop.export_mask())
    assert compute_f1(masks[2] & ~masks[1], removed) > 0.8

    desktop.draw_stroke("3")
    masks.append(desktop.export_mask())
    desktop.draw_stroke("4", start, end)
    masks.append(desktop.export_mask())
    painted, erased = masks[3] & ~masks[2], masks[3] & ~masks[4]
    assert painted.any() and erased.any()

    for key in "....":
        desktop.press_key(key)
    masks.append(desktop.export_mask())
    assert masks[5].sum() > masks[4].sum()
    assert masks[5][painted & ~erased].all() and not masks[5][erased].any()

    for key, expected_masks in (("Ctrl+Z", masks[-2::-1]), ("Ctrl+Y", masks[1:])):
        for expected in expected_masks:
            desktop.press_key(key)
            assert np.array_equal(desktop.export_mask(), expected)


def test_control_click_steers_trace_before_or_after_its_end(desktop):
    original, vessels = desktop.export_mask(), desktop.logic.session.annotation.vessels
    start, middle, end = find_longest_branch(original)
    candidates = np.argwhere(original)[:, ::-1]
    far_from_branch = np.min([np.hypot(*(candidates - p).T) for p in (start, middle, end)], axis=0)
    waypoint = tuple(candidates[np.abs(far_from_branch - 70).argmin()].tolist())
    waypoint_area = np.s_[waypoint[1] - 8 : waypoint[1] + 9, waypoint[0] - 8 : waypoint[0] + 9]

    desktop.click_point(waypoint, has_control_key=True)
    assert "No trace to steer" in desktop.status_text
    desktop.click_point(start)
    desktop.click_point(end)
    desktop.wait_until_idle()
    assert not vessels.edits[waypoint_area].any()
    desktop.click_point(waypoint, has_control_key=True)
    desktop.wait_until_idle()
    assert vessels.edits[waypoint_area].any(), desktop.status_text
    steered_edits = vessels.edits.copy()
    desktop.press_key("Ctrl+Z")
    assert not vessels.edits.any()

    for point in (start, waypoint, end):
        desktop.click_point(point, has_control_key=point is waypoint)
    desktop.wait_until_idle()
    assert np.array_equal(vessels.edits, steered_edits)


@pytest.mark.parametrize(("waypoint", "expected_index"), [((4, 2), 1), ((12, 6), 2)])
def test_insert_waypoint_minimises_path_length(waypoint, expected_index):
    assert insert_waypoint([(0, 0), (10, 0), (10, 10)], waypoint).index(waypoint) == expected_index


def test_model_switch_keeps_edits(desktop):
    original = desktop.export_mask()
    desktop.draw_stroke()
    painted = desktop.export_mask() & ~original
    desktop.select_item(desktop.widgets.model_box, "dau2net")
    desktop.wait_until_idle()
    assert "Segmented by dau2net" in desktop.status_text
    assert desktop.export_mask()[painted].all()
    assert 0.8 < compute_f1(desktop.export_mask() & ~painted, original) < 1


def test_closed_scene_is_rebuilt_with_edits(desktop):
    import slicer

    desktop.draw_stroke()
    expected = desktop.export_mask()
    slicer.mrmlScene.Clear(0)
    desktop.press_key("W")
    assert np.array_equal(desktop.export_mask(), expected)


def test_double_click_removes_one_branch(desktop, view):
    point = find_longest_branch(desktop.export_mask())[1]
    desktop.press_key("2")
    desktop.click_point(point)
    view.send_event("LeftButtonDoubleClick", desktop.slice_view.to_view_position(point))
    desktop.wait_until_idle()
    assert desktop.status_text == "Branch removed."


def test_tool_reply_keeps_unread_stroke(desktop):
    desktop.press_key("2")
    desktop.click_point(find_longest_branch(desktop.export_mask())[1])
    desktop.click_button("paint")
    desktop.panel.editor.stroke_timer.setInterval(600_000)
    desktop.click_point((300, 250))
    expected = desktop.export_mask()[246:254, 296:304]
    desktop.wait_until_idle()
    assert np.array_equal(desktop.export_mask()[246:254, 296:304], expected)


def test_second_segment_does_not_overwrite_mask(desktop):
    before = desktop.export_mask()
    start, _, end = find_longest_branch(before)
    desktop.scene.segmentation_node.GetSegmentation().AddEmptySegment("other")
    desktop.draw_stroke("3", start, end)
    assert desktop.export_mask()[before].all()
    assert desktop.scene.segmentation_node.GetSegmentation().GetNumberOfSegments() == 1


def test_measurements_follow_mask(desktop):
    label = desktop.widgets.measurements_label
    desktop.wait_until(lambda: label.text)
    density_percent = 100 * desktop.export_mask().sum() / (make_fundus()[..., 0] > 30).sum()
    assert float(label.text.split()[1].rstrip("%,")) == pytest.approx(density_percent, abs=0.2)
    before = label.text
    desktop.draw_stroke(start=(200, 250), end=(400, 262))
    assert not label.enabled
    desktop.wait_until(lambda: label.enabled)
    assert label.text != before


def test_self_test_passes(create_desktop):
    desktop = create_desktop()
    from RetinaVesselsLib import self_test

    self_test.check_network(desktop.panel)
    self_test.check_editing(desktop.panel, desktop.drag_mouse)
    assert desktop.logic.session is None and not list(desktop.drafts_directory.rglob("*.zip"))
