"""The panel's layout in a window 700 px tall."""

from servers import find_free_port

TOOL_BUTTONS = ("trace", "remove", "paint", "erase", "undo", "submit", "next_image")


def test_connection_error_and_retry_are_visible(create_desktop):
    desktop = create_desktop()
    desktop.connect_server(f"127.0.0.1:{find_free_port()}")
    widgets = desktop.widgets
    assert "No response from" in desktop.status_text
    for widget in (widgets.status_label, widgets.buttons["retry"], widgets.address_edit):
        assert desktop.is_fully_visible(widget)


def test_status_retry_tools_and_brush_options_are_visible_together(desktop, suspend_server):
    widgets = desktop.widgets
    desktop.select_item(widgets.strategy_box, "regions")
    desktop.open_next_image()
    desktop.press_key("2")
    with suspend_server(timeout_seconds=0.2):
        desktop.click_point(desktop.slice_view.to_image_point((400, 320)))
        desktop.wait_until_idle()
    desktop.press_key("3")
    buttons = [widgets.buttons[name] for name in ("retry", "confirm_region", *TOOL_BUTTONS)]
    for widget in (widgets.status_label, desktop.brush_options, *buttons):
        assert desktop.is_fully_visible(widget)

    widgets.reveal_section("retraining")
    assert desktop.is_fully_visible(widgets.buttons["roll_back"])
    assert desktop.is_fully_visible(widgets.status_label)
