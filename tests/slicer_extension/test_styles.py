"""Drawing styles in the panel, against a real server."""

import numpy as np

from helpers import make_fundus, save_image
from retina_vessels import Segmenter
from servers import run_server


def test_style_choice_changes_mask_and_keeps_edits(desktop):
    box, original = desktop.widgets.style_box, desktop.export_mask()
    titles = [box.itemText(index) for index in range(box.count)]
    assert (titles, box.currentIndex) == (["study's own", "fine", "medium", "bold"], 0)
    desktop.draw_stroke()
    painted = desktop.export_mask() & ~original

    desktop.select_item(box, "bold")
    desktop.wait_until_idle()
    assert "bold style" in desktop.status_text
    assert desktop.export_mask()[painted].all()
    assert not np.array_equal(desktop.export_mask() | painted, original | painted)
    desktop.answers = [True]
    desktop.press_key("N")
    desktop.wait_until_idle()
    assert desktop.logic.session.image.prediction.style == "bold"

    desktop.press_key("S")
    desktop.wait_until_idle()
    assert (box.currentText, desktop.logic.session.image.prediction.style) == (titles[0], "medium")


def test_style_choice_is_disabled_for_model_without_styles(desktop):
    desktop.logic.info.styles_by_model["lea_unet_fast"] = ["custom"]
    desktop.panel.update_study()
    desktop.press_key("S")
    assert not desktop.widgets.style_box.enabled and desktop.panel.transport.is_idle


def test_style_notice_is_shown_and_next_image_uses_selected_style(create_desktop, tmp_path):
    for variant in range(2):
        save_image(tmp_path / f"study/{variant}.png", make_fundus(variant))
    bold_mask = Segmenter.load(device="cpu", style="bold")(make_fundus()).mask
    with run_server(tmp_path / "study") as server:
        desktop = create_desktop()
        widgets = desktop.widgets
        desktop.connect_server(server.url)
        desktop.open_image("0")
        # Widened by a pixel, so that it counts as drawn afresh and not as a correction.
        desktop.logic.session.apply_stroke(bold_mask | np.roll(bold_mask, 1, axis=0))
        desktop.wait_until(lambda: widgets.submission_bar.enabled)
        desktop.press_key("Ctrl+Return")
        desktop.wait_until_idle()
        assert "bold" in desktop.logic.notices.study_notice, (
            desktop.status_text,
            server.log.read_text(),
        )
        assert desktop.logic.notices.study_notice in widgets.notice_label.text
        assert desktop.is_fully_visible(widgets.notice_label)
        assert (desktop.image_id, desktop.logic.session.image.prediction.style) == ("1", "bold")
        desktop.click_button("dismiss_notice")
        assert not widgets.notice_bar.visible
        desktop.wait_until_idle()
