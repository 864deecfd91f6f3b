"""The localizer's input planes and output classes, shared by training and inference."""

from enum import StrEnum

import cv2
import numpy as np

from retina_vessels.types import FloatArray, RgbImage

THUMBNAIL_SIZE_PX = 192
INPUT_CHANNEL_COUNT = 4
_CONTRAST_KERNEL = (9, 9)
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + 6)


class ImageType(StrEnum):
    """What an image shows. The first five are images of a fundus."""

    COLOUR = "colour"
    RED_FREE = "red_free"
    INFRARED = "infrared"
    ANGIOGRAM = "angiogram"
    WIDE_FIELD = "wide_field"
    EXTERNAL_EYE = "external_eye"
    OCT = "oct"
    OTHER = "other"
    BLANK = "blank"


FUNDUS_TYPES = tuple(ImageType)[:5]
# A blank frame is recognised without the network.
PREDICTED_TYPES = tuple(ImageType)[:-1]
CLASS_NAMES = ("fov", "disc", "fovea", "left_eye", *PREDICTED_TYPES)
FOV_INDEX = CLASS_NAMES.index("fov")
DISC_INDEX = CLASS_NAMES.index("disc")
FOVEA_INDEX = CLASS_NAMES.index("fovea")
LEFT_EYE_INDEX = CLASS_NAMES.index("left_eye")
TYPE_SLICE = slice(CLASS_NAMES.index(PREDICTED_TYPES[0]), None)


def create_thumbnail(image: RgbImage, size: int = THUMBNAIL_SIZE_PX) -> RgbImage:
    """Resize an H×W×3 image so that its longer side is `size` px, at a cost independent of H, W."""
    zoom = size / max(image.shape[:2])
    width, height = (max(1, round(side * zoom)) for side in image.shape[1::-1])
    # Each of the two bilinear passes reads four pixels, so 16 samples make one output pixel.
    samples = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(samples, (width, height))


def compute_input_planes(thumbnail: RgbImage, size: int = THUMBNAIL_SIZE_PX) -> FloatArray:
    """Convert an h×w×3 thumbnail to 4×size×size float32, zero-padded at the bottom and right.

    The planes are the square roots of red, green and blue over the thumbnail's 97th percentile,
    and log green minus its local mean. Neither depends on exposure.
    """
    height, width = thumbnail.shape[:2]
    channels = cv2.split(thumbnail)
    brightest = cv2.max(cv2.max(channels[0], channels[1]), channels[2])
    counts = np.bincount(brightest[::2, ::2].ravel(), minlength=256).cumsum()
    level = max(int(np.searchsorted(counts, 0.97 * counts[-1])), 8)
    root_table = np.sqrt(np.minimum(np.arange(256, dtype=np.float32) / level, 2))
    planes = np.zeros((INPUT_CHANNEL_COUNT, size, size), np.float32)
    for index, channel in enumerate(channels):
        planes[index, :height, :width] = cv2.LUT(channel, 2 * root_table - 1)
    log_green = cv2.LUT(channels[1], _LOG_TABLE)
    planes[3, :height, :width] = np.tanh(6 * (log_green - cv2.blur(log_green, _CONTRAST_KERNEL)))
    return planes
