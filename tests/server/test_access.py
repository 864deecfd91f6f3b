import http.client
import json
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import encode_png_bytes, make_block_mask, make_fundus
from servers import PLATFORM_COMMAND, run_server


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "page.example"},
        {"Host": "localhost.page.example:8000"},
        {"Host": "page.example@127.0.0.1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"X-Forwarded-For": "192.0.2.7"},
    ],
)
def test_access_refuses_web_pages_and_proxied_remote_clients(server, headers):
    for method in ("GET", "OPTIONS"):
        reply = server.request(method, "/info/", headers=headers)
        assert reply.status_code == 403
        assert not any(name.lower().startswith("access-control") for name in reply.headers)


@pytest.mark.parametrize(
    "route",
    [
        "GET /proxy/dicom/wado/x",
        "PUT /session/",
        "GET /model/lea_unet_fast",
        "PUT /model/lea_unet_fast",
        "GET /logs/",
        "GET /logs/gpu",
        "POST /reload",
        "POST /batch/infer/lea_unet_fast",
        "POST /scoring/",
        "POST /infer/wsi/lea_unet_fast",
        "GET /ohif/index.html",
        "GET /static/favicon.ico",
        "GET /docs",
        "GET /train/?check_if_running=true",
    ],
)
def test_unsupported_upstream_route_is_not_found(server, route):
    reply = server.request(*route.split())
    assert (reply.status_code, reply.json()["code"]) == (404, "not_found")


def test_request_cannot_name_path_outside_study(server):
    private = server.study.parent / "private.png"
    for name in (str(private), "../private.png", "../private", "_study/study.json"):
        params = {"params": json.dumps({"image": name})}
        replies = [
            server.request("POST", "/infer/lea_unet_fast", image=name),
            server.request("POST", "/infer/lea_unet_fast", image="nobody", data=params),
            server.request("GET", "/datastore/image", image=name),
            server.request("GET", "/datastore/label", label="plain", tag=name),
            server.request("DELETE", "/datastore/image", id=name),
            server.request(
                "PUT",
                "/datastore/image",
                image=name,
                files={"file": encode_png_bytes(make_fundus())},
            ),
            server.submit(name, make_block_mask(1)),
            server.submit("plain", make_block_mask(1), tag=name),
        ]
        assert {reply.status_code for reply in replies} <= {404, 422}

    params = {
        "result_file": str(private),
        "output_dir": str(private.parent),
        "model_path": str(private),
    }
    assert server.request(
        "POST", "/infer/lea_unet_fast", image="plain", data={"params": json.dumps(params)}
    ).ok
    header = f"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 64 64\ndata file: {private}\n\n"
    reply = server.request("PUT", "/datastore/image", files={"file": ("a.nhdr", header)})
    assert "detached header" in reply.json()["detail"]
    assert sorted(server.study.parent.iterdir()) == [server.study, private]


def test_upload_ignores_directory_in_file_name(server):
    reply = server.request(
        "PUT",
        "/datastore/image",
        files={"file": ("../../up.v2.png", encode_png_bytes(make_fundus()))},
    )
    assert reply.json() == {"image": "up.v2"}
    assert (server.study / "up.v2.png").is_file()


def test_body_limit_refuses_oversized_request_before_upload(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    headers = {"Content-Length": str(10**9), "Content-Type": "multipart/form-data; boundary=x"}
    connection.request("PUT", "/datastore/image", headers=headers)
    reply = connection.getresponse()
    assert (reply.status, json.load(reply)["code"]) == (413, "request_too_large")


@pytest.fixture
def private_server(tmp_path):
    """The fuzzer's generated grader names would hold every image of the shared server."""
    with run_server(tmp_path / "study", "--host", "127.0.0.1", command=PLATFORM_COMMAND) as server:
        yield server


def test_fuzzing_finds_no_server_error(private_server, tmp_path):
    """Half of the cases name a real image and model, or they would all end at 404."""
    server = private_server
    assert server.request(
        "PUT", "/datastore/image", image="fuzzed", files={"file": encode_png_bytes(make_fundus())}
    ).ok
    assert server.submit("fuzzed", make_block_mask(1)).ok
    valid_parameters = """[parameters]
        image = "fuzzed"
        "query.label" = "fuzzed"
        model = "lea_unet_fast"
        strategy = "first"
    """
    for config in (valid_parameters, ""):
        (tmp_path / "schemathesis.toml").write_text(config)
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        options = [
            "--checks=not_a_server_error",
            "--phases=fuzzing",
            "--max-examples=15",
            "--seed=0",
        ]
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
