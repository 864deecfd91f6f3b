"""Start the server, as `retina-vessels serve` or as `monailabel start_server`."""

import socket
import ssl
from pathlib import Path

import uvicorn

from retina_vessels.errors import StudyError
from retina_vessels.models.registry import DEFAULT_STUDIES, SAMPLE_PATH
from retina_vessels.server.network_policy import is_loopback_address
from retina_vessels.studies import Study
from retina_vessels.studies.location import StudyLocation
from retina_vessels.utils.files import write_atomically
from retina_vessels.utils.process_setup import limit_malloc_arenas

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve_study(
    studies: StudyLocation | None,
    photographs: StudyLocation | None,
    *,
    host: str,
    port: int,
    device: str = "auto",
    retrain_every: int = 0,
    certificate: Path | None = None,
    key: Path | None = None,
) -> None:
    """Serve a study until the process is interrupted. The arguments are the options of `serve`.

    Raises:
        StudyError: the study cannot be opened, the port is in use, or the certificate is invalid.
    """
    # Not at the top: `monailabel --help` imports this module, and needs no model.
    from retina_vessels.server.app_factory import create_app
    from retina_vessels.server.services import Services

    limit_malloc_arenas()
    study = Study(studies or prepare_default_study(with_sample=photographs is None), photographs)
    services = Services(study, device, retrain_every)
    has_accounts = services.authenticator.is_enabled()
    listener = _open_listener(host, port)
    config = uvicorn.Config(
        create_app(services),
        log_level="warning",
        ssl_certfile=certificate,
        ssl_keyfile=key and str(key),
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise StudyError(
            "--certificate and --key must be PEM files: a certificate, and its own private key"
        ) from error
    bound_address, bound_port = listener.getsockname()[:2]
    url = _format_url(host, bound_port, uses_tls=certificate is not None)
    lines = [
        f"Serving {study.directory.root} at {url}",
        f"In 3D Slicer, open Retina Vessels (or MONAI Label), enter {url} as the server, "
        "and connect.",
    ]
    if not is_loopback_address(bound_address):
        if not has_accounts:
            lines.append("Other machines are served once there are users: `retina-vessels users`.")
        if not certificate:
            lines.append("Other machines are refused over plain HTTP: add --certificate.")
    _BannerServer(config, "\n".join([*lines, "Stop with Ctrl+C."])).run([listener])


def prepare_default_study(*, with_sample: bool = True) -> Path:
    """Return `studies/`, after copying the sample photograph into it if it is absent or empty.

    No other directory gets the sample, so that it cannot end up in a real study.
    """
    is_empty = not DEFAULT_STUDIES.exists() or not any(DEFAULT_STUDIES.iterdir())
    if is_empty and with_sample:
        write_atomically(DEFAULT_STUDIES / SAMPLE_PATH.name, SAMPLE_PATH.read_bytes())
    return DEFAULT_STUDIES


def monailabel_main() -> None:
    """Run MONAI Label's command line. `make install` puts this in place of its own script.

    That script needs `--studies` and an activated environment, and splits paths at spaces.
    """
    # Not at the top: `serve` does without MONAI Label's command line and its slow imports.
    from retina_vessels.server.monailabel.command import MonaiLabelCommand

    MonaiLabelCommand(prepare_default_study).run()


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise StudyError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another --port"
        ) from error
    # asyncio sets this only on sockets that it created. Without it, a small response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(host: str, port: int, *, uses_tls: bool) -> str:
    name = _LOOPBACK_BY_WILDCARD.get(host, host)
    return f"{'https' if uses_tls else 'http'}://{f'[{name}]' if ':' in name else name}:{port}"


class _BannerServer(uvicorn.Server):
    """Prints `banner` once it accepts connections."""

    def __init__(self, config: uvicorn.Config, banner: str) -> None:
        super().__init__(config)
        self._banner = banner

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            print(self._banner, flush=True)  # noqa: T201
