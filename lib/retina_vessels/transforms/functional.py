"""The intensity operations on NumPy arrays. `intensity.py` wraps them as MONAI transforms.

A plane is H×W float32. `fov_mask` is H×W bool, and None stands for the whole frame.
"""

import cv2
import numpy as np

from retina_vessels.types import FloatArray, Mask, RgbImage

RED, GREEN, BLUE = range(3)


def extract_grey(image: RgbImage) -> FloatArray:
    """Return LEA U-Net's grey plane, 0.3 R + 0.59 G + 0.11 B, from 0 to 1."""
    return cv2.transform(image.astype(np.float32), np.array([[0.3, 0.59, 0.11]]) / 255)


def extract_channel(image: RgbImage, index: int = GREEN) -> FloatArray:
    """Return one colour channel as a plane from 0 to 1."""
    return cv2.extractChannel(image, index) * np.float32(1 / 255)


def stretch_contrast(
    plane: FloatArray, fov_mask: Mask | None = None, low: float = 0.5, high: float = 99.5
) -> FloatArray:
    """Map the range between the percentiles `low` and `high` of the field into 0 to 1."""
    minimum, maximum = np.percentile(_subsample(plane, fov_mask), (low, high)).tolist()
    # Headroom prevents clipping of the vessels on the optic disc and in the darkest region.
    span = max(maximum - minimum, 4 / 255)
    return np.clip((plane - (minimum - 0.1 * span)) / (1.3 * span), 0, 1)


def apply_clahe(
    plane: FloatArray, fov_mask: Mask | None = None, clip: float = 2, tiles: int = 8
) -> FloatArray:
    """Equalise a plane from 0 to 1 on a `tiles`×`tiles` grid, with contrast limit `clip`."""
    # Masking keeps the border, and any text on it, out of the histograms of the outer tiles.
    masked: FloatArray = plane if fov_mask is None else plane * fov_mask
    levels = cv2.convertScaleAbs(masked, alpha=255)
    return cv2.createCLAHE(clip, (tiles, tiles)).apply(levels) * np.float32(1 / 255)


def apply_gamma(plane: FloatArray, gamma: float = 1.2) -> FloatArray:
    """Raise a plane to the power 1/`gamma`. A `gamma` above 1 brightens dark regions."""
    # NumPy's power is seven times slower without AVX-512.
    return cv2.pow(plane, 1 / gamma)


def compute_local_contrast(
    plane: FloatArray, fov_mask: Mask | None = None, window: int = 31
) -> FloatArray:
    """Return log intensity minus its mean over `window` px, normalised and clipped to ±3."""

    def blur_twice(values: FloatArray) -> FloatArray:
        return cv2.blur(cv2.blur(values, (window, window)), (window, window))

    weight = np.ones_like(plane) if fov_mask is None else fov_mask.astype(np.float32)
    contrast = np.log(plane + np.float32(0.02))
    contrast *= weight
    contrast -= blur_twice(contrast) / np.maximum(blur_twice(weight), 1e-3)
    contrast *= weight
    contrast /= 2 * max(float(np.percentile(np.abs(_subsample(contrast, fov_mask)), 90)), 5e-3)
    return np.clip(contrast, -3, 3, out=contrast)


def _subsample(plane: FloatArray, fov_mask: Mask | None) -> FloatArray:
    """Return every ninth pixel of the field, which is enough to estimate a percentile."""
    if fov_mask is None or not fov_mask[::3, ::3].any():
        return plane[::3, ::3]
    return plane[::3, ::3][fov_mask[::3, ::3]]
