"""JPEG, JPEG 2000, PNG, TIFF, BMP, PPM, GIF, WebP and AVIF."""

import io
import re
import struct
from collections.abc import Iterable
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import MAX_BYTES, MAX_PIXELS, DecodedImage, check_size
from retina_vessels.io.formats.png_chunks import PNG_SIGNATURE
from retina_vessels.io.formats.tiff import TIFF_SIGNATURES, decode_tiff

# Pillow's format names, and their canonical suffixes.
SUFFIXES = {
    "JPEG": ".jpg",
    "PNG": ".png",
    "TIFF": ".tif",
    "BMP": ".bmp",
    "PPM": ".ppm",
    "GIF": ".gif",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "JPEG2000": ".jp2",
}
_HEADER_BYTES = 4096
_PNG_BIT_DEPTH_OFFSET = 24
# The magic number, width, height and maximum value, with optional comments between them.
_PPM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)+(\d+)){3}")
_ITK_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "tiff_adobe_deflate")


def decode_raster(file: IO[bytes]) -> DecodedImage:
    """Decode a raster image and apply its EXIF orientation."""
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    is_tiff = header.startswith(TIFF_SIGNATURES)
    if is_tiff and (decoded := decode_tiff(file)):
        values, orientation = decoded
        return DecodedImage(apply_orientation(values, orientation), ".tif", orientation=orientation)
    file.seek(0)
    image = open_raster(file)
    # The other frames of a TIFF, and of a camera's JPEG (which opens as MPO), are previews.
    has_previews = is_tiff or image.format == "MPO"
    check_size(*image.size, slices=1 if has_previews else getattr(image, "n_frames", 1))
    suffix = SUFFIXES.get(str(image.format), ".jpg")
    is_16_bit, orientation = _has_16_bit_samples(header), read_orientation(image)
    if is_16_bit or suffix == ".jp2":
        # Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data 16 levels.
        file.seek(0)
        values = (_decode_with_opencv if is_16_bit else decode_jpeg2000)(file.read(MAX_BYTES))
    else:
        values = _decode_with_pillow(image)
    if suffix == ".jpg":
        check_jpeg_complete(values)
    opens_in_slicer = (
        image.mode in ("RGB", "L")
        and not is_16_bit
        and "transparency" not in image.info
        and orientation == 1
        and (suffix in (".jpg", ".png") or (is_tiff and _is_baseline_tiff(image)))
    )
    return DecodedImage(
        # Pillow applies a TIFF's orientation itself.
        values if is_tiff else apply_orientation(values, orientation),
        suffix,
        orientation=orientation,
        opens_in_slicer=opens_in_slicer,
        palette_indexes=np.asarray(image) if image.mode == "P" and orientation == 1 else None,
    )


def open_raster(file: IO[bytes], formats: Iterable[str] = SUFFIXES) -> ImageFile.ImageFile:
    """Parse the header of an image in one of Pillow's `formats`, without decoding the pixels."""
    try:
        return Image.open(file, formats=list(formats))
    except Image.DecompressionBombError as error:
        raise ImageError(f"the size exceeds {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise ImageError("the file is damaged, or not an image in a supported format") from error


def decode_jpeg2000(content: bytes) -> NDArray[Any]:
    """Decode a JP2 file or a JPEG 2000 code stream at its own bit depth."""
    import imagecodecs

    with open_raster(io.BytesIO(content), ["JPEG2000"]) as header:
        check_size(*header.size)
    return imagecodecs.jpeg2k_decode(content)


def check_jpeg_complete(values: NDArray[Any]) -> None:
    """Raise `ImageError` if the last rows are the mid-grey that libjpeg uses for missing data."""
    if (values[-8:] == 128).all() and not (values[:8] == 128).all():
        raise ImageError("the JPEG data is truncated")


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8. Malformed EXIF gives 1, as in image viewers."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return 1
    return int(orientation or 1) if orientation in range(1, 9) else 1


def apply_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return an upright view of H×W or H×W×C values stored with an EXIF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def _has_16_bit_samples(header: bytes) -> bool:
    if header.startswith(PNG_SIGNATURE):
        return header[_PNG_BIT_DEPTH_OFFSET] == 16
    match = _PPM_HEADER.match(header)
    return bool(match and int(match[1]) > 255)


def _is_baseline_tiff(image: ImageFile.ImageFile) -> bool:
    """Whether ITK, and therefore Slicer, decodes the same pixels as Pillow."""
    tags = image.getexif()
    return (
        not getattr(image, "is_animated", False)
        and tags.get(ExifTags.Base.PhotometricInterpretation) in (1, 2)
        and tags.get(ExifTags.Base.PlanarConfiguration, 1) == 1
        and image.info.get("compression") in _ITK_TIFF_COMPRESSIONS
    )


def _decode_with_pillow(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_with_opencv(content: bytes) -> NDArray[Any]:
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ImageError("the file is truncated or damaged")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]
