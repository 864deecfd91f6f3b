"""Controller of the Double grading section, which only a lead sees."""

from __future__ import annotations

from typing import Any, Callable

from .client import Client, OnError, OnSuccess
from .interfaces import Action
from .logic import GradingLogic
from .report_tables import format_agreement
from .widgets import PanelWidgets, fill_combo_box


class DoubleGradingWidget:
    """Sets the fraction, lists the pairs to adjudicate, and shows the agreement."""

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets) -> None:
        self._logic = logic
        self._widgets = widgets
        self._client: Client | None = None
        self._displayed_status: dict[str, Any] | None = None
        self._pair_ids: list[str] = []

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {
            "set_fraction": self._set_fraction,
            "adjudicate": lambda: self._logic.double_grading.open_pair(),
            "agreement": self._request_agreement,
        }

    def get_signal_actions(self) -> list[tuple[Any, Action]]:
        """Return (signal, action) for the list of pairs and for the section's header."""
        widgets = self._widgets
        return [
            (widgets.pair_box.activated, self._open_selected_pair),
            (widgets.sections["double_grading"].header.contentsCollapsed, self._request_status),
        ]

    def update_section(self) -> None:
        """Follow a change of the client or of the status."""
        logic, widgets = self._logic, self._widgets
        if logic.client is not self._client:
            self._client, logic.double_grading.status = logic.client, {}
            widgets.agreement_label.text = ""
            self._request_status()
        section = widgets.sections["double_grading"]
        section.header.visible = section.content.enabled = self._is_lead()
        status = logic.double_grading.status
        if status is not self._displayed_status:
            self._displayed_status = status
            widgets.fraction_box.value = round(100 * status.get("fraction", 0))
            widgets.double_grading_label.text = _describe_status(status) if status else ""
        pairs = status.get("awaiting_adjudication", [])
        self._pair_ids = [pair["image"] for pair in pairs]
        titles = [f"{pair['image']} ({pair['first_by']}, {pair['second_by']})" for pair in pairs]
        current_id = logic.session.image.image_id if logic.session else None
        fill_combo_box(widgets.pair_box, titles, self._pair_ids, current_id)

    def _is_lead(self) -> bool:
        return bool(self._client and self._client.is_lead)

    def _request_status(self) -> None:
        if self._is_lead() and not self._widgets.sections["double_grading"].header.collapsed:
            self._logic.get_client().get_double_grading(*self._create_callbacks(self._store_status))

    def _set_fraction(self) -> None:
        fraction = self._widgets.fraction_box.value / 100
        callbacks = self._create_callbacks(self._store_status)
        self._logic.get_client().set_double_grading(fraction, *callbacks)

    def _request_agreement(self) -> None:
        def show_agreement(report: dict[str, Any]) -> None:
            self._widgets.agreement_label.text = format_agreement(report)
            self._widgets.reveal_section("double_grading")
            self._request_status()

        self._widgets.double_grading_label.text = "Measuring both labels of each pair…"
        self._logic.get_client().get_agreement(*self._create_callbacks(show_agreement))

    def _open_selected_pair(self) -> None:
        self._logic.double_grading.open_pair(self._pair_ids[self._widgets.pair_box.currentIndex])

    def _store_status(self, status: dict[str, Any]) -> None:
        self._logic.double_grading.status = status
        self.update_section()

    def _create_callbacks(self, on_success: OnSuccess) -> tuple[OnSuccess, OnError]:
        """Return callbacks that do nothing once the client has changed."""
        client, label = self._client, self._widgets.double_grading_label

        def guard_callback(callback: Callable[[Any], None]) -> Callable[[Any], None]:
            return lambda reply: callback(reply) if client is self._client else None

        return guard_callback(on_success), guard_callback(
            lambda error: label.setText(error.message)
        )


def _describe_status(status: dict[str, Any]) -> str:
    return (
        f"Awaiting a second grader: {status['awaiting_second']}. "
        f"To adjudicate: {len(status['awaiting_adjudication'])}. "
        f"Adjudicated: {status['adjudicated']}."
    )
