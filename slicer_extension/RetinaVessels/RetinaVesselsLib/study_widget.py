"""Controller of the Study section."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from .interfaces import Action, Host
from .logic import GradingLogic
from .schemas import LABELLED_STATE, PARTIAL_STATE, UNGRADABLE_STATE
from .widgets import PanelWidgets, fill_combo_box, set_item_tool_tips

DEFAULT_STYLE_TITLE = "study's own"
STRATEGY_SETTING_KEY = "RetinaVessels/order"
_STRATEGY_TITLES = {"worst": "worst first"}


class StudyWidget:
    """The choice of image, model, style and queue order."""

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets, host: Host) -> None:
        self._logic = logic
        self._widgets = widgets
        self._host = host
        logic.select_strategy(host.settings.value(STRATEGY_SETTING_KEY, ""))

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {
            "next_image": self._logic.open_next_image,
            "pick_image": self._show_image_list,
            "add_image": self._add_photograph,
        }

    def get_signal_actions(self) -> list[tuple[Any, Action]]:
        """Return (signal, action) for the combo boxes."""
        widgets = self._widgets
        return [
            (widgets.image_box.activated, self._open_selected_image),
            (widgets.model_box.activated, lambda: self.select_model(offset=0)),
            (widgets.style_box.activated, lambda: self.select_style(offset=0)),
            (widgets.strategy_box.activated, self._select_strategy),
        ]

    def select_model(self, offset: int) -> None:
        """Use the model `offset` items after the one in the combo box, cyclically."""
        if models := list(self._logic.info.styles_by_model):
            index = (self._widgets.model_box.currentIndex + offset) % len(models)
            self._logic.select_model(replace(self._logic.choice, model=models[index]))
            self.update_section()

    def select_style(self, offset: int) -> None:
        """Use the style `offset` items after the one in the combo box, cyclically."""
        styles = self._list_styles()
        if len(styles) > 1:
            index = (self._widgets.style_box.currentIndex + offset) % len(styles)
            self._logic.select_model(replace(self._logic.choice, style=styles[index]))
            self.update_section()

    def update_section(self) -> None:
        """Show the logic's current state."""
        logic, widgets = self._logic, self._widgets
        widgets.sections["study"].content.enabled = logic.client is not None

        states = logic.image_states
        remarks = {**states, **dict.fromkeys(logic.drafts.list_image_ids(), "draft")}
        titles = [f"{key} ({remarks[key]})" if remarks[key] else key for key in states]
        current_id = logic.session.image.image_id if logic.session else None
        fill_combo_box(widgets.image_box, titles, list(states), current_id)
        widgets.progress_label.text = _describe_progress(states) if logic.client else ""

        models, strategies = list(logic.info.styles_by_model), list(logic.info.strategies)
        fill_combo_box(widgets.model_box, models, models, logic.choice.model)
        titles = [_STRATEGY_TITLES.get(name, name) for name in strategies]
        fill_combo_box(widgets.strategy_box, titles, strategies, logic.strategy)
        set_item_tool_tips(widgets.strategy_box, list(logic.info.strategies.values()))
        styles = self._list_styles()
        titles = [style or DEFAULT_STYLE_TITLE for style in styles]
        fill_combo_box(widgets.style_box, titles, styles, logic.choice.style)
        widgets.style_box.enabled = len(styles) > 1

    def _list_styles(self) -> list[str | None]:
        """None is the study's own style, and the only item for a model with a single style."""
        styles = self._logic.info.styles_by_model.get(self._logic.choice.model, [])
        return [None, *styles] if len(styles) > 1 else [None]

    def _select_strategy(self) -> None:
        strategy = list(self._logic.info.strategies)[self._widgets.strategy_box.currentIndex]
        self._logic.select_strategy(strategy)
        self._host.settings.setValue(STRATEGY_SETTING_KEY, strategy)

    def _show_image_list(self) -> None:
        self._widgets.reveal_section("study")
        self._logic.refresh_images(lambda _: self._widgets.image_box.showPopup())

    def _open_selected_image(self) -> None:
        image_id = list(self._logic.image_states)[self._widgets.image_box.currentIndex]
        # The combo box shows the open image until the selected one has loaded.
        self.update_section()
        self._logic.open_image(image_id)

    def _add_photograph(self) -> None:
        if path := self._host.choose_file("Add a photograph"):
            self._logic.add_photograph(Path(path))


def _describe_progress(image_states: dict[str, str]) -> str:
    states = list(image_states.values())
    done_count = states.count(LABELLED_STATE) + states.count(UNGRADABLE_STATE)
    partial_count = states.count(PARTIAL_STATE)
    return f"{done_count} of {len(states)} done" + (
        f", {partial_count} partly" if partial_count else ""
    )
