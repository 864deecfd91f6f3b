"""Token authentication and role checks for a study with accounts."""

import math
import time
from dataclasses import dataclass

import anyio
from cachetools import TTLCache
from starlette.routing import compile_path

from retina_vessels.server.error_responses import ApiError, ErrorCode
from retina_vessels.studies.accounts import Accounts, User

PUBLIC_ROUTES = ("GET /auth", "POST /auth/token")
# A route that is not listed, and so any new one, requires the lead role.
GRADER_ROUTES = (
    *("GET /", "GET /openapi.json", "HEAD /openapi.json", "GET /info"),
    *("GET /auth/token/valid", "GET /datastore"),
    *("GET /datastore/image", "HEAD /datastore/image", "PUT /datastore/image", "PUT /datastore"),
    *("GET /datastore/label", "HEAD /datastore/label", "PUT /datastore/label"),
    *("GET /datastore/image/info", "PUT /datastore/image/info", "PUT /datastore/image/ungradable"),
    *("GET /datastore/label/info", "PUT /datastore/label/info", "GET /datastore/label/history"),
    *("POST /activelearning/{strategy}", "POST /infer/{model}", "GET /editing/enhanced"),
    *("POST /editing/open", "POST /editing/trace", "POST /editing/remove"),
    *("POST /anatomy/open", "POST /anatomy/class", "PUT /anatomy/label"),
    *("GET /measure", "POST /measure", "GET /train", "GET /versions", "PUT /session"),
    "GET /versions/{model}/progress",
)
_GRADER_ROUTE_PATTERNS = [compile_path(f"/{route}".rstrip("/"))[0] for route in GRADER_ROUTES]
_CHALLENGE_HEADERS = {"WWW-Authenticate": "Bearer"}

# Failed logins per IP address before throttling starts.
MAX_UNTHROTTLED_FAILURES = 3
# Each further failure lengthens the response delay by this much.
DELAY_INCREMENT_SECONDS = 0.5
MAX_DELAY_SECONDS = 8
FAILURE_TTL_SECONDS = 600
MAX_TRACKED_ADDRESSES = 10_000


def is_public_route(method: str, path: str) -> bool:
    """Return whether the route is served without a token."""
    return f"{method} {path.rstrip('/')}" in PUBLIC_ROUTES


def check_role(user: User, method: str, path: str) -> None:
    """Raise `ApiError` unless the role of `user` permits the route."""
    route = f"/{method} {path}".rstrip("/")
    if user.role != "lead" and not any(p.fullmatch(route) for p in _GRADER_ROUTE_PATTERNS):
        raise ApiError(
            ErrorCode.LEAD_REQUIRED, f"only a lead may do that, and {user.name} is a grader"
        )


@dataclass
class _FailureHistory:
    count: int = 0
    # The monotonic time at which the last delayed response is due.
    last_response_time: float = 0


class TokenAuthenticator:
    """Resolves tokens to users, and throttles failed logins per IP address.

    A valid token is never delayed, so failures cannot lock out the users who share a proxy.
    """

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._failures: TTLCache[str, _FailureHistory] = TTLCache(
            MAX_TRACKED_ADDRESSES, FAILURE_TTL_SECONDS
        )

    def is_enabled(self) -> bool:
        """Return whether the study has accounts."""
        return self._accounts.list_users() is not None

    async def authenticate_header(self, authorization: str, address: str) -> User:
        """Return the user of an `Authorization: Bearer` header, or raise `ApiError`."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            detail = "this study has accounts: log in with your name and token"
            raise ApiError(ErrorCode.LOGIN_REQUIRED, detail, _CHALLENGE_HEADERS)
        return await self.authenticate_token(token, address)

    async def authenticate_token(self, token: str, address: str, name: str | None = None) -> User:
        """Return the user who owns `token`, and has `name` if given, or raise `ApiError`."""
        user = self._accounts.find_user_by_token(token)
        if user and (name is None or user.is_named(name)):
            return user
        await self._throttle_address(address)
        detail = "the name or the token is wrong, or no longer valid"
        raise ApiError(ErrorCode.INVALID_CREDENTIALS, detail, _CHALLENGE_HEADERS)

    async def _throttle_address(self, address: str) -> None:
        """Delays accumulate per address, so concurrent attempts are no faster than serial ones."""
        failures = self._failures[address] = self._failures.get(address, _FailureHistory())
        failures.count += 1
        if (excess_count := failures.count - MAX_UNTHROTTLED_FAILURES) <= 0:
            return
        now = time.monotonic()
        if (backlog_seconds := failures.last_response_time - now) > MAX_DELAY_SECONDS:
            retry_seconds = math.ceil(backlog_seconds)
            raise ApiError(
                ErrorCode.TOO_MANY_FAILED_LOGINS,
                f"too many failed logins: try again in {retry_seconds} seconds",
                {"Retry-After": str(retry_seconds)},
            )
        delay_seconds = min(DELAY_INCREMENT_SECONDS * excess_count, MAX_DELAY_SECONDS)
        failures.last_response_time = max(now, failures.last_response_time) + delay_seconds
        await anyio.sleep(failures.last_response_time - now)
