import contextlib
import ctypes.util
import importlib
import itertools
import shutil
import signal
import sys

import numpy as np
import pytest

from helpers import make_fundus, save_image
from servers import run_server

DEBIAN_PACKAGES_BY_LIBRARY = {
    "EGL": "libegl1",
    "EGL_mesa": "libegl-mesa0 libgl1-mesa-dri",
    "GL": "libgl1",
    "xkbcommon": "libxkbcommon0",
    "dbus-1": "libdbus-1-3",
    "fontconfig": "libfontconfig1",
    "glib-2.0": "libglib2.0-0",
    "gssapi_krb5": "libgssapi-krb5-2",
}
_test_indices = itertools.count()


@pytest.fixture(scope="session")
def harness():
    missing_packages = [
        package
        for library, package in DEBIAN_PACKAGES_BY_LIBRARY.items()
        if not ctypes.util.find_library(library)
    ]
    if missing_packages and sys.platform == "linux":
        command = f"apt-get install {' '.join(missing_packages)}"
        pytest.fail(f"Slicer's core libraries require: {command}", pytrace=False)
    return importlib.import_module("offscreen_view")


@pytest.fixture(scope="session")
def view(harness):
    return harness.OffscreenView()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("grading")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """The shared server, with three new photographs and none from an earlier test."""
    return replace_photographs(shared_server, count=3)


@pytest.fixture(scope="module")
def single_image_server(shared_server):
    """For a module that submits nothing: its one photograph is segmented only once."""
    return replace_photographs(shared_server, count=1)


def replace_photographs(shared_server, count):
    for previous_directory in shared_server.study.glob("test_*"):
        shutil.rmtree(previous_directory)
    test_index = next(_test_indices)
    directory = shared_server.study / f"test_{test_index}"
    files = {"a.png": {}, "b + <i>é.jpg": {"dpi": (300, 300), "quality": 95}, "c.png": {}}
    for variant, (file_name, options) in enumerate(list(files.items())[:count]):
        pixels = make_fundus(variant).copy()
        # Labels follow identical pixels, so each test's photographs differ in one corner.
        pixels[:8, :8] = np.random.default_rng(test_index).integers(0, 24, (8, 8, 1))
        save_image(directory / file_name, pixels, **options)
    shared_server.image_ids = sorted(
        image_id for image_id in shared_server.list_images() if image_id.startswith("test_")
    )
    return shared_server


@pytest.fixture
def create_desktop(view, tmp_path, monkeypatch):
    from fake_desktop import FakeDesktop

    desktops, slot_errors = [], []
    # Qt only prints an exception in a slot, so it is collected here to fail the test.
    monkeypatch.setattr(sys, "excepthook", lambda _, error, __: slot_errors.append(error))

    def create():
        desktops.append(FakeDesktop(view, tmp_path))
        return desktops[-1]

    yield create
    for desktop in desktops:
        # Aborting a request does not stop the server, which would run it during the next test.
        desktop.wait_until_idle()
        desktop.close()
    if slot_errors:
        raise slot_errors[0]


@pytest.fixture
def desktop(create_desktop, server):
    """Connected, with the first image open and the second prefetched."""
    desktop = create_desktop()
    desktop.connect_server(server.url)
    desktop.select_item(desktop.widgets.strategy_box, "first")
    desktop.press_key("N")
    desktop.wait_until_idle()
    assert desktop.image_id == server.image_ids[0], desktop.status_text
    return desktop


@pytest.fixture
def suspend_server(server, desktop):
    """A context manager that stalls the server. With `timeout_seconds`, requests time out."""

    @contextlib.contextmanager
    def suspend(timeout_seconds=60):
        transport = desktop.panel.transport
        original_timeout = transport.idle_timeout_seconds
        transport.idle_timeout_seconds = timeout_seconds
        server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.process.send_signal(signal.SIGCONT)
            transport.idle_timeout_seconds = original_timeout

    return suspend


@pytest.fixture
def download_label(server):
    """A function that returns an image's stored label as H×W bool."""
    from RetinaVesselsLib.schemas import decode_image

    return lambda image_id: (
        decode_image(server.request("GET", "/datastore/label", label=image_id).content) > 0
    )
