"""Photographs of vessels of known width."""

import cv2
import numpy as np

SIDE_PX = 640
WIDTHS_PX = (3, 4, 5, 7, 10, 14, 19, 25)
_SUPERSAMPLING = 3


def render_vessels(blur, noise, reflex, is_round=True, contrast_exponent=0.5, widths=WIDTHS_PX):
    """Render one wavy vessel for each of `widths`, from left to right.

    Args:
        blur: the Gaussian's sigma in pixels.
        noise: its standard deviation in grey levels, on a background of about 130.
        reflex: the height of the central reflex, over the vessel's contrast.
        is_round: a cylinder that absorbs by the Beer-Lambert law if True, else a flat bar.
        contrast_exponent: the power of the width that a vessel's absorbance follows.

    Returns:
        The RGB image, and each pixel's distance from the nearest axis and that vessel's width.
    """
    size = SIDE_PX * _SUPERSAMPLING
    coordinates = (np.arange(size, dtype=np.float32) + 0.5) / _SUPERSAMPLING
    x, y = coordinates[None], coordinates[:, None]
    pitch = SIDE_PX / (len(widths) + 1)
    position = x - 20 * np.sin(y / 70)
    index = np.clip(np.rint(position / pitch), 1, len(widths))
    distance = np.abs(position - index * pitch) / np.hypot(1, 20 / 70 * np.cos(y / 70))
    width = np.float32(widths)[index.astype(int) - 1]
    relative = 2 * distance / width
    thickness = np.sqrt(np.maximum(1 - relative**2, 0)) if is_round else relative < 1
    depth = 1 - np.exp(-0.45 * (width / 25) ** contrast_exponent * thickness)
    depth *= 1 - reflex * np.exp(-((relative / 0.25) ** 2) / 2)
    green = cv2.resize((115 + x / 20) * (1 - depth), (SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
    green = cv2.GaussianBlur(green, (0, 0), blur)
    green += np.random.default_rng(0).normal(0, noise, green.shape)
    image = np.clip(np.rint(green[..., None] * (1.6, 1, 0.4)), 0, 255).astype(np.uint8)
    centres = np.s_[1::_SUPERSAMPLING, 1::_SUPERSAMPLING]
    return image, distance[centres], width[centres]
