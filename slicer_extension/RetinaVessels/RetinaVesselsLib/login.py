"""The connection handshake."""

from __future__ import annotations

from typing import Any

from .client import Client, OnError, OnSuccess
from .schemas import RequestError


def open_connection(client: Client, token: str, on_success: OnSuccess, on_error: OnError) -> None:
    """Log in if the study has accounts, then pass the `ServerInfo` to `on_success`.

    The first request carries no token, so a server that refuses plaintext connections can give
    its reason. `token` is only ever sent over TLS or loopback.
    """

    def request_info(_: Any = None) -> None:
        client.get_info(on_success, on_error)

    def log_in(is_required: bool) -> None:
        if not is_required:
            request_info()
        elif not client.is_confidential:
            on_error(
                RequestError(
                    f"{client.address} is not encrypted, so your token was not sent. Use an "
                    "https:// address or an SSH tunnel."
                )
            )
        elif not token.strip():
            on_error(RequestError("This study has accounts: enter your token."))
        else:
            client.log_in(token, request_info, on_error)

    client.check_login_required(log_in, on_error)
