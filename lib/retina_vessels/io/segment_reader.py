"""Read the named segments of a label that a MONAI Label client exported from Slicer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.io.binarization import describe_values
from retina_vessels.io.decoding import decode_image, prefix_image_errors
from retina_vessels.io.formats.seg_nrrd import get_segment_names, merge_segments
from retina_vessels.io.image_reader import Photograph
from retina_vessels.io.label_codec import normalize_class_name
from retina_vessels.io.mask_reader import align_label_values
from retina_vessels.types import Mask


def read_segments(
    path: Path, segments: Sequence[tuple[str, int]], like: Photograph, name: str | None = None
) -> dict[str, Mask]:
    """Return the H×W mask of each non-empty segment, by `normalize_class_name` of its name.

    Args:
        path: a self-contained label map or .seg.nrrd. The latter names its own segments.
        segments: the (name, value) of each segment of a label map, in the order of export.
        like: the label's photograph.
        name: the file's name in error messages; `path.name` by default.

    Raises:
        ImageError: the file is unreadable, has the wrong size, or has a value of no segment.
    """
    with prefix_image_errors(name or path.name):
        image = decode_image(path, self_contained=True)
        if image.suffix == ".seg.nrrd":
            masks = [
                (segment, merge_segments(image, [index], like.pixels.shape[:2]))
                for index, segment in get_segment_names(image).items()
            ]
        else:
            masks = _split_label_map(np.atleast_3d(align_label_values(image, like)), segments)
    merged: dict[str, Mask] = {}
    for segment, mask in masks:
        if mask.any():
            key = normalize_class_name(segment)
            merged[key] = merged[key] | mask if key in merged else mask
    return merged


def _split_label_map(
    values: np.ndarray, segments: Sequence[tuple[str, int]]
) -> list[tuple[str, Mask]]:
    if values.shape[2] != 1:
        raise ImageError(f"expected a label map with one channel, found {values.shape[2]}")
    values = values[..., 0]
    found = set(np.unique(values[values != 0]).tolist())
    declared = {value: segment for segment, value in segments}
    # Slicer numbers the exported segments from 1, while the plug-in also counts its scribbles.
    consecutive = {index + 1: segment for index, (segment, _) in enumerate(segments)}
    is_plugin_order = list(declared) == sorted(declared) and 1 in declared
    for names in (consecutive, declared) if is_plugin_order else (declared,):
        if found <= names.keys():
            return [(names[value], values == value) for value in found]
    raise ImageError(f"expected the segments {declared}, found {describe_values(values)}")
