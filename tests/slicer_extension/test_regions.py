"""The region loop, against a real server."""

import json

import numpy as np
import pytest
from RetinaVesselsLib.schemas import decode_image

from helpers import HEIGHT, encode_png_bytes


@pytest.fixture
def desktop(create_desktop, server):
    """Connected with the default order, and with an image open."""
    desktop = create_desktop()
    desktop.connect_server(server.url)
    desktop.open_next_image()
    return desktop


def get_center(region):
    return np.array([region.x + region.width // 2, region.y + region.height // 2])


def is_zoomed_to(desktop, region):
    center = desktop.slice_view.to_image_point((400, 320))
    is_centered = np.abs(center - get_center(region)).max() < 2
    return is_centered and region.height < desktop.view_height < 2 * region.height


def paint_region(desktop, region):
    x, y = get_center(region)
    desktop.draw_stroke("3", (x - 12, y), (x + 12, y + 3))


def count_pixels(frame, color):
    return (np.abs(frame.astype(int) - color).max(2) < 8).sum()


def test_confirmed_regions_are_stored_as_partial_label(desktop, server, view):
    image_id, regions = desktop.image_id, desktop.logic.session.image.requested_regions
    assert len(regions) == 4 and is_zoomed_to(desktop, regions[0])
    assert count_pixels(view.capture_frame(), (255, 255, 255)) > 3000
    desktop.press_key("Ctrl+Return")
    assert "Nothing was submitted" in desktop.status_text

    paint_region(desktop, regions[0])
    desktop.press_key("Space")
    assert is_zoomed_to(desktop, regions[1])
    desktop.press_key("Ctrl+Z")
    assert is_zoomed_to(desktop, regions[0])
    assert desktop.widgets.review_label.text == "Region 1 of 4, 0 confirmed"
    desktop.press_key("Ctrl+Y")
    expected = desktop.export_mask()
    for key in "....":
        desktop.press_key(key)
    assert not np.array_equal(desktop.export_mask(), expected)
    assert np.array_equal(desktop.export_mask()[regions[0].box], expected[regions[0].box])
    desktop.press_key("Ctrl+Z")

    desktop.press_key("D")
    assert is_zoomed_to(desktop, regions[2])
    desktop.press_key("Space")
    desktop.press_key("W")
    assert count_pixels(view.capture_frame(), (26, 255, 26)) > 500
    desktop.press_key("Ctrl+Return")
    desktop.wait_until_idle()
    assert f"{image_id} is saved with 2 reviewed regions" in desktop.status_text
    assert desktop.widgets.progress_label.text == "0 of 3 done, 1 partly"
    labels = server.list_images()[image_id]["labels"]
    assert "final" not in labels
    stored_regions = labels["final.partial"]["info"]["reviewed_regions"]
    assert stored_regions == [list(regions[0]), list(regions[2])]
    reply = server.request("GET", "/datastore/label", label=image_id, tag="final.partial")
    assert np.array_equal(decode_image(reply.content)[regions[0].box] > 0, expected[regions[0].box])

    # Reopening it does not finish it, until the grader asks for the whole image.
    desktop.open_image(image_id)
    assert desktop.widgets.review_label.text == "Region 1 of 2, 2 confirmed"
    desktop.click_submit()
    assert "Nothing was submitted" in desktop.status_text
    desktop.press_key("K")
    assert desktop.view_height == pytest.approx(HEIGHT)
    desktop.click_submit()
    assert "final" in server.list_images()[image_id]["labels"]


def test_space_confirms_and_submits_until_queue_is_empty(desktop, server):
    desktop.press_key("Y")
    assert not desktop.widgets.anatomy_bar.visible
    for _ in server.image_ids:
        desktop.wait_until(lambda: desktop.widgets.submission_bar.enabled)
        for _ in range(5):
            desktop.press_key("Space")
        desktop.wait_until_idle()
    assert "3 images are partly reviewed" in desktop.status_text
    assert all(
        list(entry["labels"]) == ["final.partial"] for entry in server.list_images().values()
    )

    desktop.press_key("Y")
    desktop.select_item(desktop.widgets.strategy_box, "worst first")
    desktop.open_next_image()
    assert desktop.widgets.review_label.text == "Grading the whole image"
    assert desktop.settings.value("RetinaVessels/order") == "worst"


def test_draft_keeps_regions_and_unconfirmed_edit_requires_confirmation(desktop, create_desktop):
    image_id, regions = desktop.image_id, desktop.logic.session.image.requested_regions
    desktop.press_key("Space")
    paint_region(desktop, regions[1])
    desktop.answers = [False]
    desktop.press_key("Ctrl+Return")
    assert "outside the confirmed regions" in desktop.questions[0]

    # The first panel is not closed, as after a crash.
    desktop.window.hide()
    restarted = create_desktop()
    restarted.answers = [True]
    restarted.press_key("Ctrl+K")
    restarted.wait_until_idle()
    assert restarted.image_id == image_id and is_zoomed_to(restarted, regions[1])
    assert restarted.widgets.review_label.text == "Region 2 of 4, 1 confirmed"
    restarted.press_key("Space")
    restarted.click_submit()
    assert "saved with 2 reviewed regions" in restarted.status_text


def test_restored_draft_keeps_later_correction_of_stored_region(desktop, create_desktop, server):
    image_id, regions = desktop.image_id, desktop.logic.session.image.requested_regions
    desktop.press_key("Space")
    desktop.press_key("Space")
    desktop.click_submit()
    desktop.open_image(image_id)
    paint_region(desktop, regions[0])
    desktop.logic.session.save_draft()
    expected = desktop.export_mask().copy()
    expected[regions[1].box][10:14] ^= True
    params = {"client_id": "other", "reviewed_regions": [regions[1]]}
    server.request(
        "PUT",
        "/datastore/label",
        image=image_id,
        files={"label": ("label.png", encode_png_bytes(expected))},
        data={"params": json.dumps(params)},
    ).raise_for_status()

    desktop.window.hide()
    restarted = create_desktop()
    restarted.answers = [True]
    restarted.press_key("Ctrl+K")
    restarted.wait_until_idle()
    restarted.click_submit()
    assert "saved with 1 reviewed region" in restarted.status_text
    reply = server.request("GET", "/datastore/label", label=image_id, tag="final.partial")
    for region in regions[:2]:
        assert np.array_equal(decode_image(reply.content)[region.box] > 0, expected[region.box])


def test_repeated_space_with_pending_click_confirms_one_region(desktop, suspend_server):
    center = get_center(desktop.logic.session.image.requested_regions[0])
    with suspend_server():
        desktop.click_point(center - 15)
        desktop.click_point(center + 15)
        desktop.press_key("Space")
        desktop.press_key("Space")
    desktop.wait_until_idle()
    assert desktop.widgets.review_label.text == "Region 2 of 4, 1 confirmed"
