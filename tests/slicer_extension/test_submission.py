"""Submitting labels, against a real server."""

import numpy as np

from helpers import find_longest_branch, make_fundus, save_image

SHORT_TIMEOUT_SECONDS = 0.2


def test_submitted_masks_round_trip(desktop, server, download_label):
    masks = {}
    # Enter is the keypad's key.
    for image_id, key in zip(server.image_ids, ("Ctrl+Return", "Ctrl+Enter"), strict=False):
        assert desktop.image_id == image_id
        desktop.draw_stroke("3", (2, 3), (40, 30))
        masks[image_id] = desktop.export_mask()
        desktop.press_key(key)
        desktop.wait_until_idle()
    assert "<i>é is saved" in desktop.status_text
    assert not desktop.widgets.suspect_bar.visible
    desktop.press_key("Ctrl+U")
    desktop.wait_until_idle()
    assert "No other image is waiting" in desktop.status_text
    assert desktop.widgets.progress_label.text == "3 of 3 done"
    for image_id, expected in masks.items():
        assert np.array_equal(download_label(image_id), expected)
        desktop.open_image(image_id)
        assert np.array_equal(desktop.export_mask(), expected)
        assert "labelled by grader" in desktop.status_text
        (version,) = server.request("GET", "/datastore/label/history", image=image_id).json()
        assert version["started_from"] == "lea_unet_fast"
    assert server.list_images()[server.image_ids[2]]["image"]["info"]["ungradable"] == "grader"
    assert desktop.questions == desktop.logic.drafts.list_image_ids() == []


def test_suspect_label_warning_persists_until_corrected(desktop, server, download_label):
    widgets, image_id, original = desktop.widgets, desktop.image_id, desktop.export_mask()

    def submit_mask(mask):
        desktop.logic.session.apply_stroke(mask)
        desktop.wait_until(lambda: widgets.submission_bar.enabled)
        desktop.press_key("Ctrl+Return")
        desktop.wait_until_idle()

    submit_mask(original[:, ::-1])
    assert np.array_equal(download_label(image_id), original[:, ::-1])
    assert desktop.image_id == server.image_ids[1]
    submit_mask(desktop.export_mask())
    desktop.press_key("D")
    assert f"{image_id} is saved, but suspect" in widgets.suspect_label.text
    for widget in (widgets.suspect_label, widgets.buttons["submit"], widgets.buttons["trace"]):
        assert desktop.is_fully_visible(widget)

    desktop.press_key("P")
    desktop.wait_until_idle()
    assert desktop.image_id == image_id and widgets.suspect_bar.visible
    submit_mask(original)
    assert not widgets.suspect_bar.visible


def test_timed_out_submission_blocks_navigation_and_can_be_retried(
    desktop, server, suspend_server, download_label
):
    desktop.draw_stroke()
    expected = desktop.export_mask()
    with suspend_server(SHORT_TIMEOUT_SECONDS):
        desktop.press_key("Ctrl+Return")
        assert desktop.status_text == "Submitting…"
        desktop.widgets.buttons["next_image"].click()
        assert "Still submitting" in desktop.status_text
        desktop.wait_until_idle()
    assert "was not submitted" in desktop.status_text
    desktop.press_key("Ctrl+Z")
    desktop.answers = [False]
    desktop.press_key("N")
    assert (desktop.image_id, len(desktop.questions)) == (server.image_ids[0], 1)
    desktop.press_key("Ctrl+Y")
    desktop.press_key("F5")
    desktop.wait_until_idle()
    assert np.array_equal(download_label(server.image_ids[0]), expected)
    assert desktop.image_id == server.image_ids[1]


def test_submission_waits_for_click_and_stays_for_later_stroke(
    desktop, server, suspend_server, download_label
):
    middle = find_longest_branch(desktop.export_mask())[1]
    desktop.press_key("2")
    desktop.click_point(middle)
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert not download_label(server.image_ids[0])[middle[::-1]]

    with suspend_server():
        desktop.press_key("Ctrl+Return")
        desktop.press_key("3")
        desktop.click_point((300, 250))
    desktop.wait_until_idle()
    assert desktop.image_id == server.image_ids[1]
    assert "edited it since" in desktop.status_text


def test_rejected_submission_keeps_edits(desktop, server):
    desktop.draw_stroke()
    expected = desktop.export_mask()
    save_image(server.study / f"{server.image_ids[0]}.png", make_fundus(7))
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert "was not submitted" in desktop.status_text and "replaced" in desktop.status_text
    assert np.array_equal(desktop.export_mask(), expected)


def test_double_click_submits_one_image(desktop, server):
    desktop.panel.editor.submit_delay_ms = 600_000
    for _ in range(2):
        desktop.click_button("submit")
        desktop.wait_until_idle()
    assert [bool(entry["labels"]) for entry in server.list_images().values()] == [
        True,
        False,
        False,
    ]


def test_failed_click_cancels_submission_and_can_be_retried(desktop, server, suspend_server):
    middle = find_longest_branch(desktop.export_mask())[1]
    desktop.press_key("2")
    with suspend_server():
        desktop.click_point((5, 5))
        desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert desktop.status_text.endswith("Nothing was submitted.")

    with suspend_server(SHORT_TIMEOUT_SECONDS):
        desktop.click_point(middle)
        desktop.wait_until_idle()
    desktop.answers = [False]
    desktop.press_key("Ctrl+Return")
    desktop.press_key("F5")
    desktop.wait_until_idle()
    assert desktop.image_id == server.image_ids[0]
    assert not desktop.export_mask()[middle[::-1]]
