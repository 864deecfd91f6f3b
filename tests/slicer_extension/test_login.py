"""Connecting to a study with accounts."""

import ssl
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from RetinaVesselsLib.client import Client, HttpResponse
from RetinaVesselsLib.login import open_connection

from helpers import make_fundus, run_cli, save_image
from retina_vessels.studies import Study
from servers import create_client, make_certificate, run_server


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    root = tmp_path_factory.mktemp("tls")
    save_image(root / "study/a.jpg", make_fundus())
    accounts = Study(root / "study").accounts
    tokens = {role: accounts.add(role.capitalize(), role) for role in ("grader", "lead")}
    with run_server(root / "study", *make_certificate(root)) as server:
        server.tokens = tokens
        yield server


def test_certificate_and_host_name_are_verified(create_desktop, tls_server, tmp_path):
    import qt

    desktop, url, certificate = create_desktop(), tls_server.url, tls_server.certificate
    default_certificates = qt.QSslConfiguration.defaultConfiguration().caCertificates()
    other_certificate = make_certificate(tmp_path / "other")[1]
    der_certificate = tmp_path / "server.cer"
    der_certificate.write_bytes(ssl.PEM_cert_to_DER_cert(certificate.read_text()))
    for address, path, expected in (
        (url, "", "Certificate verification failed"),
        (url, other_certificate, "Certificate verification failed"),
        (url, certificate, "Connected"),
        (url.replace("127.0.0.1", "localhost"), certificate, "Certificate verification failed"),
        (url, "", "Certificate verification failed"),
        (url, der_certificate, "Connected"),
        (url, other_certificate.with_suffix(".key"), "Expected a PEM or DER certificate"),
        (url, tmp_path / "missing", "Cannot read"),
    ):
        desktop.widgets.certificate_edit.text = str(path)
        desktop.connect_server(address, "grader", tls_server.tokens["grader"])
        assert expected in desktop.status_text
        assert qt.QSslConfiguration.defaultConfiguration().caCertificates() == default_certificates


def test_login_sets_user_name_and_role(create_desktop, tls_server, tmp_path):
    desktop, url, tokens = create_desktop(), tls_server.url, tls_server.tokens
    desktop.chosen_path = tls_server.certificate
    desktop.click_button("certificate")
    desktop.connect_server(url, "grader")
    assert "enter your token" in desktop.status_text
    desktop.connect_server(url, "lead", tokens["grader"])
    assert desktop.logic.client is None and "token" in desktop.status_text

    desktop.connect_server(url, "grader", f" {tokens['grader']} ")
    assert not desktop.widgets.buttons["retrain"].enabled
    assert not desktop.widgets.sections["double_grading"].header.visible
    desktop.open_next_image()
    desktop.press_key("K")
    desktop.click_submit()
    assert Study(tls_server.study).get_record("a").labels["final"].user_name == "Grader"

    desktop.connect_server(url, "lead", tokens["lead"])
    assert desktop.widgets.buttons["retrain"].enabled
    assert desktop.widgets.sections["double_grading"].header.visible
    desktop.settings.sync()
    assert "rv_" not in (tmp_path / "settings.ini").read_text()


def test_format_1_settings_fill_connection_fields(create_desktop, tmp_path):
    settings = "[RetinaVessels]\naddress=https://localhost:8443\ngrader=Ann\ncertificate=ca.crt\n"
    (tmp_path / "settings.ini").write_text(settings)
    widgets = create_desktop().widgets
    fields = widgets.address_edit, widgets.user_name_edit, widgets.certificate_edit
    assert [field.text for field in fields] == ["https://localhost:8443", "Ann", "ca.crt"]


@pytest.mark.parametrize("is_proxied", [False, True])
def test_token_is_never_sent_over_remote_plaintext(tmp_path, is_proxied):
    study, requests, errors = Study(tmp_path), [], []
    token = study.accounts.add("grader", "grader")
    # In-process: no socket is opened. Behind a plaintext proxy, the server sees a local peer.
    peer = "127.0.0.1" if is_proxied else "192.0.2.1"
    test_client = create_client(study, peer)

    def send_request(request, on_response):
        requests.append(request)
        response = test_client.request(request.method, urlsplit(request.url).path)
        on_response(HttpResponse(response.status_code, response.content))

    client = Client(SimpleNamespace(send_request=send_request), "server.invalid:8000", "grader")
    open_connection(client, token, pytest.fail, errors.append)
    assert len(requests) == 1 and token not in repr(requests)
    if is_proxied:
        assert "your token was not sent" in errors[0].message
    else:
        assert errors[0].code == "tls_required"
        assert test_client.get("/auth/").json()["detail"].rstrip(".") in errors[0].message


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://server.invalid", True),
        ("localhost:8000", True),
        ("http://[::1]:8000", True),
        ("http://127.0.0.2", True),
        ("http://127.0.0.1.invalid", False),
        ("http://localhost@server.invalid", False),
        ("http://[broken", False),
    ],
)
def test_is_confidential_requires_tls_or_loopback(address, expected):
    assert Client(None, address, "grader").is_confidential is expected


def test_serve_rejects_key_of_another_certificate(tmp_path):
    options = *make_certificate(tmp_path)[:2], *make_certificate(tmp_path / "other")[2:]
    result = run_cli("serve", "--studies", tmp_path / "study", "--port", "0", *options)
    assert result.returncode == 1 and "private key" in result.stderr
