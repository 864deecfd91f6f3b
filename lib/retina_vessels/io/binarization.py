"""Convert the pixel values of a mask file to a binary mask, without losing a class."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.errors import ImageError
from retina_vessels.types import Mask

# A file with at most this many values has no compression noise.
MAX_DISCRETE_LEVELS = 16
# Fewer pixels than this are stray pixels, not a class.
MIN_CLASS_AREA_PX = 10
# An integer file with a lower maximum is a label map, never an antialiased mask.
MIN_ANTIALIASED_MAXIMUM = 64
# Values within this fraction of the range from its ends are compression noise.
NOISE_FRACTION = 1 / 16
# JPEG ringing forms no connected structure above this fraction of the range.
RINGING_FRACTION = 1 / 4
# An alpha channel that covers more of the image outlines the field of view, not the strokes.
MAX_STROKE_FRACTION = 0.4


def binarize_mask(values: NDArray[Any], *, validate: bool = True) -> Mask:
    """Threshold H×W or H×W×C values at the middle of their range.

    Args:
        values: grey values, or coloured strokes on a plain or transparent background.
        validate: raise unless `values` is binary, apart from antialiasing and compression noise.

    Raises:
        ImageError: `values` is a photograph, or has a class that the threshold would drop.
    """
    if values.ndim == 2:
        return _apply_threshold(values, validate)
    channels = list(np.moveaxis(values, 2, 0))
    alpha = channels.pop() if len(channels) in (2, 4) else None
    intensity = _compute_intensity(channels)
    if alpha is None or alpha.min() == alpha.max():
        return _apply_threshold(intensity, validate)
    opaque = alpha > alpha.max() / 2
    if opaque.mean() > MAX_STROKE_FRACTION:
        return _apply_threshold(intensity * opaque, validate)
    # Strokes on a transparent layer are the mask, even black ones.
    if validate:
        _apply_threshold(alpha, validate)
    if not intensity[opaque].any():
        return opaque
    mask = _apply_threshold(intensity * opaque, validate)
    dark = opaque & ~mask
    # Dark opaque pixels are the background if they form wide areas, and otherwise more strokes.
    if validate and dark.sum() > MIN_CLASS_AREA_PX and _erode_mask(dark, 25).sum() < dark.sum() / 5:
        return opaque
    return mask


def describe_values(values: NDArray[Any]) -> str:
    """Format the distinct values of an array for an error message."""
    levels = np.unique(values)
    if len(levels) > MAX_DISCRETE_LEVELS:
        return f"{len(levels)} values from {levels[0]:g} to {levels[-1]:g}"
    return f"the values {', '.join(f'{level:g}' for level in levels)}"


def _compute_intensity(channels: list[NDArray[Any]]) -> NDArray[Any]:
    """Return the grey value, or else the distance from the median (background) colour."""
    if not any((channel != channels[0]).any() for channel in channels[1:]):
        return channels[0]
    return np.maximum.reduce(
        [np.abs(channel - np.float32(np.median(channel[::4, ::4]))) for channel in channels]
    )


def _apply_threshold(values: NDArray[Any], validate: bool) -> Mask:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all() or low < 0:
        raise ImageError(f"expected finite mask values of 0 or more, found {low:g} to {high:g}")
    if low == high:
        return values > 0
    mask = values > (low + high) / 2
    if validate and ((values > low) & (values < high)).any():
        is_label_map = values.dtype.kind in "iu" and high < MIN_ANTIALIASED_MAXIMUM
        scaled = (values - np.float32(low)) / np.float32(high - low)
        if is_label_map or _has_grey_areas(scaled) or _has_class_below_threshold(scaled, mask):
            raise ImageError(
                f"expected a binary mask (0/1 or 0/255), found {describe_values(values)}"
            )
    return mask


def _erode_mask(mask: Mask, size: int) -> Mask:
    return cv2.erode(mask.astype(np.uint8), np.ones((size, size), np.uint8)) > 0


def _has_grey_areas(scaled: NDArray[Any]) -> bool:
    """Whether intermediate values fill areas, as in a photograph, and not only edges."""
    intermediate = (scaled > NOISE_FRACTION) & (scaled < 1 - NOISE_FRACTION)
    return bool(intermediate.mean() >= 0.3 or _erode_mask(intermediate, 9).mean() >= 0.002)


def _has_class_below_threshold(scaled: NDArray[Any], mask: Mask) -> bool:
    """Whether the non-zero values outside `mask` are a class, not antialiasing or ringing."""
    dropped = (scaled > 0) & ~mask
    if dropped.sum() < MIN_CLASS_AREA_PX:
        return False
    detached = _erode_mask(~mask, 3)
    level_count = len(np.unique(scaled[scaled > 0])) + 1
    outline = scaled[~detached & ~mask]
    # Antialiasing gives more than one intermediate value, and puts them on the mask's outline.
    if level_count <= MAX_DISCRETE_LEVELS:
        has_hard_edges = (outline > 0).mean() < 1 / 3
        return level_count == 3 or (has_hard_edges and _has_large_component(dropped & detached))
    distant = dropped & _erode_mask(~mask, 5)
    # A compressed label map: hard edges, and faint structures away from them.
    if (outline > RINGING_FRACTION).mean() < 0.08:
        return _has_large_component(distant & (scaled > RINGING_FRACTION))
    # A resampled label map: the interior of the class retains one value.
    levels, counts = np.unique(scaled[distant & (scaled > NOISE_FRACTION)], return_counts=True)
    return bool(
        counts.size
        and counts.max() > 0.2 * counts.sum()
        and _has_large_component(_erode_mask(distant & (scaled == levels[counts.argmax()]), 2))
    )


def _has_large_component(mask: Mask) -> bool:
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2]
    return bool((statistics[1:, cv2.CC_STAT_AREA] >= 2 * MIN_CLASS_AREA_PX).any())
