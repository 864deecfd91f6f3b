"""The result type of every decoder, and the size limits that they check before decoding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retina_vessels.errors import ImageError

MAX_PIXELS = 100_000_000
MAX_BYTES = 500_000_000
MAX_DECODED_BYTES = 1_000_000_000


@dataclass(frozen=True)
class VoxelGeometry:
    """The index-to-world mapping in 3D Slicer, in LPS millimetres. It is not a retinal scale."""

    # The step from one column, one row and one slice to the next.
    steps: tuple[tuple[float, ...], ...] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    origin: tuple[float, ...] = (0, 0, 0)

    @classmethod
    def from_matrix(cls, columns: NDArray[Any], origin: NDArray[Any]) -> "VoxelGeometry":
        """Build it from a 3×3 matrix with one step vector per column, and the origin."""
        if not (
            np.isfinite(columns).all() and np.isfinite(origin).all() and np.linalg.det(columns)
        ):
            raise ImageError("the header's spacing or direction is singular or not finite")
        return cls(tuple(map(tuple, columns.T.tolist())), tuple(origin.tolist()))


@dataclass(frozen=True)
class Acquisition:
    """The acquisition metadata of a DICOM photograph."""

    # Excluded from repr, and therefore from logs. A study derives a pseudonym from it.
    patient_id: str | None = field(default=None, repr=False)
    eye: str | None = None
    visit: str | None = None
    pixel_size_um: float | None = None


@dataclass(frozen=True)
class DecodedImage:
    """A file's pixel values before conversion to 8-bit RGB or to a mask."""

    # H×W or H×W×C, upright, in the file's own dtype.
    values: NDArray[Any]
    # The canonical suffix of the file's actual format.
    suffix: str
    # The bit depth, where the file states it.
    bits: int | None = None
    # The EXIF orientation that was applied.
    orientation: int = 1
    # Whether Slicer decodes the file to the same pixels.
    opens_in_slicer: bool = False
    # None for a raster format, whose geometry only Slicer needs, and is read on demand.
    geometry: VoxelGeometry | None = None
    header: dict[str, str] = field(default_factory=dict)
    acquisition: Acquisition = Acquisition()
    # H×W, upright, if `values` was looked up in a palette.
    palette_indexes: NDArray[Any] | None = None


def check_mask_shape(actual: tuple[int, ...], expected: tuple[int, ...] | None) -> None:
    """Raise `ImageError` unless a mask's (H, W) is its photograph's, where that is known."""
    if expected and actual != expected:
        raise ImageError(
            f"the mask is {actual[1]}×{actual[0]} but its photograph is {expected[1]}×{expected[0]}"
        )


def check_size(width: int, height: int, *, slices: int = 1, bytes_per_pixel: int = 1) -> None:
    """Raise `ImageError` unless a header describes one non-empty frame within the limits."""
    if slices > 1:
        raise ImageError(f"expected one image, found a volume or series of {slices} frames")
    if width * height > MAX_PIXELS:
        raise ImageError(f"the size {width}×{height} exceeds {MAX_PIXELS // 10**6} megapixels")
    if width * height * bytes_per_pixel > MAX_DECODED_BYTES:
        raise ImageError(f"the decoded size exceeds {MAX_DECODED_BYTES // 10**6} MB")
    if width < 1 or height < 1:
        raise ImageError(f"expected at least one pixel, found {width}×{height}")
