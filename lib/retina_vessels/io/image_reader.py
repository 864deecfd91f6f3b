"""Read any supported file or array as an upright 8-bit RGB photograph."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import Acquisition, VoxelGeometry, check_size
from retina_vessels.io.decoding import decode_image, prefix_image_errors, translate_errors
from retina_vessels.io.formats.nifti_itk import read_raster_geometry
from retina_vessels.io.formats.raster import open_raster, read_orientation
from retina_vessels.types import RgbImage

# JPEG's end-of-image marker, and PNG's IEND chunk with its CRC.
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")


@dataclass(frozen=True)
class Photograph:
    """A decoded photograph.

    Attributes:
        pixels: H×W×3 uint8 RGB, upright.
        path: the file.
        suffix: the canonical suffix of the file's actual format.
        orientation: the EXIF orientation that was applied, 1 to 8.
        opens_in_slicer: if False, Slicer must be given a PNG of `pixels` instead of the file.
        stored_geometry: the geometry in a NIfTI, NRRD or MetaImage header.
        acquisition: the metadata of a DICOM file.
    """

    pixels: RgbImage
    path: Path
    suffix: str
    orientation: int
    opens_in_slicer: bool
    stored_geometry: VoxelGeometry | None
    acquisition: Acquisition

    @cached_property
    def geometry(self) -> VoxelGeometry:
        """The geometry of the volume that Slicer loads from the file or its PNG substitute."""
        if not self.opens_in_slicer:
            return VoxelGeometry()
        try:
            return self.stored_geometry or read_raster_geometry(self.path, self.suffix)
        except RuntimeError:
            return VoxelGeometry()

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of `pixels`, independent of format and metadata. Studies store it."""
        digest = hashlib.sha256(repr(self.pixels.shape).encode())
        digest.update(self.pixels.data)
        return digest.hexdigest()


def read_photograph(
    path: Path, name: str | None = None, *, self_contained: bool = False
) -> Photograph:
    """Read a photograph in any supported format.

    Args:
        path: the file, whose content decides the format.
        name: the file's name in error messages; `path.name` by default.
        self_contained: reject a header whose pixels are in another file.

    Raises:
        ImageError: the file is unreadable, too large, or not a single 2-D image.
    """
    with prefix_image_errors(name or path.name):
        image = decode_image(path, self_contained=self_contained)
        if image.suffix == ".seg.nrrd":
            raise ImageError("expected a photograph, found a Slicer segmentation")
        pixels = convert_to_rgb(image.values, image.bits)
    return Photograph(
        pixels,
        path,
        image.suffix,
        image.orientation,
        image.opens_in_slicer,
        image.geometry,
        image.acquisition,
    )


def read_header_shape(path: Path) -> tuple[int, int] | None:
    """Read the upright (H, W) of a JPEG or PNG file from its header, without decoding it.

    Returns:
        None for any other file, and for one without its end marker: `read_photograph` decides.
    """
    with (
        contextlib.suppress(ImageError),
        translate_errors(),
        path.open("rb") as file,
        open_raster(file, ["JPEG", "PNG"]) as image,
    ):
        check_size(*image.size)
        # Without EXIF in its header, Pillow would decode a PNG to search for it.
        is_transposed = "exif" in image.info and read_orientation(image) > 4
        file.seek(-8, os.SEEK_END)
        if file.read().endswith(_END_MARKERS):
            return image.size if is_transposed else image.size[::-1]
    return None


def convert_to_rgb(array: ArrayLike, bits: int | None = None) -> RgbImage:
    """Convert an H×W array, or H×W×C with up to four channels, to H×W×3 uint8 RGB.

    Transparent pixels become black. `bits` is the bit depth of integer values; without it, the
    maximum value decides.

    Raises:
        ImageError: the shape, dtype or value range is not that of a photograph.
    """
    values = np.asarray(array)
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim != 3 or not 1 <= values.shape[2] <= 4 or values.dtype.kind not in "buif":
        raise ImageError(f"expected H×W or H×W×3 numbers, got {values.dtype} of {values.shape}")
    check_size(*values.shape[1::-1])
    has_alpha = values.shape[2] in (2, 4)
    colours = np.ascontiguousarray(
        _convert_to_uint8(values[..., :-1] if has_alpha else values, bits)
    )
    if colours.shape[2] == 1:
        colours = cv2.cvtColor(colours, cv2.COLOR_GRAY2RGB)
    # Some programs write an unused fourth channel of zeros.
    if has_alpha and (alpha := values[..., -1]).min() < alpha.max():
        opacity = alpha.astype(np.float32) / np.float32(alpha.max())
        colours = (colours * opacity[..., None] + 0.5).astype(np.uint8)
    return colours


def _convert_to_uint8(values: NDArray[Any], bits: int | None) -> NDArray[Any]:
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ImageError("expected finite pixel values, found NaN or infinity")
    if low < -0.02 * high or high > 65535:
        raise ImageError(f"expected pixel values from 0 to 65535, found {low:g} to {high:g}")
    if values.dtype.kind in "bf" and high < 1.5:
        return np.rint(np.clip(values, 0, 1) * np.float32(255)).astype(np.uint8)
    # Cameras put 10, 12 or 14 bits in 16, and files rarely say so.
    if high == 65535 and (values == high).mean() < 0.02:
        # Burned-in text is often full white, whatever the bit depth of the photograph.
        high = float(values[values < high].max())
    min_depth = next(depth for depth in (8, 10, 12, 14, 16) if round(high) < 2**depth)
    depth = bits if bits and min_depth <= bits < 16 else min_depth
    rounded = np.rint(values) if values.dtype.kind == "f" else values
    shifted = np.maximum(rounded, 0).astype(np.uint16) >> (depth - 8)
    return np.minimum(shifted, 255).astype(np.uint8)
