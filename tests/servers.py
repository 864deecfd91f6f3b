"""Real server processes on loopback, and in-process clients with any peer address."""

import contextlib
import io
import json
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import requests
from PIL import Image
from typer.testing import CliRunner

from helpers import COMMAND, encode_png_bytes
from retina_vessels.cli import app
from retina_vessels.models.registry import APP_DIRECTORY

PLATFORM_COMMAND = [sys.executable, "-m", "monailabel.main", "start_server", "--app", APP_DIRECTORY]
# From a range that is reserved for documentation. It is only ever written into an ASGI scope.
REMOTE_ADDRESS = "192.0.2.7"


@dataclass
class Server:
    """A running server process, and an HTTP client for it."""

    url: str
    study: Path
    process: subprocess.Popen
    log: Path
    token: str = ""
    certificate: Path | None = None

    def as_user(self, token):
        """Return a client that sends `token`."""
        return replace(self, token=token)

    def request(self, method, path, *, headers=None, files=None, data=None, **query):
        """Send a request, with the keyword arguments as its query."""
        auth_headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return requests.request(
            method,
            self.url + path,
            params=query,
            headers=auth_headers | (headers or {}),
            verify=self.certificate or True,
            files=files,
            data=data,
            timeout=120,
        )

    def submit(self, image, mask, user_name="grader", **query):
        """Submit `mask` as a PNG label of `image`."""
        files = {"label": ("label.png", encode_png_bytes(mask))}
        data = {"params": json.dumps({"client_id": str(user_name)})}
        return self.request("PUT", "/datastore/label", files=files, data=data, image=image, **query)

    def list_images(self):
        """Return the datastore's entries by image id."""
        return self.request("GET", "/datastore/", output="all").json()["objects"]


@contextlib.contextmanager
def run_server(study, *arguments, command=(*COMMAND, "serve"), cwd=None, env=None):
    """Yield a `Server` once it answers, and kill its process afterwards."""
    port = find_free_port()
    argv = [*command, "--port", port, *(["--studies", study] if study else []), *arguments]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, argv)), stdout=log, stderr=log, cwd=cwd, env=env)
        server = Server(f"http://127.0.0.1:{port}", study, process, Path(log.name))
        if "--certificate" in arguments:
            server.url = server.url.replace("http", "https")
            server.certificate = arguments[arguments.index("--certificate") + 1]
        try:
            wait_until(lambda: _is_ready(server), seconds=180)
            yield server
        finally:
            process.kill()
            process.wait()


def make_certificate(directory, name="IP:127.0.0.1"):
    """Create a self-signed certificate as in docs/team.md, and return the options for `serve`."""
    certificate, key = directory / "server.crt", directory / "server.key"
    directory.mkdir(exist_ok=True)
    argv = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    extensions = ["-addext", f"subjectAltName={name}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(
        [*argv, *extensions, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return "--certificate", certificate, "--key", key


def create_client(study, peer="127.0.0.1", base_url="http://localhost"):
    """Return an in-process client of `study`. Background threads run only inside `with`."""
    # Not at the top: most importers of this module never load the server themselves.
    from starlette.testclient import TestClient

    from retina_vessels.server.app_factory import create_app
    from retina_vessels.server.services import Services

    return TestClient(create_app(Services(study, "cpu")), base_url, client=(peer, 1))


def invoke_command(*arguments):
    """Run a command in this process, without the imports of `run_cli`, and return its output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assign_next(client, strategy, user_name=None):
    """Return the reply to an in-process client's request for the next image."""
    return client.post(f"/activelearning/{strategy}", json={"client_id": user_name}).json()


def open_image(client, image, user_name="", **query):
    """Return about.json from /editing/open, and the PNG members as arrays by their stems."""
    response = client.post("/editing/open", params={"image": image, "client_id": user_name} | query)
    with zipfile.ZipFile(io.BytesIO(response.content)) as members:
        names = [name for name in members.namelist() if name.endswith(".png")]
        arrays = {Path(name).stem: np.array(Image.open(members.open(name))) for name in names}
        return json.loads(members.read("about.json")), arrays


def submit_mask(client, image, mask, user_name=None, reviewed_regions=None, **query):
    """Submit `mask` as a PNG label through an in-process client."""
    params = {"client_id": user_name, "reviewed_regions": reviewed_regions}
    return client.put(
        "/datastore/label",
        params={"image": image} | query,
        files={"label": ("label.png", encode_png_bytes(mask))},
        data={"params": json.dumps(params)},
    )


def find_free_port():
    """Return a TCP port that is unused on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    """Poll `condition` until it returns a true value, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} s"
        time.sleep(0.02)
    return result


def _is_ready(server):
    assert server.process.poll() is None, server.log.read_text()
    try:
        return server.request("GET", "/auth/").ok
    except requests.ConnectionError:
        return False
