"""Controller of the Server section."""

from __future__ import annotations

from pathlib import Path

from .client import Client
from .interfaces import Action, Host, View
from .logic import GradingLogic
from .transport import QtTransport
from .widgets import PanelWidgets

DEFAULT_ADDRESS = "http://127.0.0.1:8000"


class ConnectionWidget:
    """Reads the connection fields, and stores them in the application's settings."""

    def __init__(
        self,
        logic: GradingLogic,
        widgets: PanelWidgets,
        host: Host,
        transport: QtTransport,
        view: View,
    ) -> None:
        self._logic = logic
        self._widgets = widgets
        self._host = host
        self._transport = transport
        self._view = view
        self._displayed_client: Client | None = None
        # Not the token: Slicer's settings are a plain file, and computers are shared.
        self._fields_by_setting = {
            "RetinaVessels/address": widgets.address_edit,
            "RetinaVessels/grader": widgets.user_name_edit,
            "RetinaVessels/certificate": widgets.certificate_edit,
        }
        widgets.address_edit.text = DEFAULT_ADDRESS
        for key, field in self._fields_by_setting.items():
            field.text = host.settings.value(key, field.text)

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {"connect": self._connect_server, "certificate": self._choose_certificate}

    def update_section(self) -> None:
        """Collapse the section after each successful connection."""
        if self._logic.client is not self._displayed_client:
            self._displayed_client = self._logic.client
            self._widgets.sections["server"].header.collapsed = True

    def _connect_server(self) -> None:
        widgets = self._widgets
        for key, field in self._fields_by_setting.items():
            self._host.settings.setValue(key, field.text)
        path = widgets.certificate_edit.text.strip().strip('"')
        try:
            content = Path(path).read_bytes() if path else b""
        except OSError as error:
            self._view.show_error(f"Cannot read {path}: {error.strerror}.")
            return
        if not self._transport.set_trusted_certificates(content) and path:
            self._view.show_error(f"Expected a PEM or DER certificate in {path}; found none.")
            return
        self._logic.connect_server(
            widgets.address_edit.text, widgets.user_name_edit.text, widgets.token_edit.text
        )

    def _choose_certificate(self) -> None:
        self._widgets.reveal_section("server")
        if path := self._host.choose_file("The server's certificate"):
            self._widgets.certificate_edit.text = path
