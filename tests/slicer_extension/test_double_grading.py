"""Masked second grading and adjudication, against a real server."""

import numpy as np
import pytest
from RetinaVesselsLib.report_tables import format_agreement

from helpers import HEIGHT

FIRST_STROKE = (300, 250), (360, 262)
SECOND_STROKE = (200, 350), (230, 352)


@pytest.fixture
def server(server):
    yield server
    assert server.request("PUT", "/double-grading/", fraction=0).ok


def test_second_grader_is_masked_and_lead_adjudicates(desktop, server, view, download_label):
    from RetinaVesselsLib.task_overlay import DIFFERENCES_NODE_NAME

    def export_segment(name):
        return desktop.export_segment(desktop.scene.get_node(DIFFERENCES_NODE_NAME), name)

    widgets, image_id, predicted = desktop.widgets, desktop.image_id, desktop.export_mask()
    desktop.type_text(widgets.fraction_box, "100")
    desktop.click_button("set_fraction")
    desktop.draw_stroke("3", *FIRST_STROKE)
    first = desktop.export_mask()
    desktop.click_submit()

    desktop.connect_server(server.url, "<b>Bo</b>")
    desktop.press_key("Y")
    desktop.open_next_image()
    assert desktop.image_id == image_id and "grader" not in desktop.status_text
    assert np.array_equal(desktop.export_mask(), predicted)
    assert desktop.is_fully_visible(widgets.second_grading_label)
    assert not widgets.anatomy_bar.visible
    desktop.draw_stroke("3", *SECOND_STROKE)
    second = desktop.export_mask()
    desktop.click_submit()
    assert "saved as its second label" in desktop.status_text
    desktop.press_key("Y")
    desktop.answers = [False]
    desktop.press_key("J")
    desktop.wait_until_idle()
    assert "You are the second grader" in desktop.questions[0]
    assert desktop.logic.session.image.pair is None

    desktop.connect_server(server.url, "lead")
    desktop.press_key("I")
    desktop.wait_until_idle()
    assert "&lt;b&gt;Bo" in widgets.agreement_label.text
    assert "To adjudicate: 1" in widgets.double_grading_label.text
    desktop.press_key("J")
    desktop.wait_until_idle()
    assert "first by grader and second by <b>Bo</b>" in desktop.status_text
    assert desktop.is_fully_visible(widgets.buttons["use_second"])
    assert np.array_equal(export_segment("first_included"), first & ~second)
    assert np.array_equal(export_segment("second_excluded"), second & ~first)
    desktop.press_key("9")
    assert np.array_equal(desktop.export_mask(), second)
    desktop.press_key("Ctrl+Z")

    # Keep both strokes. The second grader's is the smaller.
    for _ in desktop.logic.session.image.pair.differences:
        desktop.press_key("D")
        assert desktop.view_height < HEIGHT / 2
        if desktop.slice_view.to_image_point((400, 320))[1] > 300:
            desktop.press_key("9")
    assert np.array_equal(export_segment("second_included"), second & ~first)
    desktop.click_submit()
    assert "is adjudicated. No pair of labels awaits" in desktop.status_text
    assert np.array_equal(download_label(image_id), first | second)

    desktop.press_key("W")
    desktop.press_key("9")
    desktop.click_submit()
    info = server.list_images()[image_id]["labels"]["final"]["info"]
    assert (info["who"], info["drawn_by"]) == ("lead", "<b>Bo</b>")


def test_format_agreement_lists_measures_with_an_icc():
    measures = [
        {"name": "vessel_density", "icc": 0.912, "bias": -0.00123},
        {"name": "end_points", "icc": None, "bias": None},
    ]
    text = format_agreement({"pairs": [{}], "graders": [], "measures": measures})
    assert all(cell in text for cell in ("vessel_density", ">0.91<", ">-0.00123<"))
    assert "end_points" not in text
