"""Parse and format HTTP payloads: JSON form fields, uploads, downloads and packed masks."""

import base64
import mimetypes
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import quote

import numpy as np
from fastapi import Form, Response, UploadFile
from pydantic_core import from_json, to_json

from retina_vessels.server.error_responses import ApiError, ErrorCode
from retina_vessels.types import Mask

MAX_JSON_CHARACTERS = 100_000
MAX_JSON_DEPTH = 20
BINARY_MEDIA_TYPE = "application/octet-stream"
ZIP_MEDIA_TYPE = "application/zip"

JsonFormField = Annotated[str, Form(description="A JSON object", max_length=MAX_JSON_CHARACTERS)]


def parse_json_object(text: str, field_name: str) -> dict[str, Any]:
    """Parse a form field as it will read back from disk: NaN and infinities become None."""
    try:
        value = from_json(to_json(from_json(text or "{}"), inf_nan_mode="null")) or {}
    except ValueError as error:
        detail = f"{field_name} is not valid JSON: {error}"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail) from error
    if not isinstance(value, dict) or _compute_depth(value) > MAX_JSON_DEPTH:
        detail = f"{field_name} must be a JSON object, at most {MAX_JSON_DEPTH} levels deep"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail)
    return value


def _compute_depth(value: Any) -> int:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return 1 + max(map(_compute_depth, members), default=0)
    return 0


def get_upload_name(upload: UploadFile) -> str:
    """Return the base name: MONAI Label's client sends a whole Windows or POSIX path."""
    return PureWindowsPath(upload.filename or "").name or "the upload"


@contextmanager
def save_upload(upload: UploadFile) -> Iterator[Path]:
    """Yield a temporary copy of `upload`, alone in its directory and under a fixed name."""
    with tempfile.TemporaryDirectory(prefix="retina-vessels-") as directory:
        path = Path(directory, "upload")
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        yield path


def create_attachment(name: str, content: bytes) -> Response:
    """Return a response that downloads `content` as the file `name`."""
    media_type, encoding = mimetypes.guess_type(name)
    quoted_name = quote(name, safe="")
    parameter = f'filename="{name}"' if quoted_name == name else f"filename*=utf-8''{quoted_name}"
    return Response(
        content,
        media_type=media_type if media_type and not encoding else BINARY_MEDIA_TYPE,
        headers={"Content-Disposition": f"attachment; {parameter}"},
    )


def describe_file_response(media_type: str = BINARY_MEDIA_TYPE) -> dict[str, Any]:
    """Return the route options that document a file response in /openapi.json."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"response_class": Response, "responses": {200: {"content": content}}}


def pack_mask(mask: Mask) -> str:
    """Encode an H×W mask with `numpy.packbits` in row-major order, then zlib, then Base64."""
    return base64.b64encode(zlib.compress(np.packbits(mask).data, 1)).decode()


def unpack_mask(content: bytes, shape: tuple[int, ...]) -> Mask:
    """Decode the zlib data of `pack_mask` to a mask of the (height, width) that starts `shape`."""
    height, width = shape[:2]
    expected_bytes = -(-height * width // 8)
    try:
        # The bound keeps a decompression bomb from exhausting memory.
        bits = zlib.decompressobj().decompress(content, expected_bytes + 1)
    except zlib.error as error:
        raise ApiError(ErrorCode.INVALID_REQUEST, "the mask is not zlib data") from error
    if len(bits) != expected_bytes:
        detail = f"the mask does not have the photograph's size, {width}×{height}"
        raise ApiError(ErrorCode.INVALID_REQUEST, detail)
    pixels = np.unpackbits(np.frombuffer(bits, np.uint8), count=height * width)
    return pixels.view(bool).reshape(height, width)
