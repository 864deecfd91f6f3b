import io
import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from monailabel.client import MONAILabelClient

from helpers import encode_png_bytes, make_block_mask, make_fundus, run_cli, save_image
from retina_vessels.errors import RetinaVesselsError
from retina_vessels.server import auth
from retina_vessels.studies import Study
from servers import PLATFORM_COMMAND, REMOTE_ADDRESS, create_client, invoke_command, run_server

PUBLIC_ROUTES = {("GET", "/auth/"), ("POST", "/auth/token")}
LEAD_ROUTES = {
    *(("POST", "/train/"), ("POST", "/train/{model}"), ("DELETE", "/train/")),
    *(("PUT", "/versions/{model}"), ("POST", "/versions/{model}/rollback")),
    *(("DELETE", "/datastore/"), ("DELETE", "/datastore/image"), ("DELETE", "/datastore/label")),
    *(("POST", "/datastore/image/restore"), ("POST", "/datastore/label/restore")),
    ("GET", "/datastore/dataset"),
    *(("GET", f"/double-grading/{name}") for name in ("", "agreement", "pair")),
    *(("PUT", f"/double-grading/{name}") for name in ("", "adjudication")),
}


def iter_routes(routes):
    for route in routes:
        if hasattr(route, "methods"):
            yield from ((method, route.path) for method in route.methods)
        else:
            yield from iter_routes(route.original_router.routes)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """The users are added while `monailabel start_server` is running."""
    root = tmp_path_factory.mktemp("team")
    for variant in range(3):
        save_image(root / f"{variant}.jpg", make_fundus(variant))
    with run_server(root, "--host", "127.0.0.1", command=PLATFORM_COMMAND) as server:
        assert server.request("GET", "/info/").ok
        grader, lead = (
            server.as_user(run_cli("users", "add", *arguments, "--studies", root).stdout.strip())
            for arguments in (["Zoë G"], ["lead", "--role", "lead"])
        )
        yield SimpleNamespace(anonymous=server, grader=grader, lead=lead, study=Study(root))


def test_every_route_enforces_its_role(team):
    table = set(iter_routes(create_client(team.study).app.routes))
    assert table > PUBLIC_ROUTES | LEAD_ROUTES | {
        ("GET", "/openapi.json"),
        ("GET", "/datastore/image"),
    }

    def filter_by_status(server, routes, status):
        return {
            (method, path)
            for method, path in routes
            if server.request(method, re.sub(r"{.*}", "x", path)).status_code == status
        }

    protected = table | {("GET", "/logs/"), ("GET", "/no/such/route")}
    assert filter_by_status(team.anonymous, protected, 401) == protected - PUBLIC_ROUTES
    assert filter_by_status(team.grader, table, 403) == LEAD_ROUTES
    assert not filter_by_status(team.grader, table, 401)
    assert not filter_by_status(team.lead, table, 401) | filter_by_status(team.lead, table, 403)


def test_upstream_client_logs_in_and_cannot_impersonate(team, tmp_path):
    client = MONAILabelClient(team.anonymous.url, str(tmp_path), client_id="somebody else")
    assert client.auth_enabled()
    assert not client.auth_valid_token()
    client.update_auth(client.auth_token(" zoë g", team.grader.token + "\n"))
    assert client.auth_valid_token()
    image = client.next_sample("first", {})["id"]
    result, _ = client.infer("lea_unet_fast", image, {})
    client.save_label(image, result)
    assert team.lead.submit(image, make_block_mask(1), user_name="Zoë G").ok
    assert team.lead.request("POST", "/datastore/label/restore", image=image, version=1).ok

    history = team.grader.request("GET", "/datastore/label/history", image=image).json()
    assert [version["who"] for version in history] == ["Zoë G", "lead", "lead"]
    assert history[0]["started_from"] == "lea_unet_fast"
    assert team.lead.request("PUT", "/datastore/image/ungradable", image="2").ok
    status = invoke_command("status", "--studies", team.anonymous.study)
    assert re.search(r"Zoë G +1 +0 +0 ", status)
    assert re.search(r"lead +0 +0 +1 ", status)
    # As the upstream plug-in downloads it.
    assert team.anonymous.request("GET", "/datastore/image", image=image).status_code == 401


def test_concurrent_graders_of_one_image_are_warned(team):
    def open_image(user):
        parts = zipfile.ZipFile(
            io.BytesIO(user.request("POST", "/editing/open", image="1").content)
        )
        return json.loads(parts.read("about.json"))

    first, second = open_image(team.grader), open_image(team.lead)
    assert (first["held_by"], second["held_by"]) == (None, "Zoë G")
    assert "warning" not in team.grader.submit("1", make_block_mask(1), replaces=0).json()
    assert "Zoë G submitted meanwhile" in team.lead.submit("1", make_block_mask(2), replaces=0).text


def test_grader_cannot_restore_image_by_uploading_it(team):
    upload = {"image": "withdrawn", "files": {"file": encode_png_bytes(make_fundus(5))}}
    assert team.grader.request("PUT", "/datastore/image", **upload).ok
    assert team.lead.request("DELETE", "/datastore/image", id="withdrawn").ok
    assert team.grader.request("PUT", "/datastore/image", **upload).status_code == 409
    assert "withdrawn" not in team.lead.list_images()


def test_token_is_not_stored_listed_or_logged(team):
    root = team.anonymous.study
    login = {"username": "lead", "password": team.lead.token}
    assert team.anonymous.request("POST", "/auth/token", data=login).ok
    listed = invoke_command("users", "list", "--studies", root)
    assert re.search(r"Zoë G +grader", listed)
    files = [path for path in (*root.rglob("*"), team.anonymous.log) if path.is_file()]
    for content in (listed.encode(), *(path.read_bytes() for path in files)):
        assert team.lead.token.encode() not in content
        assert team.grader.token.encode() not in content


def test_removed_user_is_refused_immediately(team):
    visitor = team.anonymous.as_user(team.study.accounts.add("visitor", "grader"))
    assert visitor.request("GET", "/info/").ok
    assert run_cli("users", "remove", "Visitor", "--studies", team.anonymous.study).returncode == 0
    assert visitor.request("GET", "/info/").status_code == 401


def test_remote_client_requires_token(tmp_path):
    study = Study(tmp_path)
    client = create_client(study, REMOTE_ADDRESS, "https://gpu.example")
    assert client.get("/auth/").status_code == 403
    token = study.accounts.add("grader", "grader")
    login = {"Authorization": f"Bearer {token}"}
    assert client.get("/auth/token/valid", headers=login).json()["name"] == "grader"
    assert client.get("/", params={"token": token}).status_code == 401
    assert client.get("/", headers=login | {"Origin": "https://page.example"}).status_code == 403
    assert (
        client.post("/auth/token", data={"username": "lead", "password": token}).status_code == 401
    )
    assert client.post("/auth/token", data={"username": "x" * 20_000}).status_code == 413


@pytest.mark.parametrize("content", ["", "{}", '{"format": 2, "users": []}', None])
def test_damaged_or_empty_account_file_denies_access(tmp_path, content):
    study = Study(tmp_path)
    study.accounts.add("grader", "grader")
    study.accounts.remove("grader")
    if content is not None:
        study.accounts.path.write_text(content)
    reply = create_client(study).get("/", headers={"Host": "localhost"})
    assert reply.status_code == (401 if content is None else 503)


def test_throttling_delays_invalid_tokens_only(tmp_path, monkeypatch):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(auth, "anyio", SimpleNamespace(sleep=record_delay))
    monkeypatch.setattr(auth, "time", SimpleNamespace(monotonic=lambda: 1000.0))
    study = Study(tmp_path)
    token = study.accounts.add("grader", "grader")
    client = create_client(study, REMOTE_ADDRESS, "https://gpu.example")
    replies = [client.get("/", headers={"Authorization": f"Bearer {n}"}) for n in range(10)]
    assert [reply.status_code for reply in replies] == [401] * 9 + [429]
    assert delays == [0.5, 1.5, 3, 5, 7.5, 10.5]
    assert client.get("/auth/token/valid", headers={"Authorization": f"Bearer {token}"}).is_success
    assert len(delays) == 6


@pytest.mark.parametrize("name", ["", "  ", "a\x1b[2J", "x" * 65, "ZOE\u0308"])
def test_add_user_rejects_invalid_or_duplicate_name(tmp_path, name):
    accounts = Study(tmp_path).accounts
    accounts.add("Zoë", "grader")
    with pytest.raises(RetinaVesselsError):
        accounts.add(name, "lead")
    assert [user.name for user in accounts.list_users()] == ["Zoë"]


def test_add_user_keeps_concurrent_additions(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda n: Study(tmp_path).accounts.add(str(n), "grader"), range(8)))
    assert [Study(tmp_path).accounts.find_user_by_token(token).name for token in tokens] == list(
        "01234567"
    )
