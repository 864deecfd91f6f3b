"""ASGI middleware around every route, so that a new route cannot be left unprotected."""

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retina_vessels.errors import AccountError
from retina_vessels.io import MAX_BYTES
from retina_vessels.server import auth, network_policy
from retina_vessels.server.error_responses import ApiError, ErrorCode
from retina_vessels.studies.accounts import User

# The largest image file, plus the multipart framing and the form fields.
MAX_BODY_BYTES = MAX_BYTES + 1_000_000
MAX_PUBLIC_BODY_BYTES = 10_000
_SECURITY_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


class _HttpMiddleware:
    """Passes lifespan events through, and closes WebSocket connections."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.handle_request(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request."""
        raise NotImplementedError


class SecurityHeadersMiddleware(_HttpMiddleware):
    """Forbids browsers to cache, embed or execute a response."""

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Add the security headers to the response."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await self.app(scope, receive, send_with_headers)


class AccessControlMiddleware(_HttpMiddleware):
    """Serves a study's users over TLS or, if it has no accounts, the local machine only."""

    def __init__(self, app: ASGIApp, authenticator: auth.TokenAuthenticator) -> None:
        super().__init__(app)
        self._authenticator = authenticator

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse the request, or set `scope["user"]` to its user or None."""
        try:
            scope["user"] = await self._authorize_request(HTTPConnection(scope))
        except ApiError as error:
            await error.to_response()(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _authorize_request(self, connection: HTTPConnection) -> User | None:
        network_policy.refuse_browser_request(connection)
        route = _get_route(connection.scope)
        try:
            if not self._authenticator.is_enabled():
                network_policy.require_local_client(connection)
                return None
            # Before the public routes: a client calls those first, and must not go on to log in.
            network_policy.require_secure_transport(connection)
            if auth.is_public_route(*route):
                return None
            # On loopback too: a proxy or a tunnel makes any client appear local.
            user = await self._authenticator.authenticate_header(
                connection.headers.get("authorization", ""),
                network_policy.get_peer_address(connection),
            )
        except (AccountError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            detail = f"the study's accounts cannot be read: {cause}"
            raise ApiError(ErrorCode.STORAGE_UNAVAILABLE, detail) from error
        auth.check_role(user, *route)
        return user


class BodyLimitMiddleware(_HttpMiddleware):
    """Applies Starlette's body limit, which is lower on the routes that need no token."""

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Replace Starlette's plain-text 413 response with an `ErrorResponse`."""
        is_public = auth.is_public_route(*_get_route(scope))
        max_bytes = MAX_PUBLIC_BODY_BYTES if is_public else MAX_BODY_BYTES
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start" and message["status"] == 413:
                is_replaced = True
                limit = f"{max_bytes} bytes" if is_public else f"{MAX_BYTES // 10**6} MB"
                error = ApiError(ErrorCode.REQUEST_TOO_LARGE, f"the request exceeds {limit}")
                await error.to_response()(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await RequestBodyLimitMiddleware(self.app, max_bytes)(scope, receive, send_or_replace)


def _get_route(scope: Scope) -> tuple[str, str]:
    return scope["method"], scope["path"].removeprefix(scope.get("root_path", ""))
