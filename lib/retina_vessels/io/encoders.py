"""Encode arrays as PNG, JPEG and NRRD."""

import zlib
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.io.decoded_image import VoxelGeometry
from retina_vessels.types import Mask


def encode_png(array: NDArray[Any]) -> bytes:
    """Encode bool as 8-bit 0/255, float in [0, 1] as 16-bit, and uint8 grey or RGB unchanged."""
    if array.dtype == bool:
        array = array.view(np.uint8) * np.uint8(255)
    elif array.dtype.kind == "f":
        array = np.rint(array * 65535).astype(np.uint16)
    return _encode_with_opencv(".png", array)


def encode_jpeg(pixels: NDArray[Any], quality: int = 95) -> bytes:
    """Encode H×W or H×W×3 (RGB) uint8 pixels at a `quality` from 0 to 100."""
    return _encode_with_opencv(".jpg", pixels, cv2.IMWRITE_JPEG_QUALITY, quality)


def _encode_with_opencv(suffix: str, array: NDArray[Any], *options: int) -> bytes:
    bgr = cv2.cvtColor(array, cv2.COLOR_RGB2BGR) if array.ndim == 3 else array
    return cv2.imencode(suffix, bgr, options)[1].tobytes()


def encode_nrrd(mask: Mask | NDArray[np.uint8], geometry: VoxelGeometry) -> bytes:
    """Encode an H×W bool mask or uint8 label map as a W×H×1 uint8 label map for Slicer.

    Run-length deflate, which the NRRD libraries do not offer, is smaller and faster on masks.
    """

    def format_vector(values: tuple[float, ...]) -> str:
        return "(" + ",".join(repr(float(value)) for value in values) + ")"

    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 3\nspace: left-posterior-superior\n"
        f"sizes: {mask.shape[1]} {mask.shape[0]} 1\n"
        f"space directions: {' '.join(map(format_vector, geometry.steps))}\n"
        "kinds: domain domain domain\nencoding: gzip\n"
        f"space origin: {format_vector(geometry.origin)}\n\n"
    )
    compressor = zlib.compressobj(1, wbits=31, strategy=zlib.Z_RLE)
    return (
        header.encode() + compressor.compress(np.ascontiguousarray(mask).data) + compressor.flush()
    )
