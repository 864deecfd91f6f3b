"""Asynchronous client of the server's HTTP API."""

from __future__ import annotations

import io
import ipaddress
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Callable, Protocol
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
from PIL import Image
from urllib3 import encode_multipart_formdata

from . import schemas
from .anatomy_schemas import parse_class_patch, parse_opened_anatomy
from .schemas import Array, ModelChoice, OpenedImage, Point, Receipt, Rectangle, RequestError

OnSuccess = Callable[[Any], None]
OnError = Callable[[RequestError], None]
# A request's content and its content type.
Body = tuple[bytes, str]
_EMPTY_BODY = b"", "application/json"


@dataclass(frozen=True)
class HttpRequest:
    """One request. A non-empty `token` is sent as a bearer token."""

    method: str
    url: str
    content: bytes = b""
    content_type: str = "application/json"
    token: str = ""


@dataclass(frozen=True)
class HttpResponse:
    """One response. `status` is 0 if no complete response arrived, and `reason` says why."""

    status: int
    content: bytes = b""
    reason: str = ""
    has_certificate_error: bool = False


class Transport(Protocol):
    """Sends requests without blocking."""

    def send_request(
        self, request: HttpRequest, on_response: Callable[[HttpResponse], None]
    ) -> None:
        """Return at once, and call `on_response` exactly once from the event loop."""


class Client:
    """Each request method returns at once, and later calls `on_success` or `on_error`."""

    def __init__(self, transport: Transport, address: str, user_name: str) -> None:
        address = address.strip().rstrip("/")
        self.address = address if "://" in address else f"http://{address}"
        self.user_name = user_name.strip()
        # In a study without accounts, every user has the lead's permissions.
        self.is_lead = True
        self._transport = transport
        self._token = ""

    @property
    def is_confidential(self) -> bool:
        """Whether requests use TLS or stay on this machine."""
        try:
            url = urlsplit(self.address)
            # `monailabel start_server` prints 0.0.0.0 as the address to connect to.
            if url.scheme == "https" or url.hostname in ("localhost", "0.0.0.0"):
                return True
            return ipaddress.ip_address(url.hostname or "").is_loopback
        except ValueError:
            return False

    def check_login_required(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request whether the study has accounts."""
        self._send_request("GET", "/auth/", on_success, on_error, _create_key_parser("enabled"))

    def log_in(self, token: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Verify `token`, and send it with every later request."""

        def store_login(content: bytes) -> None:
            reply = json.loads(content)
            self._token, self.user_name = reply["access_token"], reply["name"]
            self.is_lead = reply["role"] == "lead"

        form = urlencode({"username": self.user_name, "password": token}).encode()
        body = form, "application/x-www-form-urlencoded"
        self._send_request("POST", "/auth/token", on_success, on_error, store_login, body=body)

    def get_info(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the `ServerInfo`."""
        self._send_request("GET", "/info/", on_success, on_error, schemas.parse_server_info)

    def list_images(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request {image_id: state} for the whole study."""
        parser, query = schemas.parse_image_states, {"output": "all"}
        self._send_request("GET", "/datastore/", on_success, on_error, parser, query)

    def assign_next_image(self, strategy: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Request an `Assignment` from the queue, in the order of `strategy`."""
        path = f"/activelearning/{quote(strategy, safe='')}"
        body = _encode_json({"client_id": self.user_name})
        self._send_request("POST", path, on_success, on_error, schemas.parse_assignment, body=body)

    def open_image(
        self,
        image_id: str,
        choice: ModelChoice,
        on_success: OnSuccess,
        on_error: OnError,
        force: bool = False,
        with_regions: bool = False,
    ) -> None:
        """Request an `OpenedImage`. With `force`, the server skips its fundus check."""
        query = {
            "image": image_id,
            "model": choice.model,
            "style": choice.style,
            "force": force,
            "regions": with_regions,
        }
        parser = schemas.parse_opened_image
        self._send_request("POST", "/editing/open", on_success, on_error, parser, query)

    def get_enhanced_view(
        self, image: OpenedImage, on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Request the contrast-enhanced photograph, as H×W uint8."""
        parser, query = schemas.decode_image, {"image": image.image_id}
        self._send_request("GET", "/editing/enhanced", on_success, on_error, parser, query)

    def trace_vessel(
        self, image: OpenedImage, points: list[Point], on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Request the `Patch` of the vessel through two or more `points`, in order."""
        body = _encode_json({"start": points[0], "end": points[-1], "waypoints": points[1:-1]})
        parser, query = schemas.parse_patch, _build_image_query(image)
        self._send_request("POST", "/editing/trace", on_success, on_error, parser, query, body)

    def remove_branch(
        self,
        image: OpenedImage,
        mask: Array,
        point: Point,
        on_success: OnSuccess,
        on_error: OnError,
    ) -> None:
        """Request the `Patch` of the branch or island of `mask` at `point`."""
        body = _encode_json({"point": point, "mask": schemas.encode_mask(mask)})
        parser, query = schemas.parse_patch, _build_image_query(image)
        self._send_request("POST", "/editing/remove", on_success, on_error, parser, query, body)

    def measure_mask(
        self, image: OpenedImage, mask: Array, on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Request the row of measurements.csv for `mask`."""
        query, body = _build_image_query(image), _encode_json({"mask": schemas.encode_mask(mask)})
        self._send_request("POST", "/measure/", on_success, on_error, query=query, body=body)

    def submit_label(
        self,
        image: OpenedImage,
        mask: Array,
        on_success: OnSuccess,
        on_error: OnError,
        reviewed_regions: list[Rectangle] | None = None,
    ) -> None:
        """Store `mask`, or only its `reviewed_regions`, as the label. The result is a `Receipt`."""
        params: dict[str, Any] = {"client_id": self.user_name, "model": image.prediction.model}
        if image.prediction.style:
            params["style"] = image.prediction.style
        if reviewed_regions is not None:
            params["reviewed_regions"] = reviewed_regions
        fields: dict[str, Any] = {"params": json.dumps(params), "label": _encode_label_file(mask)}
        query = {**_build_photograph_query(image), "replaces": image.label_version}
        parser, body = schemas.parse_receipt, encode_multipart_formdata(fields)
        self._send_request("PUT", "/datastore/label", on_success, on_error, parser, query, body)

    def open_anatomy(
        self,
        image: OpenedImage,
        mask: Array,
        on_success: OnSuccess,
        on_error: OnError,
        fields: dict[str, Any] | None = None,
    ) -> None:
        """Request the `OpenedAnatomy` of `mask`, which must not be modified meanwhile.

        `fields` replaces the body, to send the classes to keep together with `mask`.
        """
        body = _encode_json(fields or {"mask": schemas.encode_mask(mask)})
        parser, query = partial(parse_opened_anatomy, mask=mask), _build_photograph_query(image)
        self._send_request("POST", "/anatomy/open", on_success, on_error, parser, query, body)

    def set_vessel_class(
        self, image: OpenedImage, fields: dict[str, Any], on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Request the `ClassPatch` of the click that the body `fields` describes."""
        parser, query, body = (
            parse_class_patch,
            _build_photograph_query(image),
            _encode_json(fields),
        )
        self._send_request("POST", "/anatomy/class", on_success, on_error, parser, query, body)

    def submit_anatomy(
        self,
        image: OpenedImage,
        fields: dict[str, Any],
        replaced_version: int,
        on_success: OnSuccess,
        on_error: OnError,
    ) -> None:
        """Store the body `fields` as the image's anatomy label. The result is a `Receipt`."""
        query = {**_build_photograph_query(image), "replaces": replaced_version}
        parser, body = schemas.parse_receipt, _encode_json(fields)
        self._send_request("PUT", "/anatomy/label", on_success, on_error, parser, query, body)

    def mark_ungradable(self, image: OpenedImage, on_success: OnSuccess, on_error: OnError) -> None:
        """Mark the image ungradable. The result is an empty `Receipt`."""
        path = "/datastore/image/ungradable"
        query = {"image": image.image_id}
        self._send_request("PUT", path, lambda _: on_success(Receipt()), on_error, query=query)

    def upload_image(self, path: Path, on_success: OnSuccess, on_error: OnError) -> None:
        """Add the photograph at `path` to the study. The result is its image id."""
        try:
            body = encode_multipart_formdata({"file": (path.name, path.read_bytes())})
        except OSError as error:
            on_error(RequestError(f"Cannot read {path}: {error.strerror}."))
            return
        parser = _create_key_parser("image")
        self._send_request("PUT", "/datastore/image", on_success, on_error, parser, body=body)

    def get_job(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the latest retraining job. The status is 404 if there has been none."""
        self._send_request("GET", "/train/", on_success, on_error)

    def start_retraining(self, model: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Start retraining `model`. The result is the job."""
        body = _encode_json({"client_id": self.user_name})
        self._send_request("POST", f"/train/{model}", on_success, on_error, body=body)

    def stop_retraining(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Stop the running job, if any."""
        self._send_request("DELETE", "/train/", on_success, on_error)

    def list_versions(self, model: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Request every version of `model`, oldest first."""
        self._send_request("GET", "/versions/", on_success, on_error, query={"model": model})

    def get_improvement(self, model: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the gain of each retrained version of `model`."""
        self._send_request("GET", f"/versions/{model}/progress", on_success, on_error)

    def select_version(
        self, model: str, version: int, on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Serve `version` of `model`. The result is the version number."""
        parser, query = _create_key_parser("version"), {"version": version}
        self._send_request("PUT", f"/versions/{model}", on_success, on_error, parser, query)

    def roll_back(self, model: str, on_success: OnSuccess, on_error: OnError) -> None:
        """Serve the previous version of `model`. The result is its number."""
        parser = _create_key_parser("version")
        self._send_request("POST", f"/versions/{model}/rollback", on_success, on_error, parser)

    def get_double_grading(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the double grading's fraction, and what awaits a grader or an adjudication."""
        self._send_request("GET", "/double-grading/", on_success, on_error)

    def set_double_grading(self, fraction: float, on_success: OnSuccess, on_error: OnError) -> None:
        """Set the fraction that is graded twice. The result is that of `get_double_grading`."""
        query = {"fraction": fraction}
        self._send_request("PUT", "/double-grading/", on_success, on_error, query=query)

    def get_agreement(self, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the agreement by grader and by measure."""
        self._send_request("GET", "/double-grading/agreement", on_success, on_error)

    def get_label_pair(self, image: OpenedImage, on_success: OnSuccess, on_error: OnError) -> None:
        """Request the image's `LabelPair`."""
        parser = partial(schemas.parse_label_pair, shape=image.pixels.shape[:2])
        query = {"image": image.image_id}
        self._send_request("GET", "/double-grading/pair", on_success, on_error, parser, query)

    def submit_adjudication(
        self, image: OpenedImage, mask: Array, on_success: OnSuccess, on_error: OnError
    ) -> None:
        """Make `mask` the final label of an image with a `pair`. The result is a `Receipt`."""
        assert image.pair
        query, body = _build_photograph_query(image), _EMPTY_BODY
        query["first_version"], query["second_version"] = map(str, image.pair.versions)
        # A grader's unchanged label is stored under that grader's name.
        if np.array_equal(mask, image.pair.first_mask):
            query["choice"] = "first"
        elif np.array_equal(mask, image.pair.second_mask):
            query["choice"] = "second"
        else:
            body = encode_multipart_formdata({"label": _encode_label_file(mask)})
        path, parser = "/double-grading/adjudication", schemas.parse_receipt
        self._send_request("PUT", path, on_success, on_error, parser, query, body)

    def _send_request(
        self,
        method: str,
        path: str,
        on_success: OnSuccess,
        on_error: OnError,
        parser: Callable[[bytes], Any] = json.loads,
        query: dict[str, Any] | None = None,
        body: Body = _EMPTY_BODY,
    ) -> None:
        def handle_response(response: HttpResponse) -> None:
            result = self._parse_response(response, parser)
            (on_error if isinstance(result, RequestError) else on_success)(result)

        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        # Without accounts, this name decides which labels are masked.
        parameters["client_id"] = self.user_name
        url = f"{self.address}{path}?{urlencode(parameters)}"
        self._transport.send_request(HttpRequest(method, url, *body, self._token), handle_response)

    def _parse_response(self, response: HttpResponse, parser: Callable[[bytes], Any]) -> Any:
        """Return `parser`'s result, or a `RequestError`."""
        if response.status == 0 and response.has_certificate_error:
            return RequestError(
                f"Certificate verification failed for {self.address} ({response.reason}). Check "
                "the address, or choose the certificate file from your study lead."
            )
        if response.status == 0:
            return RequestError(f"No response from {self.address}: {response.reason}.")
        try:
            if response.status == 200:
                return parser(response.content)
            return schemas.parse_error(response.status, response.content)
        except schemas.PARSE_ERRORS:
            return RequestError(
                f"Expected a Retina Vessels reply from {self.address}; got HTTP status "
                f"{response.status} with other content. Check the address and the server's log.",
                response.status,
            )


def _create_key_parser(key: str) -> Callable[[bytes], Any]:
    return lambda content: json.loads(content)[key]


def _encode_json(value: dict[str, Any]) -> Body:
    return json.dumps(value).encode(), "application/json"


def _encode_label_file(mask: Array) -> tuple[str, bytes]:
    png = io.BytesIO()
    Image.fromarray(mask).save(png, "PNG", compress_level=1)
    return "label.png", png.getvalue()


def _build_photograph_query(image: OpenedImage) -> dict[str, str]:
    return {"image": image.image_id, "picture": image.image_hash}


def _build_image_query(image: OpenedImage) -> dict[str, str | None]:
    return {
        **_build_photograph_query(image),
        "model": image.prediction.model,
        "style": image.prediction.style,
    }
