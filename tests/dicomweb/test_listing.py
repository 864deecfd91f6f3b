"""Incremental and capped listings, against a QIDO-RS mock on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_vessels.dicomweb import listing
from retina_vessels.dicomweb.client import ArchiveClient, Instance, Page
from retina_vessels.dicomweb.listing import InstanceListing
from retina_vessels.dicomweb.sync_service import ArchiveSyncService
from retina_vessels.errors import ArchiveError
from retina_vessels.studies import Study


class QidoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        mock, query = self.server.mock, dict(parse_qsl(urlsplit(self.path).query))
        offset = 0 if mock.ignores_offset else int(query.get("offset", 0))
        limit = min(int(query["limit"]), mock.max_page_size)
        uids = mock.uids[: mock.max_total][offset : offset + limit]
        mock.request_count += 1
        mock.result_count += len(uids)
        self.send_response(200 if uids else 204)
        if mock.sends_warning and uids and offset + len(uids) < len(mock.uids):
            self.send_header("Warning", '299 mock: "There are additional results"')
        self.send_header("Content-Type", "application/dicom+json")
        self.end_headers()
        if uids:
            self.wfile.write(json.dumps([{"00080018": {"Value": [uid]}} for uid in uids]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def archive():
    with HTTPServer(("127.0.0.1", 0), QidoHandler) as server:
        server.mock = SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}",
            uids=[f"1.{index}" for index in range(5000)],
            ignores_offset=False,
            sends_warning=False,
            max_page_size=1000,
            max_total=None,
            request_count=0,
            result_count=0,
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server.mock
        server.shutdown()
        thread.join()


def create_listing(archive):
    return InstanceListing(ArchiveClient(archive.url), {"Modality": "OP"})


def list_uids(instance_listing):
    return [instance.uid for instance in instance_listing.iter_instances()]


@pytest.mark.parametrize("offset", [0, 1234, 5000])
def test_poll_cost_follows_changes(archive, offset):
    instance_listing = create_listing(archive)
    assert list_uids(instance_listing) == archive.uids
    archive.request_count = archive.result_count = 0
    assert list_uids(instance_listing) == archive.uids
    assert (archive.request_count, archive.result_count) == (2, 1)
    archive.uids[offset:offset] = ["2.1", "2.2"]
    assert list_uids(instance_listing) == archive.uids
    assert archive.result_count < 30


def test_full_listing_finds_changes_that_cancel_out(archive, monkeypatch):
    monkeypatch.setattr(listing, "FULL_LISTING_INTERVAL_SECONDS", 0)
    instance_listing = create_listing(archive)
    list_uids(instance_listing)
    archive.uids[10] = "2.1"
    assert list_uids(instance_listing) == archive.uids


def test_listing_follows_warning_to_further_pages(archive):
    archive.sends_warning, archive.max_page_size = True, 150
    assert list_uids(create_listing(archive)) == archive.uids


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ({"sends_warning": True, "max_total": 100}, "only 100 .* Warning: 299"),
        ({"sends_warning": True, "max_total": 400}, "only 400 .* Warning: 299"),
        ({"ignores_offset": True, "max_page_size": 100}, "only 100 .* ignores the offset"),
        ({"ignores_offset": True}, "only 200 .* ignores the offset"),
    ],
)
def test_capped_listing_raises_on_every_poll(archive, behaviour, message):
    vars(archive).update(behaviour)
    instance_listing = create_listing(archive)
    for _ in range(2):
        with pytest.raises(ArchiveError, match=message):
            list_uids(instance_listing)


def test_listing_raises_when_archive_grows_past_cap(archive):
    archive.sends_warning, archive.max_total = True, len(archive.uids)
    instance_listing = create_listing(archive)
    list_uids(instance_listing)
    archive.uids.append("2.1")
    with pytest.raises(ArchiveError, match="Warning: 299"):
        list_uids(instance_listing)


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 300), max_size=40)), max_size=5))
def test_listing_equals_archive_after_insertions_or_deletions(polls):
    uids = [str(index) for index in range(200)]

    def search_page(_, offset, limit):
        page_uids = uids[offset : offset + limit]
        return Page([Instance("", "", uid, "", 1, 1, 1) for uid in page_uids], is_truncated=False)

    instance_listing = InstanceListing(SimpleNamespace(search_page=search_page), {})
    list_uids(instance_listing)
    for poll_index, (is_insertion, offsets) in enumerate(polls):
        for index, offset in enumerate(offsets):
            if is_insertion:
                uids.insert(offset, f"{poll_index}.{index}")
            else:
                del uids[offset : offset + 1]
        assert list_uids(instance_listing) == uids


def test_sync_service_stop_ends_threads(archive, tmp_path):
    archive.uids = []
    before = set(threading.enumerate())
    service = ArchiveSyncService(Study(tmp_path, archive.url))
    assert set(threading.enumerate()) == before
    service.start()
    assert (len(set(threading.enumerate()) - before), archive.request_count) == (2, 2)
    service.stop()
    assert set(threading.enumerate()) <= before
