"""The Qt transport, against a stub server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.mark.parametrize(("dropped_indices", "expected_status"), [({1}, 200), (range(1, 99), 0)])
def test_post_is_resent_when_reused_connection_closes(
    create_desktop, dropped_indices, expected_status
):
    desktop, contents, responses = create_desktop(), [], []
    from RetinaVesselsLib.client import HttpRequest

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.close_connection = len(contents) in dropped_indices
            contents.append(self.rfile.read(int(self.headers["Content-Length"])))
            if not self.close_connection:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for content in (b"first", b"second"):
            request = HttpRequest("POST", f"http://127.0.0.1:{server.server_port}/", content)
            desktop.panel.transport.send_request(request, responses.append)
            desktop.wait_until_idle()
        server.shutdown()
    assert [response.status for response in responses] == [200, expected_status]
    assert set(contents[1:]) == {b"second"}
