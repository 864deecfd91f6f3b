"""The Retraining section, against a real server."""

import json
from types import SimpleNamespace
from urllib.parse import urlsplit

from RetinaVesselsLib.client import Client, HttpResponse
from RetinaVesselsLib.schemas import ModelChoice

from helpers import make_labelled_study
from retina_vessels.learning import Retrainer
from servers import run_server


def test_retraining_section_starts_stops_and_rolls_back(create_desktop, tmp_path, bold_labels):
    study = make_labelled_study(tmp_path / "study", [*bold_labels[:3], None, None, None])
    with run_server(tmp_path / "study") as server:
        desktop = create_desktop()
        widgets, label = desktop.widgets, desktop.widgets.retraining_label
        desktop.connect_server(server.url)
        desktop.select_item(widgets.strategy_box, "random")
        desktop.press_key("Ctrl+Shift+R")
        desktop.wait_until_idle()
        assert "1 more label" in label.text
        assert desktop.is_fully_visible(label)

        assert server.submit("3", bold_labels[3]).ok
        desktop.press_key("Ctrl+Shift+R")
        desktop.wait_until(lambda: widgets.retraining_progress.value > 0)
        assert not widgets.buttons["retrain"].enabled
        desktop.answers = [True]
        desktop.click_button("stop_retraining")
        desktop.wait_until(lambda: "stopped" in label.text)

        desktop.press_key("N")
        desktop.wait_until_idle()
        before = desktop.export_mask()
        previous_version = study.models.get_serving_version("lea_unet_fast")
        job = Retrainer(study).run(steps=25)
        version = study.models.get_serving_version("lea_unet_fast")
        assert version > previous_version, job.message
        desktop.panel.retraining.poll_server()
        desktop.wait_until_idle()
        assert widgets.version_box.currentIndex == version
        assert job.message.rstrip(".") in label.text
        progress = server.request("GET", "/versions/lea_unet_fast/progress").json()
        for text in (f"{progress['versions'][-1]['gain']:+.3f}", "█", progress["message"]):
            assert text in widgets.improvement_label.text
        widgets.reveal_section("retraining")
        assert desktop.is_fully_visible(label)
        assert label.height >= label.heightForWidth(label.width)
        assert (desktop.export_mask() == before).all()
        desktop.press_key("N")
        desktop.wait_until_idle()
        assert f"segmented by lea_unet_fast version {version}" in desktop.status_text

        widgets.sections["server"].header.collapsed = False
        desktop.answers = [True, True]
        desktop.click_button("roll_back")
        desktop.wait_until_idle()
        assert widgets.version_box.currentIndex == previous_version
        assert study.models.get_serving_version("lea_unet_fast") == previous_version
        desktop.press_key("H")
        assert widgets.address_edit.text == server.url and widgets.buttons["hide_mask"].checked
        desktop.select_item(widgets.version_box, str(version))
        desktop.wait_until_idle()
        assert study.models.get_serving_version("lea_unet_fast") == version


def test_plateau_is_announced_once(create_desktop):
    desktop, versions = create_desktop(), [{"version": 0, "serving": True}]
    row = {"version": 3, "serving": False, "promoted": False, "image_count": 9, "region_count": 27}
    message = "More labels have stopped helping."
    progress = {
        "metric": "f1",
        "plateau": True,
        "message": message,
        "versions": [row | {"gain": -0.002}],
    }
    replies = {"/versions/": versions, "/versions/model/progress": progress}

    def send_request(request, on_response):
        reply = replies.get(urlsplit(request.url).path, {})
        on_response(HttpResponse(200, json.dumps(reply).encode()))

    # A real plateau takes three retrainings.
    desktop.logic.client = Client(SimpleNamespace(send_request=send_request), "localhost", "grader")
    desktop.logic.choice = ModelChoice("model")
    desktop.panel.update_study()
    widgets = desktop.widgets
    assert widgets.notice_label.text == message and desktop.is_fully_visible(widgets.notice_label)
    assert "3, not promoted" in widgets.improvement_label.text
    assert "-0.002" in widgets.improvement_label.text and "█" not in widgets.improvement_label.text

    desktop.click_button("dismiss_notice")
    versions.append({"version": 4, "serving": False})
    desktop.panel.retraining.poll_server()
    assert widgets.version_box.count == 2 and not widgets.notice_bar.visible
