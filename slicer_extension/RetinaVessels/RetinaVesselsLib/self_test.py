"""Checks that require the desktop application. They need no server and change no study."""

from __future__ import annotations

import time
from typing import Any, Callable

import numpy as np
import qt
import slicer

from .anatomy_overlay import CLASSES_NODE_NAME
from .anatomy_schemas import AnatomyReport, ClassMap, Disc, Landmarks, OpenedAnatomy
from .client import Client, HttpRequest, HttpResponse
from .drafts import DraftStore
from .editing_session import EditingSession
from .panel import Panel
from .schemas import OpenedImage, Prediction
from .slice_view import ViewPosition

HEIGHT_PX = 240
WIDTH_PX = 320
TIMEOUT_SECONDS = 10


def check_editing(panel: Panel, drag_mouse: Callable[[ViewPosition, ViewPosition], None]) -> None:
    """Check orientation, brushes, drafts, undo and anatomy. `drag_mouse` uses the left button."""
    probability = np.zeros((HEIGHT_PX, WIDTH_PX), np.uint8)
    probability[40:46, 20:200] = 255
    pixels = np.array([200, 90, 50], np.uint8) - probability[..., None] // 8
    image = OpenedImage("self-test", "", pixels, Prediction(probability, 128))
    drafts = DraftStore(panel.host.drafts_directory, "self-test")
    session = EditingSession(image, Client(panel.transport, "", ""), drafts, panel)
    scene, buttons = panel.editor.scene, panel.widgets.buttons
    to_position = panel.editor.slice_view.to_view_position

    def check_brush(tool: str, row: int, expected: bool) -> None:
        buttons[tool].click()
        drag_mouse(to_position((80, row)), to_position((120, row)))
        _wait_until(
            lambda: session.annotation.vessels.mask[row, 100] == expected,
            f"The {tool} tool did not set pixel (100, {row}) to {expected}.",
        )

    was_anatomy_enabled = panel.logic.is_anatomy_enabled
    panel.logic.session, panel.logic.is_anatomy_enabled = session, False
    try:
        panel.update_image()
        assert np.array_equal(scene.read_mask(), probability > 0), "The segment is not the mask."
        (left, top), (right, bottom) = to_position((0, 0)), to_position((WIDTH_PX, HEIGHT_PX))
        assert left < right and top > bottom, "The photograph is mirrored or rotated."
        check_brush("paint", 150, expected=True)
        check_brush("erase", 43, expected=False)
        session.save_draft()
        assert drafts.load_draft(image.image_id, image.image_hash), "No draft was saved."
        while buttons["undo"].enabled:
            buttons["undo"].click()
        assert np.array_equal(scene.read_mask(), probability > 0), "Undo did not restore the mask."
        _check_anatomy(panel, drag_mouse)
    finally:
        buttons["trace"].click()
        drafts.delete_draft(image.image_id, image.image_hash)
        panel.logic.session, panel.logic.is_anatomy_enabled = None, was_anatomy_enabled
        panel.update_image()


def check_network(panel: Panel) -> None:
    """Send every byte value to a listener on loopback, and receive it back."""
    content, listener, received = bytes(range(256)), qt.QTcpServer(), bytearray()
    # PythonQt would interpret an address string as the raw bytes of an IPv6 address.
    loopback = qt.QHostAddress(qt.QHostAddress.LocalHost)
    assert listener.listen(loopback, 0), "Cannot listen on 127.0.0.1."
    responses: list[HttpResponse] = []
    url = f"http://127.0.0.1:{listener.serverPort()}/"
    request = HttpRequest("PUT", url, content, "application/octet-stream", "token")
    panel.transport.send_request(request, responses.append)
    _wait_until(listener.hasPendingConnections, f"No request arrived at {url}.")
    socket = listener.nextPendingConnection()

    def receive_request() -> bool:
        received.extend(socket.readAll().data())
        return received.endswith(content)

    _wait_until(receive_request, "The request's content was altered.")
    assert b"bearer token" in received.lower(), "The request has no Authorization header."
    assert qt.QSslSocket.supportsSsl(), "This Slicer has no TLS support."
    socket.write(qt.QByteArray(b"HTTP/1.1 200 OK\r\nContent-Length: 256\r\n\r\n" + content))
    _wait_until(lambda: responses, f"No response arrived from {url}.")
    listener.close()
    assert (responses[0].status, responses[0].content) == (200, content), "The response differs."


def _check_anatomy(panel: Panel, drag_mouse: Callable[[ViewPosition, ViewPosition], None]) -> None:
    session, scene = panel.logic.get_session(), panel.editor.scene
    mask = session.annotation.vessels.mask
    artery = mask & (np.arange(WIDTH_PX) < WIDTH_PX // 2)
    classes = ClassMap.from_masks(artery, mask & ~artery, mask)
    landmarks = Landmarks(Disc.from_circle((100, 100), 30))
    session.anatomy.load_anatomy(OpenedAnatomy(classes, landmarks, AnatomyReport()))
    panel.logic.is_anatomy_enabled = True
    panel.update_anatomy()
    arguments = scene.get_node(CLASSES_NODE_NAME), "artery", scene.red_free_volume
    segment = slicer.util.arrayFromSegmentBinaryLabelmap(*arguments)[0] > 0
    assert np.array_equal(segment, artery), "The artery segment is not the artery mask."
    panel.widgets.buttons["fovea"].click()
    position = panel.editor.slice_view.to_view_position((200, 120))
    drag_mouse(position, position)
    _wait_until(lambda: session.anatomy.state.landmarks.fovea, "A click did not place the fovea.")


def _wait_until(condition: Callable[[], Any], error_message: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, error_message
        slicer.app.processEvents()
