"""A photograph's file without the metadata that can identify a person.

Each format has an allowlist of the structures that its pixels and geometry need.
"""

import gzip
import io
import re
import struct
from collections.abc import Callable
from typing import Any

from retina_vessels.io.decoding import translate_errors
from retina_vessels.io.encoders import encode_png
from retina_vessels.io.formats.png_chunks import PNG_SIGNATURE, iter_png_chunks
from retina_vessels.io.image_reader import Photograph

# Any marker but a stuffed zero, a restart marker or a fill byte.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_JPEG_APP0 = 0xE0
_JPEG_APP14 = 0xEE
_JPEG_START_OF_SCAN = 0xDA
_JPEG_END_OF_IMAGE = 0xD9
_PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"sBIT", b"pHYs", b"sCAL"}
_NRRD_FIELD = re.compile(
    rb"NRRD\d+$|(?:type|dimension|sizes|encoding|endian|kinds|spacings|center(?:ing)?s"
    rb"|space(?: ?(?:dimension|directions|origin|units))?|axis ?m(?:in|ax)s"
    rb"|(?:line|byte) ?skip|measurement ?frame): ",
    re.IGNORECASE,
)
_METAIMAGE_FIELD = re.compile(
    rb"\s*(?:ObjectType|NDims|DimSize|HeaderSize|BinaryData\w*|CompressedData\w*|Element\w+|Offset"
    rb"|Position|Origin|TransformMatrix|Rotation|Orientation|CenterOfRotation"
    rb"|AnatomicalOrientation)\s*[=:]"
)
# Byte ranges of data_type and db_name, descrip and aux_file, and intent_name.
_NIFTI_TEXT_RANGES = ((4, 32), (148, 252), (328, 344))
_NIFTI_HEADER_BYTES = 348


def encode_without_metadata(photograph: Photograph) -> tuple[bytes, str]:
    """Encode a photograph for a client, without EXIF, XMP, IPTC, comments or other text.

    Returns:
        The content and its suffix. 3D Slicer reads `photograph.pixels` and `photograph.geometry`
        from it. The format is the file's own if `photograph.opens_in_slicer`, and otherwise PNG.
        JPEG is not recompressed. The same file always gives the same bytes.

    Raises:
        ImageError: the file can no longer be read.
    """
    if not photograph.opens_in_slicer:
        return encode_png(photograph.pixels), ".png"
    with translate_errors(photograph.path.name):
        return _FILTERS[photograph.suffix](photograph.path.read_bytes()), photograph.suffix


def _filter_jpeg(content: bytes) -> bytes:
    parts, position, in_scan = [content[:2]], 2, False
    while match := _JPEG_MARKER.search(content, position):
        if in_scan:
            parts.append(content[position : match.start()])
        marker = match[0][1]
        if marker == _JPEG_END_OF_IMAGE:
            break
        position = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        segment = content[match.start() : position]
        in_scan = marker == _JPEG_START_OF_SCAN
        if marker == _JPEG_APP0 and segment[4:9] == b"JFIF\0":
            # The pixel density is the spacing in ITK. The thumbnail is dropped.
            parts.append(b"\xff\xe0\x00\x10" + segment[4:16].ljust(12, b"\0") + b"\0\0")
        elif marker == _JPEG_APP14 and segment[4:9] == b"Adobe":
            # It specifies the colour transform.
            parts.append(b"\xff\xee\x00\x0e" + segment[4:16].ljust(12, b"\0"))
        elif marker < _JPEG_APP0:
            parts.append(segment)
    else:
        parts.append(content[position:] if in_scan else b"")
    return b"".join([*parts, b"\xff\xd9"])


def _filter_png(content: bytes) -> bytes:
    chunks = [chunk for kind, chunk in iter_png_chunks(content) if kind in _PNG_CHUNKS]
    return b"".join([PNG_SIGNATURE, *chunks])


def _filter_tiff(content: bytes) -> bytes:
    import tifffile

    output = io.BytesIO()
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page: Any = tiff.pages.first
        resolution = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
        has_resolution = all(value and all(value) for value in resolution)
        tifffile.imwrite(
            output,
            page.asarray(),
            photometric=page.photometric,
            resolution=tuple(resolution) if has_resolution else None,
            resolutionunit=page.resolutionunit if has_resolution else None,
            compression="zlib",
            compressionargs={"level": 1},
            predictor=True,
            software=False,
            metadata=None,
        )
    return output.getvalue()


def _filter_nrrd(content: bytes) -> bytes:
    header, data = re.split(rb"\r?\n\r?\n", content, maxsplit=1)
    return b"\n".join([*filter(_NRRD_FIELD.match, header.splitlines()), b"", data])


def _filter_metaimage(content: bytes) -> bytes:
    data_start = content.index(b"\n", content.index(b"ElementDataFile")) + 1
    lines = content[:data_start].splitlines(keepends=True)
    return b"".join([*filter(_METAIMAGE_FIELD.match, lines), content[data_start:]])


def _filter_nifti(content: bytes) -> bytes:
    is_little_endian = int.from_bytes(content[:4], "little") == _NIFTI_HEADER_BYTES
    (data_offset,) = struct.unpack_from("<f" if is_little_endian else ">f", content, 108)
    filtered = bytearray(content)
    # Header extensions lie between the header and the data.
    for start, end in (*_NIFTI_TEXT_RANGES, (_NIFTI_HEADER_BYTES, int(data_offset))):
        filtered[start:end] = bytes(max(end - start, 0))
    return bytes(filtered)


def _filter_gzipped_nifti(content: bytes) -> bytes:
    return gzip.compress(_filter_nifti(gzip.decompress(content)), 1, mtime=0)


_FILTERS: dict[str, Callable[[bytes], bytes]] = {
    ".jpg": _filter_jpeg,
    ".png": _filter_png,
    ".tif": _filter_tiff,
    ".nrrd": _filter_nrrd,
    ".mha": _filter_metaimage,
    ".nii": _filter_nifti,
    ".nii.gz": _filter_gzipped_nifti,
}
