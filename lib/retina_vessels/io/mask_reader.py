"""Read any supported label file as an H×W binary mask."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retina_vessels.errors import ImageError
from retina_vessels.io.binarization import binarize_mask
from retina_vessels.io.decoded_image import DecodedImage, VoxelGeometry, check_mask_shape
from retina_vessels.io.decoding import decode_image, prefix_image_errors
from retina_vessels.io.formats.seg_nrrd import get_segment_names, merge_segments
from retina_vessels.io.image_reader import Photograph
from retina_vessels.types import Mask


def read_mask(
    path: Path, like: Photograph | None = None, name: str | None = None, *, validate: bool = True
) -> Mask:
    """Read a binary mask.

    Args:
        path: a file in any supported format but DICOM.
        like: the mask's photograph. The sizes must match; a cropped .seg.nrrd is padded, and a
            volume with flipped or swapped axes is reoriented.
        name: the file's name in error messages; `path.name` by default.
        validate: reject a file with several classes. Pass False for a file that was validated
            when it was stored: it is then thresholded at the middle of its range.

    Returns:
        An H×W bool array.

    Raises:
        ImageError: the file is unreadable, is not a binary mask, or has the wrong size.
    """
    return read_mask_and_suffix(path, like, name, validate=validate)[0]


def read_mask_and_suffix(
    path: Path,
    like: Photograph | None,
    name: str | None = None,
    *,
    self_contained: bool = False,
    validate: bool = True,
) -> tuple[Mask, str]:
    """Return `read_mask`'s result, and the canonical suffix of the file's actual format."""
    with prefix_image_errors(name or path.name):
        image = decode_image(path, self_contained=self_contained)
        if image.suffix != ".seg.nrrd":
            return binarize_mask(align_label_values(image, like), validate=validate), image.suffix
        names = get_segment_names(image)
        indexes = [index for index, segment in names.items() if "vessel" in segment.lower()]
        if not indexes and len(names) > 1:
            raise ImageError(
                f"expected a segment named 'vessel', found {', '.join(names.values())}"
            )
        shape = like.pixels.shape[:2] if like else None
        return merge_segments(image, indexes or names, shape), image.suffix


def align_label_values(image: DecodedImage, like: Photograph | None) -> NDArray[Any]:
    """Return a label file's values in the orientation of `like`, whose size they must have."""
    if image.suffix == ".dcm":
        raise ImageError("expected a mask, found a DICOM image")
    if not like:
        return image.values
    values = (
        _reorient_values(image.values, image.geometry, like) if image.geometry else image.values
    )
    check_mask_shape(values.shape[:2], like.pixels.shape[:2])
    return values


def _reorient_values(
    values: NDArray[Any], geometry: VoxelGeometry, like: Photograph
) -> NDArray[Any]:
    """Undo flipped or swapped axes, if `geometry` maps the label's corners to the photograph's.

    Any other geometry is a placeholder, as programs write for a bare array, and is ignored.
    """
    height, width = values.shape[:2]
    corners = np.array([[0, 0, 0], [width - 1, 0, 0], [0, height - 1, 0]])
    points = corners @ geometry.steps + geometry.origin
    indexes = ((points - like.geometry.origin) @ np.linalg.inv(like.geometry.steps))[:, :2]
    last_index = np.subtract(like.pixels.shape[1::-1], 1)
    if np.minimum(np.abs(indexes), np.abs(indexes - last_index)).max() > 0.5:
        return values
    if abs(indexes[1, 1] - indexes[0, 1]) > 0.5:
        values = values.swapaxes(0, 1)
    return np.flip(values, [axis for axis in (0, 1) if indexes[0, 1 - axis] > 0.5])
