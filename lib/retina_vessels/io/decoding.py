"""Select a file's decoder by its content, because extensions are often wrong or missing."""

import errno
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from retina_vessels.errors import FileAccessError, ImageError
from retina_vessels.io import signatures
from retina_vessels.io.decoded_image import MAX_BYTES, DecodedImage
from retina_vessels.io.discovery import CAMERA_RAW_SUFFIXES
from retina_vessels.io.formats.dicom import decode_dicom
from retina_vessels.io.formats.nifti_itk import decode_nifti, decode_with_itk
from retina_vessels.io.formats.raster import decode_raster

MAX_GZIPPED_PPM_BYTES = 50_000_000


@contextmanager
def prefix_image_errors(name: str) -> Iterator[None]:
    """Set `file_name` on any `ImageError` raised in the block."""
    try:
        yield
    except ImageError as error:
        error.file_name = name
        raise


@contextmanager
def translate_errors(name: str | None = None) -> Iterator[None]:
    """Raise any failure of a decoder in the block as an `ImageError` for the file `name`."""
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        # EINVAL is a seek to an offset from a damaged header.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise FileAccessError(f"the file cannot be opened: {error.strerror}", name) from error
        # Decoders raise arbitrary exceptions, whose messages may quote a header or a path.
        reason = f"the file is truncated, damaged or has an unknown codec ({type(error).__name__})"
        raise ImageError(reason, name) from None


def decode_image(path: Path, *, self_contained: bool = False) -> DecodedImage:
    """Decode a file. With `self_contained`, reject a header whose pixels are in another file.

    Raises:
        FileAccessError: the operating system cannot read the file.
        ImageError: the file is damaged, too large, or in an unsupported format.
    """
    with translate_errors(), path.open("rb") as file:
        byte_count = path.stat().st_size
        if byte_count == 0:
            raise ImageError("the file is empty")
        if byte_count > MAX_BYTES:
            raise ImageError(
                f"the size of {byte_count // 10**6} MB exceeds {MAX_BYTES // 10**6} MB"
            )
        header = _peek_header(file)
        if signatures.is_dicom_header(header):
            return decode_dicom(path)
        is_camera_raw = path.suffix.lower() in CAMERA_RAW_SUFFIXES
        if name := "camera raw" if is_camera_raw else signatures.get_unsupported_format(header):
            raise ImageError(f"{name} is not supported: export the image as PNG, TIFF or JPEG")
        if header.startswith(signatures.NRRD_SIGNATURE):
            return decode_with_itk(path, ".nrrd", self_contained=self_contained)
        if header.startswith(signatures.METAIMAGE_SIGNATURES):
            return decode_with_itk(path, ".mha", self_contained=self_contained)
        if header.startswith(signatures.GZIP_SIGNATURE):
            with gzip.open(file) as stream:
                return _decode_gzipped(cast(IO[bytes], stream))
        if signatures.is_nifti_header(header):
            return decode_nifti(file, ".nii")
        return decode_raster(file)


def _decode_gzipped(stream: IO[bytes]) -> DecodedImage:
    header = _peek_header(stream)
    if signatures.is_nifti_header(header):
        return decode_nifti(stream, ".nii.gz")
    # STARE is published as .ppm.gz.
    if header.startswith((b"P5", b"P6")):
        return decode_raster(io.BytesIO(stream.read(MAX_GZIPPED_PPM_BYTES)))
    raise ImageError("expected NIfTI or PPM inside the gzip file")


def _peek_header(file: IO[bytes]) -> bytes:
    header = file.read(signatures.SIGNATURE_BYTES)
    file.seek(0)
    return header
