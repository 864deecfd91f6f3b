"""The chunk structure of a PNG file."""

import struct
import zlib
from collections.abc import Iterator

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The length, the type and the CRC.
_CHUNK_OVERHEAD_BYTES = 12


def iter_png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the complete bytes of each chunk, up to and including IEND."""
    position, kind = len(PNG_SIGNATURE), b""
    while kind != b"IEND" and position + _CHUNK_OVERHEAD_BYTES <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        end = position + _CHUNK_OVERHEAD_BYTES + length
        yield kind, content[position:end]
        position = end


def encode_png_chunk(kind: bytes, data: bytes) -> bytes:
    """Encode one chunk with its length and CRC."""
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
