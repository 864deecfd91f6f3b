"""Controller of the status line, the quality flags and the notices."""

from __future__ import annotations

from .interfaces import Action
from .logic import GradingLogic
from .widgets import ERROR_STYLE, PanelWidgets


class StatusWidget:
    """The messages at the top of the panel."""

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets) -> None:
        self._logic = logic
        self._widgets = widgets
        self._retry: Action | None = None

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {
            "retry": lambda: self._retry() if self._retry else None,
            "reopen_suspect": self._reopen_suspect,
            "dismiss_suspect": self._dismiss_suspect,
            "dismiss_notice": self._dismiss_notice,
        }

    def show_status(self, text: str, is_error: bool = False, retry: Action | None = None) -> None:
        """Replace the status line. Retry is visible only with `retry`."""
        self._retry = retry
        label, retry_button = self._widgets.status_label, self._widgets.buttons["retry"]
        label.text, label.styleSheet = text, ERROR_STYLE if is_error else ""
        retry_button.enabled = retry_button.visible = retry is not None

    def update_notices(self) -> None:
        """Show the open image's quality flags, the latest suspect label and the study notice."""
        widgets, session, notices = self._widgets, self._logic.session, self._logic.notices
        flags = session.image.quality_flags if session else []
        if session and session.anatomy.report and self._logic.is_anatomy_active:
            flags = list(dict.fromkeys([*flags, *session.anatomy.report.quality_flags]))
        widgets.quality_label.text = f"Check this photograph: {'; '.join(flags)}." if flags else ""
        widgets.quality_label.visible = bool(flags)

        image_id, text = notices.latest_suspect_id, ""
        if image_id is not None:
            reason = notices.suspect_labels[image_id].rstrip(".")
            text = f"The label of {image_id} is saved, but suspect: {reason}."
            if len(notices.suspect_labels) > 1:
                text += f" Earlier suspect labels: {len(notices.suspect_labels) - 1}."
        widgets.suspect_label.text = text
        widgets.suspect_bar.visible = bool(text)

        widgets.notice_label.text = f"{notices.study_notice.rstrip('.')}."
        widgets.notice_bar.visible = bool(notices.study_notice)

    def _reopen_suspect(self) -> None:
        if image_id := self._logic.notices.latest_suspect_id:
            self._logic.open_image(image_id)

    def _dismiss_suspect(self) -> None:
        self._logic.notices.dismiss_suspect_label()
        self.update_notices()

    def _dismiss_notice(self) -> None:
        self._logic.notices.study_notice = ""
        self.update_notices()
