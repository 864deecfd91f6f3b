"""The segments of a 3D Slicer segmentation file (.seg.nrrd)."""

import re
from collections.abc import Iterable

import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import DecodedImage, check_mask_shape
from retina_vessels.types import Mask

# The upstream MONAI Label plug-in adds these segments for its scribble tools.
_SCRIBBLE_SEGMENTS = {"background", "foreground_scribbles", "background_scribbles"}


def get_segment_names(image: DecodedImage) -> dict[int, str]:
    """Return each segment's name by its index, without the scribble segments."""
    return {
        int(match[1]): name
        for key, name in image.header.items()
        if (match := re.fullmatch(r"Segment(\d+)_Name", key))
        and name.lower() not in _SCRIBBLE_SEGMENTS
    }


def merge_segments(
    image: DecodedImage, indexes: Iterable[int], shape: tuple[int, ...] | None
) -> Mask:
    """Return the H×W union of the segments at `indexes`, padded to `shape` if it is cropped."""
    mask = np.zeros(image.values.shape[:2], bool)
    for index in indexes:
        try:
            # Before Slicer 4.11, each segment had its own layer and no label value.
            layer = image.values[..., int(image.header.get(f"Segment{index}_Layer", index))]
            value = image.header.get(f"Segment{index}_LabelValue")
            mask |= layer == int(value) if value else layer > 0
        except (IndexError, ValueError) as error:
            raise ImageError(f"the header is damaged at Segment{index}") from error
    return _pad_to_reference(mask, image.header, shape)


def _pad_to_reference(mask: Mask, header: dict[str, str], shape: tuple[int, ...] | None) -> Mask:
    reference = re.search(
        r"Reference image geometry\|(?:[^;|]*;){16}(-?\d+);(-?\d+);(-?\d+);(-?\d+);",
        header.get("Segmentation_ConversionParameters", ""),
    )
    if reference:
        left, right, top, bottom = map(int, reference.groups())
        check_mask_shape((bottom - top + 1, right - left + 1), shape)
    if shape is None:
        return mask
    offset = re.match(
        r"\s*(-?\d+) (-?\d+)", header.get("Segmentation_ReferenceImageExtentOffset", "")
    )
    if not offset and mask.size > 1:
        check_mask_shape(mask.shape, shape)
    left, top = map(int, offset.groups()) if offset else (0, 0)
    rows, columns = np.nonzero(mask)
    rows, columns = rows + top, columns + left
    if ((rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])).any():
        raise ImageError(
            f"the mask is {mask.shape[1]}×{mask.shape[0]} at ({left}, {top}), which extends "
            f"outside its photograph of {shape[1]}×{shape[0]}"
        )
    padded = np.zeros(shape, bool)
    padded[rows, columns] = True
    return padded
