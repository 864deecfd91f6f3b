"""Opening and leaving images, against a real server."""

import numpy as np

from helpers import find_longest_branch, make_fundus, save_image


def test_next_image_is_prefetched(desktop, server, suspend_server):
    with suspend_server():
        desktop.press_key("N")
        assert desktop.image_id == server.image_ids[1]


def test_empty_queue_reports_images_held_by_others(create_desktop, server):
    for image_id in server.image_ids:
        assert server.request("POST", "/editing/open", image=image_id, client_id="other").ok
    desktop = create_desktop()
    desktop.connect_server(server.url)
    desktop.press_key("N")
    desktop.wait_until_idle()
    assert desktop.status_text.startswith("3 unlabelled images are held by other graders")


def test_add_photograph_opens_it_and_asks_about_non_fundus(desktop, server, tmp_path):
    desktop.chosen_path = save_image(tmp_path / "my photo.v2.tif", make_fundus(9))
    desktop.press_key("A")
    desktop.wait_until_idle()
    assert desktop.image_id == "my photo.v2"

    desktop.chosen_path = save_image(tmp_path / "blank.png", make_fundus() * 0)
    desktop.answers = [False]
    desktop.press_key("A")
    desktop.wait_until_idle()
    for image_id in ("my photo.v2", "blank"):
        assert server.request("DELETE", "/datastore/image", id=image_id).ok
    assert desktop.image_id == "my photo.v2"
    assert "blank" in desktop.questions[0]


def test_leaving_asks_and_draft_survives_crash(desktop, create_desktop, server):
    desktop.draw_stroke()
    expected, desktop.answers = desktop.export_mask(), [False]
    desktop.press_key("N")
    assert desktop.image_id == server.image_ids[0]
    assert "not submitted" in desktop.questions[0]
    desktop.wait_until(desktop.logic.drafts.list_image_ids)

    # The first panel is not closed, so it saves nothing more.
    desktop.window.hide()
    restarted = create_desktop()
    restarted.answers = [True]
    restarted.press_key("Ctrl+K")
    restarted.wait_until_idle()
    assert restarted.image_id == server.image_ids[0]
    assert np.array_equal(restarted.export_mask(), expected)


def test_draft_transfers_only_edits_to_another_model(desktop):
    original = desktop.export_mask()
    desktop.draw_stroke()
    painted, image_id = desktop.export_mask() & ~original, desktop.image_id
    desktop.answers = [True, True]
    desktop.press_key("N")
    desktop.wait_until_idle()
    desktop.select_item(desktop.widgets.model_box, "dau2net")
    desktop.wait_until_idle()
    desktop.open_image(image_id)
    prediction = desktop.logic.session.image.prediction
    assert prediction.model == "dau2net", desktop.status_text
    difference = desktop.export_mask() != (prediction.probability >= prediction.threshold)
    assert desktop.export_mask()[painted].all()
    assert 0 < difference.sum() < 2 * painted.sum()


def test_only_latest_navigation_takes_effect(desktop, server, suspend_server):
    desktop.press_key("2")
    with suspend_server():
        desktop.click_point(find_longest_branch(desktop.export_mask())[1])
        desktop.select_item(desktop.widgets.model_box, "lea_unet_fast")
        desktop.answers = [True]
        desktop.select_item(desktop.widgets.image_box, server.image_ids[2])
        desktop.select_item(desktop.widgets.image_box, server.image_ids[1])
    desktop.wait_until_idle()
    assert desktop.image_id == server.image_ids[1]
    assert not desktop.logic.session.annotation.is_modified


def test_reply_for_closed_session_is_ignored(desktop, server, suspend_server):
    desktop.press_key("2")
    with suspend_server():
        desktop.click_point(find_longest_branch(desktop.export_mask())[1])
        desktop.answers = [True]
        desktop.press_key("N")
        expected = desktop.export_mask()
    desktop.wait_until_idle()
    assert desktop.image_id == server.image_ids[1]
    assert np.array_equal(desktop.export_mask(), expected)


def test_edit_during_navigation_requires_confirmation(desktop, server, suspend_server):
    with suspend_server():
        desktop.select_item(desktop.widgets.image_box, server.image_ids[2])
        desktop.press_key("3")
        desktop.click_point((300, 250))
        desktop.answers = [False]
    desktop.wait_until_idle()
    assert (desktop.image_id, len(desktop.questions)) == (server.image_ids[0], 1)
