"""A DICOMweb client (QIDO-RS, WADO-RS, STOW-RS) whose errors contain no patient data."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pydicom
import requests
from dicomweb_client import DICOMwebClient

from retina_vessels.errors import ArchiveError, RefusedByArchiveError
from retina_vessels.studies.location import PASSWORD, USERNAME

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 120
# The environment variable that holds a bearer token.
TOKEN = "RETINA_VESSELS_ARCHIVE_TOKEN"
_UID_PATTERN = re.compile(r"[0-9][0-9.]{0,127}")
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_SIZE_KEYWORDS = ("Rows", "Columns", "NumberOfFrames")
_TRANSIENT_STATUS_CODES = (408, 429, 502, 503, 504)


@dataclass(frozen=True)
class Instance:
    """One result of a search."""

    study_uid: str
    series_uid: str
    uid: str
    sop_class: str
    rows: int
    columns: int
    frame_count: int


@dataclass(frozen=True)
class Page:
    """The results of one search, and whether the archive warned that it has more."""

    instances: list[Instance]
    is_truncated: bool


class _Session(requests.Session):
    # Of the last response. dicomweb-client does not expose response headers.
    has_warning_299 = False

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        # The client's own Host header lacks the port, which a proxy in front of an archive needs.
        options.get("headers", {}).pop("Host", None)
        options["timeout"] = CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS
        response = super().request(*arguments, **options)
        self.has_warning_299 = bool(
            re.search(r"(^|,)\s*299\b", response.headers.get("Warning", ""))
        )
        # The client also ignores a STOW-RS response whose content type has a charset.
        if response.request.method == "POST":
            response.headers["Content-Type"] = response.headers.get("Content-Type", "").split(";")[
                0
            ]
        return response


class ArchiveClient:
    """A client for one thread. Credentials come from environment variables.

    Args:
        url: the DICOMweb base URL. Its query holds QIDO-RS filters for photographs.

    Attributes:
        name: `url` without its query, for messages.
        filters: the search filters for photographs.
    """

    def __init__(self, url: str) -> None:
        # The library logs every request, and a filter may name a patient.
        logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)
        parts = urlsplit(url)
        self.name = parts._replace(query="", fragment="").geturl()
        self.filters = {"Modality": "OP"} | dict(parse_qsl(parts.query))
        self._session = session = _Session()
        if token := os.environ.get(TOKEN):
            session.headers["Authorization"] = f"Bearer {token.strip()}"
        elif name := os.environ.get(USERNAME):
            session.auth = name.encode(), os.environ.get(PASSWORD, "").encode()  # type: ignore[assignment]
        self._client = DICOMwebClient(self.name, session)
        self._client.set_http_retry_params(retry=False)

    def search_page(self, filters: dict[str, str], offset: int, limit: int) -> Page:
        """Run one QIDO-RS search for instances. It may return fewer than `limit`."""
        with self._translate_errors(ArchiveError):
            results = self._client.search_for_instances(
                limit=limit,
                offset=offset,
                fields=(*_UID_KEYWORDS, *_SIZE_KEYWORDS),
                search_filters=filters,
            )
            return Page(list(map(_parse_instance, results)), self._session.has_warning_299)

    def has_instance(self, uid: str) -> bool:
        """Whether the archive lists this SOP Instance UID."""
        page = self.search_page({"SOPInstanceUID": uid}, offset=0, limit=1)
        return any(instance.uid == uid for instance in page.instances)

    def retrieve_instance(self, instance: Instance) -> pydicom.Dataset:
        """Return an instance in its stored transfer syntax."""
        with self._translate_errors():
            dataset = self._client.retrieve_instance(
                instance.study_uid, instance.series_uid, instance.uid
            )
        if dataset.get("SOPInstanceUID") != instance.uid:
            raise RefusedByArchiveError(f"{self.name} returned a different instance")
        return dataset

    def store_instance(self, dataset: pydicom.Dataset) -> None:
        """Store an instance. Only a receipt or a listing confirms it: any server can answer 200."""
        uid = dataset.SOPInstanceUID
        try:
            with self._translate_errors():
                receipt = self._client.store_instances([dataset]).get("ReferencedSOPSequence", ())
                if uid not in [item.ReferencedSOPInstanceUID for item in receipt]:
                    raise RefusedByArchiveError(f"{self.name} did not confirm the storage")
        except RefusedByArchiveError:
            # Some archives reject a duplicate, as when a receipt was lost.
            if not self.has_instance(uid):
                raise

    @contextmanager
    def _translate_errors(
        self, error_type: type[ArchiveError] = RefusedByArchiveError
    ) -> Iterator[None]:
        """Replace the libraries' exceptions, whose messages quote the request."""
        try:
            yield
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else 0
            if status in (401, 403):
                raise ArchiveError(
                    f"{self.name} refuses the login: set {USERNAME} and {PASSWORD}, or {TOKEN}"
                ) from None
            raised_type = ArchiveError if status in _TRANSIENT_STATUS_CODES else error_type
            raise raised_type(f"{self.name} answers with status {status}") from None
        except requests.exceptions.SSLError:
            raise ArchiveError(
                f"the certificate of {self.name} is not trusted: name its authority's file in "
                "REQUESTS_CA_BUNDLE"
            ) from None
        except ArchiveError:
            raise
        except Exception as error:
            # pydicom raises any type on a damaged object. Bad JSON is also a RequestException.
            if isinstance(error, requests.RequestException) and not isinstance(error, ValueError):
                raise ArchiveError(f"{self.name} does not answer") from None
            raise error_type(f"{self.name} does not answer in DICOMweb") from None


def is_valid_uid(text: str) -> bool:
    """Whether `text` has the form of a UID, which makes it safe as a file name."""
    return bool(_UID_PATTERN.fullmatch(text))


def _parse_instance(result: dict[str, Any]) -> Instance:
    def get_value(keyword: str) -> Any:
        return (result.get(f"{pydicom.tag.Tag(keyword):08X}", {}).get("Value") or [None])[0]

    study, series, uid, sop_class = (str(get_value(keyword) or "") for keyword in _UID_KEYWORDS)
    return Instance(
        study, series, uid, sop_class, *(int(get_value(size) or 1) for size in _SIZE_KEYWORDS)
    )
