"""The application's lifecycle, OpenAPI document and error responses."""

import threading

import pytest
from starlette.testclient import TestClient

from helpers import make_fundus, save_image
from retina_vessels.server.background import PeriodicTask
from retina_vessels.server.error_responses import HTTP_STATUS_BY_CODE, ErrorCode
from retina_vessels.studies import Study
from servers import create_client, wait_until

# They answer with a JSON null.
ROUTES_WITHOUT_BODY = {
    "/datastore/image/ungradable",
    "/datastore/image/info",
    "/datastore/label/info",
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    save_image(root / "eye.png", make_fundus())
    save_image(root / "blank.png", make_fundus() * 0)
    (root / "damaged.png").write_bytes((root / "eye.png").read_bytes()[:9000])
    return create_client(Study(root))


def list_thread_names():
    return {thread.name for thread in threading.enumerate()}


def test_lifespan_starts_and_stops_background_threads(tmp_path):
    client, expected = create_client(Study(tmp_path)), {"scanning", "scoring", "style selection"}
    assert not expected & list_thread_names()
    with client:
        assert expected <= list_thread_names()
    assert not expected & list_thread_names()


def test_periodic_task_repeats_while_work_is_pending():
    calls = []
    task = PeriodicTask("counting", lambda: calls.append(None) or len(calls) < 100)
    task.start()
    wait_until(lambda: len(calls) >= 100)
    task.stop()
    assert "counting" not in list_thread_names()


def test_create_app_instances_are_independent(api, tmp_path):
    other = create_client(Study(tmp_path))
    assert [client.get("/datastore/").json()["total"] for client in (api, other)] == [3, 0]


def test_openapi_declares_every_response(api):
    document = api.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            responses = operation["responses"]
            assert "422" not in responses
            assert "ErrorResponse" in str(responses["4XX"])
            if method != "head" and not (method == "put" and path in ROUTES_WITHOUT_BODY):
                schema = str(responses["200"]["content"])
                assert "$ref" in schema or "binary" in schema, (method, path)
    assert document["components"]["schemas"]["ErrorCode"]["enum"] == list(HTTP_STATUS_BY_CODE)
    assert set(HTTP_STATUS_BY_CODE) == set(ErrorCode)


@pytest.mark.parametrize(
    ("route", "body", "expected_status", "expected_code"),
    [
        ("GET /no/such/route", None, 404, "not_found"),
        ("GET /datastore/image?image=absent", None, 404, "not_found"),
        ("POST /editing/open?image=eye&model=absent", None, 404, "not_found"),
        ("DELETE /info/", None, 405, "method_not_allowed"),
        ("GET /datastore/image", None, 422, "invalid_request"),
        ("POST /editing/open?image=damaged", None, 422, "invalid_image"),
        ("POST /editing/open?image=blank", None, 422, "not_a_fundus"),
        ("POST /editing/trace?image=eye", {"start": (-9, 0), "end": (9, 9)}, 422, "edit_failed"),
        ("POST /measure/?image=eye&picture=other", {"mask": ""}, 409, "conflict"),
        ("POST /measure/?image=eye", {"mask": ""}, 422, "invalid_request"),
        ("POST /train/", None, 422, "insufficient_data"),
    ],
)
def test_error_response_has_code(api, route, body, expected_status, expected_code):
    reply = api.request(*route.split(), json=body)
    error = reply.json()
    assert (reply.status_code, error["code"]) == (expected_status, expected_code)
    assert error["detail"]
    assert error.get("can_force", False) == (expected_code == "not_a_fundus")


def test_unexpected_exception_gives_code_without_message(tmp_path, monkeypatch):
    study = Study(tmp_path)
    client = TestClient(
        create_client(study).app, "http://localhost", False, client=("127.0.0.1", 1)
    )
    monkeypatch.setattr(study, "count_images", lambda: {}["private text"])
    reply = client.get("/info/")
    assert (reply.status_code, reply.json()["code"]) == (500, "internal_error")
    assert "private text" not in reply.text


def test_body_limit_applies_to_chunked_request(api):
    chunks = iter([b"username=" + b"x" * 6000] * 2)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = api.post("/auth/token", content=chunks, headers=headers)
    assert (reply.status_code, reply.json()["code"]) == (413, "request_too_large")
