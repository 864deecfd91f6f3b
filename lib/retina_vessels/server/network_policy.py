"""Which connections are served, by peer address, transport and browser headers."""

import ipaddress
import re

from starlette.requests import HTTPConnection

from retina_vessels.server.error_responses import ApiError, ErrorCode


def get_peer_address(connection: HTTPConnection) -> str:
    """Return the client's IP address, or "" if it is unknown.

    For a connection from a trusted proxy, by default one on loopback, uvicorn has already replaced
    the address and the scheme with `X-Forwarded-For` and `X-Forwarded-Proto`.
    """
    return connection.client.host if connection.client else ""


def is_loopback_address(text: str) -> bool:
    """Return whether `text` is an IPv4, IPv6 or IPv4-mapped loopback address."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def refuse_browser_request(connection: HTTPConnection) -> None:
    """Raise `ApiError` if a web page of another origin made the request."""
    headers = connection.headers
    is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    own_origin = f"{connection.scope['scheme']}://{headers.get('host')}"
    if is_cross_site or headers.get("origin") not in (None, own_origin):
        raise ApiError(ErrorCode.BROWSER_REFUSED, "web pages may not use this server")


def require_local_client(connection: HTTPConnection) -> None:
    """Raise `ApiError` unless the client is on this machine. For a study without accounts."""
    if not is_loopback_address(get_peer_address(connection)):
        raise ApiError(
            ErrorCode.REMOTE_CLIENT_REFUSED,
            "this study holds patients' images and has no accounts, so it is served only to its "
            "own machine; add accounts with `retina-vessels users add`, or open an SSH tunnel",
        )
    # DNS rebinding: a page can resolve its domain to 127.0.0.1, but `Host` still names the domain.
    if not _is_local_host_header(connection.headers.get("host", "")):
        raise ApiError(ErrorCode.INVALID_HOST, "address this server as localhost or 127.0.0.1")


def require_secure_transport(connection: HTTPConnection) -> None:
    """Raise `ApiError` if a remote client uses plain HTTP. For a study with accounts."""
    if not (
        connection.scope["scheme"] == "https"
        or is_loopback_address(get_peer_address(connection))
        or _is_local_proxy_without_scheme(connection)
    ):
        raise ApiError(
            ErrorCode.TLS_REQUIRED,
            "plain HTTP would send tokens and patients' images across the network unencrypted, so "
            "other machines must use HTTPS; start the server with --certificate (--ssl_certfile "
            "under `monailabel start_server`) or behind a TLS proxy, or open an SSH tunnel",
        )


def _is_local_proxy_without_scheme(connection: HTTPConnection) -> bool:
    """Apache, for one, reports the client's address but not its scheme.

    uvicorn has overwritten the proxy's own address by now. A connection that was accepted on a
    loopback address nevertheless originates on this machine.
    """
    headers, server = connection.headers, connection.scope.get("server")
    return (
        "x-forwarded-for" in headers
        and "x-forwarded-proto" not in headers
        and server is not None
        and is_loopback_address(server[0])
    )


def _is_local_host_header(host: str) -> bool:
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.]+))(?::\d+)?", host.lower())
    name = (match[1] or match[2]) if match else ""
    # `monailabel start_server` prints 0.0.0.0 as the address to connect to.
    return name in ("localhost", "0.0.0.0") or is_loopback_address(name)
