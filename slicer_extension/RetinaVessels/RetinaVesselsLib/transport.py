"""HTTP on Qt's event loop. Python threads stall in Slicer, and a blocking call would freeze it."""

from __future__ import annotations

import ssl
from typing import Any, Callable

import qt

from .client import HttpRequest, HttpResponse

# A server may close an idle connection just as it is reused. Qt then resends GET, PUT and DELETE
# requests this many times; recent releases fail a POST instead.
MAX_RESEND_COUNT = 3


class QtTransport:
    """A `Transport` that calls `before_response` ahead of each response's callback."""

    # Time without progress, not total time, so that a large upload on a slow link completes.
    idle_timeout_seconds = 60.0

    def __init__(self, before_response: Callable[[], None]) -> None:
        self._before_response = before_response
        self._manager = qt.QNetworkAccessManager()
        # Patients' images never go through the system's web proxy.
        self._manager.setProxy(qt.QNetworkProxy(qt.QNetworkProxy.NoProxy))
        # {key: (QNetworkReply, QTimer)}
        self._pending_requests: dict[object, tuple[Any, Any]] = {}
        self._certificate_content = b""
        self._ssl_configuration: Any = None

    @property
    def is_idle(self) -> bool:
        """Whether no request is in progress."""
        return not self._pending_requests

    def set_trusted_certificates(self, content: bytes) -> int:
        """Trust a PEM or DER file's certificates, for this transport's requests only.

        They replace those of the previous call. Returns how many `content` holds.
        """
        if content != self._certificate_content:
            # A cached connection keeps the TLS configuration of its first request.
            self._manager.clearAccessCache()
        self._certificate_content, self._ssl_configuration = content, None
        certificates = _parse_pem(content) or _parse_pem(ssl.DER_cert_to_PEM_cert(content).encode())
        if certificates:
            configuration = qt.QSslConfiguration.defaultConfiguration()
            configuration.setCaCertificates([*configuration.caCertificates(), *certificates])
            self._ssl_configuration = configuration
        return len(certificates)

    def send_request(
        self,
        request: HttpRequest,
        on_response: Callable[[HttpResponse], None],
        resend_count: int = 0,
    ) -> None:
        """Return at once, and call `on_response` exactly once from the event loop."""
        reply = self._start_request(request)
        key, timer, has_certificate_error = object(), qt.QTimer(reply), False
        self._pending_requests[key] = reply, timer
        error_codes: list[Any] = []

        def finish_request(is_timeout: bool) -> None:
            if self._pending_requests.pop(key, None) is None:
                return
            timer.stop()
            if is_timeout:
                reply.abort()
                response = HttpResponse(
                    0, reason=f"timed out after {self.idle_timeout_seconds:g} seconds"
                )
            else:
                response = _read_response(reply, has_certificate_error)
            reply.deleteLater()
            is_closed = qt.QNetworkReply.RemoteHostClosedError in error_codes
            is_unanswered_post = is_closed and request.method == "POST" and not _get_status(reply)
            if is_unanswered_post and resend_count < MAX_RESEND_COUNT:
                self.send_request(request, on_response, resend_count + 1)
                return
            self._before_response()
            on_response(response)

        def restart_timer(*_: Any) -> None:
            if key in self._pending_requests:
                timer.start(int(1000 * self.idle_timeout_seconds))

        def record_certificate_error() -> None:
            nonlocal has_certificate_error
            has_certificate_error = True

        timer.timeout.connect(lambda: finish_request(is_timeout=True))
        reply.finished.connect(lambda: finish_request(is_timeout=False))
        reply.errorOccurred.connect(lambda code: error_codes.append(code))
        reply.sslErrors.connect(record_certificate_error)
        reply.uploadProgress.connect(restart_timer)
        reply.downloadProgress.connect(restart_timer)
        restart_timer()

    def close(self) -> None:
        """Abort all requests, without calling their callbacks."""
        pending_requests, self._pending_requests = self._pending_requests, {}
        for reply, timer in pending_requests.values():
            timer.stop()
            reply.abort()

    def _start_request(self, request: HttpRequest) -> Any:
        """Return the QNetworkReply."""
        qt_request = qt.QNetworkRequest(qt.QUrl(request.url))
        # A redirect could take the token or an image to another host.
        qt_request.setMaximumRedirectsAllowed(0)
        if self._ssl_configuration is not None:
            qt_request.setSslConfiguration(self._ssl_configuration)
        if request.token:
            qt_request.setRawHeader(
                qt.QByteArray(b"Authorization"), qt.QByteArray(f"Bearer {request.token}".encode())
            )
        if request.method == "GET":
            return self._manager.get(qt_request)
        if request.method == "DELETE":
            return self._manager.deleteResource(qt_request)
        qt_request.setHeader(qt.QNetworkRequest.ContentTypeHeader, request.content_type)
        send_content = self._manager.put if request.method == "PUT" else self._manager.post
        return send_content(qt_request, qt.QByteArray(request.content))


def _parse_pem(content: bytes) -> list[Any]:
    certificates = qt.QSslCertificate.fromData(qt.QByteArray(content))
    return [certificate for certificate in certificates if not certificate.isNull()]


def _get_status(reply: Any) -> int:
    """Return the HTTP status, or 0 if no header has arrived."""
    return int(reply.attribute(qt.QNetworkRequest.HttpStatusCodeAttribute) or 0)


def _read_response(reply: Any, has_certificate_error: bool) -> HttpResponse:
    status = _get_status(reply)
    content = bytes(reply.readAll().data())
    is_truncated = len(content) < int(reply.header(qt.QNetworkRequest.ContentLengthHeader) or 0)
    return HttpResponse(
        0 if is_truncated else status, content, reply.errorString(), has_certificate_error
    )
