"""Controller of the Retraining section."""

from __future__ import annotations

from typing import Any, Callable

from .client import Client, OnError, OnSuccess
from .interfaces import Action, View
from .logic import GradingLogic
from .report_tables import format_improvement
from .schemas import ANATOMY_MODEL, RequestError
from .widgets import PanelWidgets, create_timer, fill_combo_box

RUNNING_POLL_INTERVAL_MS = 1000
# Another user may start a job at any time.
IDLE_POLL_INTERVAL_MS = 10_000


class RetrainingWidget:
    """Polls and shows the latest job and the selected model's versions."""

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets, view: View) -> None:
        self._logic = logic
        self._widgets = widgets
        self._view = view
        self._client: Client | None = None
        self._model = ""
        self._versions: list[dict[str, Any]] = []
        self._is_plateau = False
        # The job on display. An error message stays until this changes.
        self._job: dict[str, Any] = {}
        self._timer = create_timer(widgets.root, IDLE_POLL_INTERVAL_MS, self.poll_server)
        self._show_job({})

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {
            "retrain": self._start_retraining,
            "stop_retraining": self._stop_retraining,
            "roll_back": self._roll_back,
        }

    def get_signal_actions(self) -> list[tuple[Any, Action]]:
        """Return (signal, action) for the combo boxes."""
        return [
            (self._widgets.version_box.activated, self._select_version),
            (self._widgets.retrained_model_box.activated, self.update_section),
        ]

    def update_section(self) -> None:
        """Follow a change of the logic's client or model, or of the model to retrain."""
        logic, box = self._logic, self._widgets.retrained_model_box
        client, models = logic.client, [logic.choice.model]
        if logic.is_anatomy_enabled:
            models.append(ANATOMY_MODEL)
        model = box.currentText if box.currentText in models else models[0]
        fill_combo_box(box, models, models, model)
        box.visible = len(models) > 1
        self._widgets.retraining_controls.enabled = bool(client and client.is_lead)
        if (client, model) != (self._client, self._model):
            self._client, self._model = client, model
            self._show_versions([])
            self.poll_server()

    def poll_server(self) -> None:
        """Request the job and the versions, and schedule the next poll."""
        if self._client:
            self._timer.start(IDLE_POLL_INTERVAL_MS)
            self._client.get_job(
                self._guard_callback(self._show_job), self._guard_callback(self._handle_job_error)
            )
            self._client.list_versions(
                self._model, self._guard_callback(self._show_versions), lambda _: None
            )

    def close(self) -> None:
        """Stop polling."""
        self._client = None
        self._timer.stop()

    def _start_retraining(self) -> None:
        self._logic.get_client().start_retraining(self._model, *self._prepare_request())

    def _stop_retraining(self) -> None:
        if self._view.ask_confirmation("Stop retraining, and discard its progress?"):
            self._logic.get_client().stop_retraining(*self._prepare_request())

    def _roll_back(self) -> None:
        question = f"Roll {self._model} back to its previous version, for every grader?"
        if self._view.ask_confirmation(question):
            callbacks = self._prepare_request(self._show_served_version)
            self._logic.get_client().roll_back(self._model, *callbacks)

    def _select_version(self) -> None:
        row = self._versions[self._widgets.version_box.currentIndex]
        question = f"Serve version {row['version']} to every grader? ({row['reason']})"
        if not row["serving"] and self._view.ask_confirmation(question):
            callbacks = self._prepare_request(self._show_served_version)
            self._logic.get_client().select_version(self._model, row["version"], *callbacks)
        self._show_versions(self._versions)

    def _prepare_request(self, on_success: OnSuccess = lambda _: None) -> tuple[OnSuccess, OnError]:
        """Return the callbacks of a user's request. Its outcome is scrolled into view."""

        def handle_reply(reply: Any) -> None:
            on_success(reply)
            self._widgets.reveal_section("retraining")
            self.poll_server()

        def handle_error(error: RequestError) -> None:
            self._widgets.retraining_label.text = error.message
            self._widgets.reveal_section("retraining")

        return self._guard_callback(handle_reply), self._guard_callback(handle_error)

    def _show_served_version(self, version: int) -> None:
        self._widgets.retraining_label.text = f"Serving version {version} of {self._model}."

    def _handle_job_error(self, error: RequestError) -> None:
        if error.status == 404:
            self._show_job({})

    def _show_job(self, job: dict[str, Any]) -> None:
        widgets, is_running = self._widgets, job.get("status") == "RUNNING"
        widgets.buttons["retrain"].enabled = not is_running
        widgets.buttons["stop_retraining"].enabled = is_running
        widgets.retraining_progress.visible = is_running
        widgets.retraining_progress.value = round(100 * job.get("progress", 0))
        if job != self._job:
            self._job, suffix = job, "…" if is_running else "."
            widgets.retraining_label.text = job["message"].rstrip(".") + suffix if job else ""
        if is_running:
            self._timer.start(RUNNING_POLL_INTERVAL_MS)

    def _show_versions(self, versions: list[dict[str, Any]]) -> None:
        box = self._widgets.version_box
        if versions != self._versions:
            if self._versions and versions:
                self._logic.refresh_models()
            self._versions = versions
            self._request_improvement()
            box.clear()
            box.addItems([_format_version(row) for row in versions])
        elif box.view().isVisible():
            return
        box.currentIndex = next((index for index, row in enumerate(versions) if row["serving"]), -1)
        self._widgets.buttons["roll_back"].enabled = any(
            row["serving"] and row["version"] for row in versions
        )

    def _request_improvement(self) -> None:
        def show_improvement(progress: dict[str, Any]) -> None:
            self._widgets.improvement_label.text = format_improvement(progress)
            # The section is usually collapsed, so a plateau is also announced at the top, once.
            if progress["plateau"] and not self._is_plateau:
                self._logic.notices.study_notice = progress["message"]
                self._view.update_study()
            self._is_plateau = progress["plateau"]

        if not self._versions:
            self._widgets.improvement_label.text, self._is_plateau = "", False
        elif self._client:
            on_success = self._guard_callback(show_improvement)
            self._client.get_improvement(self._model, on_success, lambda _: None)

    def _guard_callback(self, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """Return a wrapper of `callback` that does nothing once the client or model has changed."""
        target = self._client, self._model
        return lambda reply: callback(reply) if target == (self._client, self._model) else None


def _format_version(row: dict[str, Any]) -> str:
    if not row["version"]:
        return "0: pretrained"
    suffix = "" if row.get("promoted") else ", not promoted"
    return f"{row['version']}: {row.get('when', '')[:10]}{suffix}"
