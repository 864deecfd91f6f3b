"""Identify image formats by the first bytes of a file."""

import re

# Enough for the NIfTI magic number, which ends a header of 348 bytes.
SIGNATURE_BYTES = 348
GZIP_SIGNATURE = b"\x1f\x8b"
METAIMAGE_SIGNATURES = (b"ObjectType", b"NDims")
NRRD_SIGNATURE = b"NRRD"

_RASTER_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|II[*+]\0|MM\0[*+]|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP"
    rb"|P[56]\s+(?:#.*?\n\s*)?\d+\s+\d+\s|\0\0\0\x0cjP  |\xff\x4f\xff\x51|....ftypavi[fs]",
    re.DOTALL,
)
# Formats that have no decoder here. An AVIF file can have HEIF's brand first.
_UNSUPPORTED_SIGNATURES = {
    "HEIC/HEIF": re.compile(rb"....ftyp(?!.{0,40}avif)(?:he[iv][cxms]|m[is]f1)", re.DOTALL),
    "JPEG XL": re.compile(rb"\0\0\0\x0cJXL "),
    "Photoshop": re.compile(rb"8BPS\0"),
    "DICOM without a file header": re.compile(
        rb"(?:\x08\0[\0\x05\x08\x16]|\x02\0[\0\x01])\0(?:UL|CS|UI|OB|.\0\0\0)", re.DOTALL
    ),
}


def is_dicom_header(header: bytes) -> bool:
    """Whether a file that starts with `header` is a DICOM Part 10 file."""
    return header[128:132] == b"DICM"


def is_nifti_header(header: bytes) -> bool:
    """Whether a file that starts with `header` is a single-file NIfTI-1 image."""
    return header[344:348] == b"n+1\0"


def get_unsupported_format(header: bytes) -> str | None:
    """Return the name of the image format, if it is recognised but has no decoder."""
    matches = (name for name, pattern in _UNSUPPORTED_SIGNATURES.items() if pattern.match(header))
    return next(matches, None)


def is_image_header(header: bytes) -> bool:
    """Whether a file that starts with `header` is an image, in a supported format or not."""
    return bool(
        _RASTER_SIGNATURE.match(header)
        or header.startswith((NRRD_SIGNATURE, *METAIMAGE_SIGNATURES))
        or is_dicom_header(header)
        or is_nifti_header(header)
        or get_unsupported_format(header)
    )
