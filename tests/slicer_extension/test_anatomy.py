"""The anatomy tools, driven by key and mouse events, against a real server.

No assertion depends on which classes or landmarks the model predicts.
"""

import numpy as np
import pytest

from helpers import find_longest_branch

SHORT_TIMEOUT_SECONDS = 0.2
ARTERY, VEIN, CROSSING, UNCLASSIFIED = 1, 2, 3, 4


def wait_for_anatomy(desktop):
    desktop.wait_until(lambda: desktop.logic.session.anatomy.is_current)
    desktop.wait_until_idle()


def enable_anatomy(desktop):
    desktop.press_key("Y")
    wait_for_anatomy(desktop)


def export_classes(desktop):
    """Return the displayed segments as an H×W map of the constants above."""
    names = "artery", "vein", "crossing", "unclassified"
    return sum(value * desktop.export_class(name) for value, name in enumerate(names, 1))


def get_landmarks(desktop):
    return desktop.logic.session.anatomy.state.landmarks


def click_points(desktop, key, *points, has_control_key=False):
    desktop.press_key(key)
    for point in points:
        desktop.click_point(point, has_control_key)
    wait_for_anatomy(desktop)


def select_class(desktop, title):
    desktop.select_item(desktop.widgets.class_box, title)


def place_disc(desktop, center, radius):
    desktop.press_key("6")
    desktop.press_key("0")
    wait_for_anatomy(desktop)
    assert get_landmarks(desktop).disc is None, desktop.status_text
    click_points(desktop, "6", center, (center[0], center[1] - radius))
    assert get_landmarks(desktop).disc, desktop.status_text


def get_colors(desktop, frame, point, radius=0):
    """Return the colours of the view within `radius` of a point of the photograph, as N×3."""
    x, y = desktop.slice_view.to_view_position(point)
    return frame[::-1][y - radius : y + radius + 1, x - radius : x + radius + 1].reshape(-1, 3)


def test_anatomy_is_absent_until_switched_on_and_switch_is_remembered(
    desktop, create_desktop, server, view
):
    widgets, plain_frame = desktop.widgets, view.capture_frame()
    desktop.press_key("5")
    desktop.press_key("Q")
    assert widgets.buttons["trace"].checked and not widgets.anatomy_bar.visible
    assert widgets.model_box.findText("artery_vein") == -1
    assert desktop.logic.session.anatomy.report is None

    enable_anatomy(desktop)
    assert np.array_equal(export_classes(desktop) > 0, desktop.export_mask())
    assert widgets.buttons["red_free"].checked and not desktop.logic.session.has_unsent_work
    desktop.press_key("5")
    desktop.press_key("Y")
    assert widgets.buttons["trace"].checked
    assert np.array_equal(view.capture_frame(), plain_frame)
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    history = server.request("GET", "/datastore/label/history", image=server.image_ids[0]).json()
    assert [version["tag"] for version in history] == ["final"]

    enable_anatomy(desktop)
    desktop.close()
    desktop = create_desktop()
    desktop.connect_server(server.url)
    assert desktop.widgets.buttons["anatomy"].checked
    desktop.select_item(desktop.widgets.retrained_model_box, "artery_vein")
    desktop.press_key("Ctrl+Shift+R")
    desktop.wait_until_idle()
    assert "anatomy" in desktop.widgets.retraining_label.text

    desktop.press_key("N")
    desktop.wait_until_idle()
    first_id = desktop.image_id
    desktop.press_key("N")
    assert desktop.image_id != first_id and desktop.logic.session.anatomy.is_current


def test_class_and_landmark_tools_update_view_and_share_history(desktop, view):
    enable_anatomy(desktop)
    initial_frame, vessel_mask = view.capture_frame(), desktop.export_mask()
    start, middle, end = find_longest_branch(vessel_mask)

    def click_class(title, expected, has_control_key=False):
        select_class(desktop, title)
        click_points(desktop, "5", middle, has_control_key=has_control_key)
        classes = export_classes(desktop)
        assert classes[middle[::-1]] == expected, desktop.status_text
        assert np.array_equal(classes > 0, vessel_mask)
        return get_colors(desktop, view.capture_frame(), middle)[0]

    # A zone's ring may cover the pixel whose colour is checked.
    desktop.press_key("6")
    desktop.press_key("0")
    assert click_class("vein", VEIN).argmax() == 2
    assert click_class("swap", ARTERY)[1:].max() < 60
    assert click_class("unclassified", UNCLASSIFIED, has_control_key=True).min() > 210

    place_disc(desktop, (250, 200), 20)
    click_points(desktop, "6", (300, 250))
    click_points(desktop, "6", (330, 250), has_control_key=True)
    click_points(desktop, "6", (300, 250), has_control_key=True)
    assert "at least 8 px" in desktop.status_text
    click_points(desktop, "7", (100, 400))
    frame, cyan, yellow = view.capture_frame(), (0, 255, 255), (255, 255, 0)
    for offset, color in {30: cyan, 60: yellow, 90: yellow, 150: yellow}.items():
        colors = get_colors(desktop, frame, (300 + offset, 250), radius=5)
        assert (colors == color).all(1).any(), offset
    assert tuple(get_colors(desktop, frame, (100, 400))[0]) == cyan

    # The unclassified branch is now in zone B.
    place_disc(desktop, start, np.hypot(*np.subtract(middle, start)) / 2.5)
    desktop.press_key("D")
    assert "uncertain class" in desktop.status_text
    x, y = np.rint(desktop.slice_view.to_image_point((400, 320))).astype(int)
    assert (export_classes(desktop)[y - 1 : y + 2, x - 1 : x + 2] == UNCLASSIFIED).any()
    desktop.press_key("W")

    desktop.draw_stroke("4", middle, end)
    wait_for_anatomy(desktop)
    final_frame = view.capture_frame()
    for key, name, expected in (("Ctrl+Z", "undo", initial_frame), ("Ctrl+Y", "redo", final_frame)):
        while desktop.widgets.buttons[name].enabled:
            desktop.press_key(key)
        wait_for_anatomy(desktop)
        assert np.array_equal(view.capture_frame(), expected)


def test_control_click_changes_more_than_segment(desktop):
    enable_anatomy(desktop)
    mask = desktop.export_mask()
    # A trunk with two branches, apart from all other vessels.
    tree = np.zeros_like(mask)
    tree[248:253, 150:300] = True
    for offset in range(70):
        for row in (250 - offset, 250 + offset):
            tree[row - 2 : row + 3, 298 + offset : 302 + offset] = True
    desktop.logic.session.apply_stroke(tree)
    place_disc(desktop, (140, 250), 15)
    for title, has_control_key, expected in (
        ("artery", True, [ARTERY] * 3),
        ("swap", False, [VEIN, ARTERY, ARTERY]),
        ("vein", True, [VEIN] * 3),
    ):
        select_class(desktop, title)
        click_points(desktop, "5", (200, 250), has_control_key=has_control_key)
        assert export_classes(desktop)[[250, 200, 300], [200, 350, 350]].tolist() == expected


def test_anatomy_survives_vessel_edits_draft_and_submission(
    desktop, create_desktop, server, suspend_server
):
    enable_anatomy(desktop)
    image_id, middle = desktop.image_id, find_longest_branch(desktop.export_mask())[1]
    select_class(desktop, "swap")
    click_points(desktop, "5", middle)
    place_disc(desktop, (300, 250), 30)
    click_points(desktop, "7", (100, 400))
    before, landmarks = export_classes(desktop), get_landmarks(desktop)

    desktop.draw_stroke("3", middle, middle)
    wait_for_anatomy(desktop)
    expected = export_classes(desktop)
    assert np.array_equal(expected[before > 0], before[before > 0])
    assert set(expected[(before == 0) & desktop.export_mask()]) == {before[middle[::-1]]}

    desktop.press_key("5")
    with suspend_server(SHORT_TIMEOUT_SECONDS):
        desktop.click_point(middle)
        desktop.wait_until_idle()
    desktop.press_key("3")
    buttons = [desktop.widgets.buttons[name] for name in ("retry", "trace", "fovea", "submit")]
    for widget in (desktop.widgets.status_label, desktop.brush_options, *buttons):
        assert desktop.is_fully_visible(widget)

    desktop.press_key("Y")
    desktop.close()
    desktop = create_desktop()
    desktop.answers = [True]
    desktop.connect_server(server.url)
    wait_for_anatomy(desktop)
    assert desktop.widgets.buttons["anatomy"].checked
    assert np.array_equal(export_classes(desktop), expected)
    assert get_landmarks(desktop) == landmarks

    desktop.wait_until(lambda: desktop.widgets.submission_bar.enabled)
    desktop.logic.session.anatomy.set_fovea((9999, 0))
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert "vessels are saved, but not its anatomy" in desktop.status_text
    assert desktop.logic.drafts.list_image_ids() == [desktop.image_id] == [image_id]
    desktop.press_key("Ctrl+Z")

    # Submitted before the classes of the added pixels have been requested.
    desktop.press_key(".")
    mask = desktop.export_mask()
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert f"is saved with its anatomy. {desktop.image_id}:" in desktop.status_text
    assert desktop.logic.drafts.list_image_ids() == []
    desktop.open_image(image_id)
    wait_for_anatomy(desktop)
    reopened, reopened_landmarks = export_classes(desktop), get_landmarks(desktop)
    assert np.array_equal(reopened > 0, mask)
    assert np.array_equal(reopened[expected > 0], expected[expected > 0])
    assert (reopened[mask & (expected == 0)] != UNCLASSIFIED).any()
    assert reopened_landmarks.fovea == pytest.approx(landmarks.fovea, abs=0.01)
    assert reopened_landmarks.disc.center == pytest.approx(landmarks.disc.center, abs=1)
    assert reopened_landmarks.disc.diameter == pytest.approx(landmarks.disc.diameter, abs=1.5)
    assert "Anatomy labelled by grader" in desktop.widgets.anatomy_label.text
