"""The server's replies as typed values, and the wire encoding of masks."""

from __future__ import annotations

import base64
import io
import json
import zipfile
import zlib
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

Array = Any
# (x, y) in pixels of the photograph.
Point = tuple[float, float]

APP_NAME = "Retina Vessels"
ANATOMY_MODEL = "artery_vein"
# The only style of a model without style heads.
CUSTOM_STYLE = "custom"
# The tasks of an `Assignment` that the panel treats specially.
REGIONS_TASK = "regions"
REJECTED_TASK = "rejected"
SECOND_LABEL_TAG = "final.second"
# The states of an image, as the image list shows them. An unlabelled image has "".
LABELLED_STATE = "labelled"
PARTIAL_STATE = "partly reviewed"
UNGRADABLE_STATE = "ungradable"
FLAGGED_STATE = "flagged"
# Of the photograph's shorter side. The server omits a difference's pixels near the other label.
DIFFERENCE_MARGIN_FRACTION = 0.006
# What the parsers in this module raise for a malformed reply.
PARSE_ERRORS = (ValueError, LookupError, TypeError, OSError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class RequestError:
    """A failed request. Branch on `status` and `code`; `message` is only for display."""

    message: str
    # The HTTP status, or 0 if no response arrived.
    status: int = 0
    # The server's error code, if it sent one.
    code: str = ""


@dataclass(frozen=True)
class ModelChoice:
    """A model and a drawing style. A `style` of None selects the study's own."""

    model: str
    style: str | None = None


@dataclass(frozen=True)
class ServerInfo:
    """The vessel models, each with its drawing styles, and the described queue strategies."""

    styles_by_model: dict[str, list[str]] = field(default_factory=dict)
    strategies: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    """The queue's reply: an image and its task, or else the counts of the unavailable images."""

    image_id: str | None
    task: str | None = None
    held_count: int = 0
    partly_reviewed_count: int = 0
    # Labelled by this grader, and waiting for a second one.
    awaiting_other_count: int = 0


class Rectangle(NamedTuple):
    """A region of the photograph whose top left pixel is (`x`, `y`)."""

    x: int
    y: int
    width: int
    height: int

    @property
    def box(self) -> tuple[slice, slice]:
        """The region's rows and columns."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


@dataclass(frozen=True)
class LabelPair:
    """Two graders' H×W bool labels of one photograph."""

    first_by: str
    second_by: str
    first_mask: Array
    second_mask: Array
    versions: tuple[int, int]
    f1: float
    # Largest first.
    differences: list[Rectangle]

    def get_mask(self, is_first: bool) -> Array:
        """Return the first label or the second."""
        return self.first_mask if is_first else self.second_mask


@dataclass(frozen=True)
class Prediction:
    """A model's output for one photograph."""

    # H×W uint8: the vessel probability, scaled to 0-255.
    probability: Array
    # On the scale of `probability`.
    threshold: int
    model: str = ""
    model_version: int = 0
    style: str | None = None


@dataclass(frozen=True)
class OpenedImage:
    """A photograph with everything that grading it requires."""

    image_id: str
    image_hash: str
    # H×W×3 uint8.
    pixels: Array
    prediction: Prediction
    # H×W bool: the study's current label, if any.
    label: Array | None = None
    label_version: int = 0
    labelled_by: str | None = None
    is_ungradable: bool = False
    # Another grader to whom this image is assigned.
    held_by: str | None = None
    uncertain_regions: list[dict[str, Any]] = field(default_factory=list)
    quality_flags: list[str] = field(default_factory=list)
    # Of the study's anatomy label, or 0 if there is none.
    anatomy_version: int = 0
    # That of the `Assignment`, or None if the grader chose the image.
    task: str | None = None
    requested_regions: list[Rectangle] = field(default_factory=list)
    # If there are any, `label` is partial: outside them it is the prediction.
    reviewed_regions: list[Rectangle] = field(default_factory=list)
    is_second_grading: bool = False
    # The labels that a lead is adjudicating. `label` is then the first.
    pair: LabelPair | None = None

    @property
    def initial_mask(self) -> Array:
        """H×W bool: the label, or else the thresholded prediction."""
        prediction = self.prediction
        return prediction.probability >= prediction.threshold if self.label is None else self.label

    @property
    def is_finished(self) -> bool:
        """Whether the image has a finished label, even one that is masked from this grader."""
        return self.labelled_by is not None or self.is_second_grading

    def attach_pair(self, pair: LabelPair) -> OpenedImage:
        """Return this image for the adjudication of `pair`, starting from the first label."""
        return replace(self, pair=pair, label=pair.first_mask, is_second_grading=False)


@dataclass(frozen=True)
class Patch:
    """A boolean mask of a rectangle whose top left pixel is (`left`, `top`)."""

    left: int
    top: int
    pixels: Array

    @property
    def box(self) -> tuple[slice, slice]:
        """The rectangle's rows and columns."""
        return Rectangle(self.left, self.top, *self.pixels.shape[::-1]).box


@dataclass(frozen=True)
class Receipt:
    """The server's remarks on a submission that it has stored."""

    warning: str | None = None
    # Why the label failed the server's label check.
    suspect_reason: str | None = None
    # Information that is not a warning, such as the style that the study has selected.
    notice: str | None = None
    # Under which the label is stored.
    tag: str | None = None

    def merge_remarks(self, other: Receipt) -> Receipt:
        """Return the distinct remarks of both receipts."""
        pairs = zip(astuple(self), astuple(other))
        return Receipt(*("; ".join(dict.fromkeys(filter(None, pair))) or None for pair in pairs))


def pack_bits(mask: Array) -> bytes:
    """Return a boolean array as one bit per element, in row-major order."""
    return np.packbits(mask).tobytes()


def unpack_bits(content: bytes, shape: tuple[int, int]) -> Array:
    """Return the boolean array of `shape` that `pack_bits` encoded."""
    bits = np.unpackbits(np.frombuffer(content, np.uint8), count=shape[0] * shape[1])
    return bits.view(bool).reshape(shape)


def encode_mask(mask: Array) -> str:
    """Return a mask in the editing routes' encoding: packed bits, then zlib, then Base64."""
    return base64.b64encode(zlib.compress(pack_bits(mask), 1)).decode()


def decode_mask(text: str, shape: tuple[int, int]) -> Array:
    """Return the boolean array of `shape` that `encode_mask` encoded."""
    return unpack_bits(zlib.decompress(base64.b64decode(text)), shape)


def decode_image(content: bytes) -> Array:
    """Return the pixels of a PNG or JPEG file."""
    return np.asarray(Image.open(io.BytesIO(content)))


def parse_error(status: int, content: bytes) -> RequestError:
    """Parse an error response."""
    reply = json.loads(content)
    detail = str(reply["detail"]).rstrip(".")
    return RequestError(f"Server: {detail}.", status, reply.get("code", ""))


def parse_server_info(content: bytes) -> ServerInfo:
    """Parse the reply of GET /info/. Raises ValueError for another MONAI Label app."""
    info = json.loads(content)
    if info["name"] != APP_NAME:
        raise ValueError(f"Expected the app name {APP_NAME!r}; got {info['name']!r}.")
    styles_by_model = {
        name: list(model.get("styles") or [])
        for name, model in info["models"].items()
        if model["type"] == "segmentation" and name != ANATOMY_MODEL
    }
    strategies = {name: entry["description"] for name, entry in info["strategies"].items()}
    return ServerInfo(styles_by_model, strategies)


def parse_assignment(content: bytes) -> Assignment:
    """Parse the reply of POST /activelearning/{strategy}."""
    reply = json.loads(content)
    keys = "held_by_others", "partly_reviewed", "awaiting_other_grader"
    return Assignment(reply.get("id"), reply.get("task"), *(reply.get(key, 0) for key in keys))


def parse_image_states(content: bytes) -> dict[str, str]:
    """Parse GET /datastore/ into {image_id: state}."""

    def get_state(entry: dict[str, Any]) -> str:
        info = entry["image"]["info"]
        if "ungradable" in info:
            return UNGRADABLE_STATE
        if "final" in entry["labels"]:
            return LABELLED_STATE
        if "problem" in info:
            return FLAGGED_STATE
        return PARTIAL_STATE if "final.partial" in entry["labels"] else ""

    entries = json.loads(content)["objects"]
    return {image_id: get_state(entry) for image_id, entry in entries.items()}


def parse_opened_image(content: bytes) -> OpenedImage:
    """Parse the ZIP file from POST /editing/open."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        metadata = json.loads(archive.read("about.json"))
        pixels = decode_image(archive.read("photograph"))
        probability = decode_image(archive.read("probability.png"))
        has_label = "label.png" in archive.namelist()
        label = decode_image(archive.read("label.png")) > 0 if has_label else None
    return OpenedImage(
        image_id=metadata["id"],
        image_hash=metadata["picture"],
        pixels=pixels if pixels.ndim == 3 else np.dstack([pixels] * 3),
        prediction=Prediction(
            probability,
            metadata["threshold"],
            metadata["model"],
            metadata["model_version"],
            metadata["style"],
        ),
        label=label,
        label_version=metadata["label_version"],
        labelled_by=metadata["labelled_by"],
        is_ungradable=metadata["ungradable"],
        held_by=metadata["held_by"],
        uncertain_regions=metadata["spots"],
        quality_flags=metadata["quality_flags"],
        anatomy_version=metadata.get("anatomy_version", 0),
        requested_regions=list(map(_parse_rectangle, metadata["regions"])),
        reviewed_regions=list(map(_parse_rectangle, metadata["reviewed_regions"])),
        is_second_grading=metadata["second_grading"],
    )


def parse_label_pair(content: bytes, shape: tuple[int, int]) -> LabelPair:
    """Parse the reply of GET /double-grading/pair, for a photograph of `shape` (H, W)."""
    reply, margin = json.loads(content), 1 + int(DIFFERENCE_MARGIN_FRACTION * min(shape))
    first, second, differences = reply["first"], reply["second"], []
    for x, y, width, height in map(_parse_rectangle, reply["differences"]):
        left, top = max(x - margin, 0), max(y - margin, 0)
        right, bottom = min(x + width + margin, shape[1]), min(y + height + margin, shape[0])
        differences.append(Rectangle(left, top, right - left, bottom - top))
    first_mask, second_mask = (decode_mask(label["mask"], shape) for label in (first, second))
    versions = first["version"], second["version"]
    return LabelPair(
        first["who"], second["who"], first_mask, second_mask, versions, reply["f1"], differences
    )


def parse_patch(content: bytes) -> Patch:
    """Parse the reply of an editing tool."""
    reply = json.loads(content)
    return Patch(reply["left"], reply["top"], decode_mask(reply["pixels"], reply["shape"]))


def parse_receipt(content: bytes) -> Receipt:
    """Parse the reply to a label's submission. Raises ValueError if it confirms no version."""
    reply = json.loads(content)
    if "version" not in reply:
        raise ValueError(f"Expected the key 'version' in the reply; got {list(reply)}.")
    return Receipt(
        reply.get("warning"), reply.get("suspect"), reply.get("notice"), reply.get("tag")
    )


def _parse_rectangle(entry: dict[str, Any]) -> Rectangle:
    return Rectangle(*(entry[name] for name in Rectangle._fields))
