"""A tag inside an output file that names its photograph and reveals any later edit.

The tag holds a hash of the photograph's pixels and a hash of the rest of the file, so an editor
that preserves the tag still invalidates it. It travels with the file, unlike a sidecar.
"""

import hashlib
import re
from dataclasses import dataclass

from retina_vessels.io.formats.png_chunks import PNG_SIGNATURE, encode_png_chunk

_HASH_LENGTH = 32
_TAG = re.compile(rb"retina-vessels.photograph=([0-9a-f]{32}) content=([0-9a-f]{32})", re.DOTALL)
_PNG_END_BYTES = 12
# The start-of-image marker and the JFIF segment, which must come first.
_JPEG_HEADER_BYTES = 20


@dataclass(frozen=True)
class Provenance:
    """What an output file's tag shows.

    Attributes:
        is_same_photograph: the file was computed from the photograph in question.
        is_unedited: the file still has the bytes that were written.
    """

    is_same_photograph: bool
    is_unedited: bool


def add_provenance(content: bytes, fingerprint: str) -> bytes:
    """Tag the result of `encode_png` or `encode_jpeg` with a `Photograph.fingerprint`."""
    segment = _encode_segment(content, fingerprint[:_HASH_LENGTH], _hash_content(content))
    offset = -_PNG_END_BYTES if content.startswith(PNG_SIGNATURE) else _JPEG_HEADER_BYTES
    return content[:offset] + segment + content[offset:]


def check_provenance(content: bytes, fingerprint: str) -> Provenance | None:
    """Compare a file's tag with its content and with `fingerprint`. None if it has no tag."""
    if not (match := _TAG.search(content)):
        return None
    photograph_hash, content_hash = match[1].decode(), match[2].decode()
    untagged = content.replace(_encode_segment(content, photograph_hash, content_hash), b"", 1)
    return Provenance(
        is_same_photograph=fingerprint.startswith(photograph_hash),
        is_unedited=_hash_content(untagged) == content_hash,
    )


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]


def _encode_segment(content: bytes, photograph_hash: str, content_hash: str) -> bytes:
    """Encode the tag as a PNG text chunk or a JPEG comment, to match `content`."""
    text = f"photograph={photograph_hash} content={content_hash}".encode()
    if content.startswith(PNG_SIGNATURE):
        return encode_png_chunk(b"tEXt", b"retina-vessels\0" + text)
    comment = b"retina-vessels " + text
    return b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment
