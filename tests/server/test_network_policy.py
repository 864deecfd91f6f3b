"""Which peers are served. Remote addresses exist only in the in-process ASGI scope."""

import pytest
from starlette.testclient import TestClient
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from retina_vessels.server.routes import ROUTERS
from retina_vessels.studies import Study
from servers import REMOTE_ADDRESS, create_client

REMOTE_ADDRESSES = [REMOTE_ADDRESS, "2001:db8::7", f"::ffff:{REMOTE_ADDRESS}"]
ROUTES = [("GET", "/openapi.json")] + [
    (method, route.path)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
]
FORWARDED = {"X-Forwarded-For": REMOTE_ADDRESS}


@pytest.fixture(scope="module")
def study_with_token(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    return study, study.accounts.add("lead", "lead")


def create_uvicorn_client(study, peer, base_url):
    """Return a client whose proxy headers are processed as by uvicorn's defaults."""
    app = ProxyHeadersMiddleware(create_client(study).app, "127.0.0.1,::1")
    return TestClient(app, base_url, client=(peer, 1))


def collect_outcomes(client, headers):
    """Return the set of (status, code) over all routes. A HEAD response has no body."""
    replies = [client.request(*route, headers=headers) for route in ROUTES]
    return {(reply.status_code, reply.json()["code"]) for reply in replies if reply.content}


@pytest.mark.parametrize("peer", REMOTE_ADDRESSES)
def test_study_without_accounts_refuses_remote_peer_on_every_route(peer, tmp_path):
    client = create_uvicorn_client(Study(tmp_path), peer, "https://localhost")
    outcomes = collect_outcomes(client, {"X-Forwarded-For": "127.0.0.1"})
    assert outcomes == {(403, "remote_client_refused")}
    assert "SSH tunnel" in client.get("/info/").json()["detail"]


@pytest.mark.parametrize("peer", REMOTE_ADDRESSES)
def test_study_with_accounts_refuses_remote_plaintext_on_every_route(study_with_token, peer):
    study, token = study_with_token
    client = create_uvicorn_client(study, peer, "http://gpu.example")
    for headers in ({}, {"Authorization": f"Bearer {token}"}):
        assert collect_outcomes(client, headers) == {(403, "tls_required")}
    reply = client.get("/auth/")
    assert "--certificate" in reply.json()["detail"]
    assert "www-authenticate" not in reply.headers


@pytest.mark.parametrize(
    ("peer", "base_url", "headers", "expected_status"),
    [
        ("127.0.0.1", "http://127.0.0.1", {}, 200),
        ("::1", "http://localhost", {}, 200),
        ("::ffff:127.0.0.1", "http://localhost", {}, 200),
        (REMOTE_ADDRESS, "https://gpu.example", {}, 200),
        # A local proxy that terminates TLS, that reports no scheme, and that reports plaintext.
        ("127.0.0.1", "http://127.0.0.1", FORWARDED | {"X-Forwarded-Proto": "https"}, 200),
        ("127.0.0.1", "http://127.0.0.1", FORWARDED | {"Host": "gpu.example"}, 200),
        ("127.0.0.1", "http://127.0.0.1", FORWARDED | {"X-Forwarded-Proto": "http"}, 403),
        # Proxy headers from a remote peer are not trusted.
        (REMOTE_ADDRESS, "http://192.0.2.1", {"X-Forwarded-Proto": "https"}, 403),
        (REMOTE_ADDRESS, "http://192.0.2.1", {"X-Forwarded-For": "127.0.0.1"}, 403),
        (REMOTE_ADDRESS, "http://127.0.0.1", {}, 403),
    ],
)
def test_transport_policy_by_peer_and_proxy_headers(
    study_with_token, peer, base_url, headers, expected_status
):
    study, token = study_with_token
    client = create_uvicorn_client(study, peer, base_url)
    reply = client.get("/auth/token/valid", headers=headers | {"Authorization": f"Bearer {token}"})
    assert reply.status_code == expected_status
