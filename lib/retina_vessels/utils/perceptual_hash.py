"""Recognise a copy of a photograph that was saved again, resized or brightened."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.types import RgbImage

HASH_SIZE_PX = 32
# As a fraction of the bits. Copies differ in under a tenth, and two eyes in over a third.
MAX_DUPLICATE_DISTANCE = 0.2
_POPCOUNT = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


def compute_perceptual_hash(pixels: RgbImage) -> str:
    """Hash the central crop: one bit per pixel that is darker than its neighbours, in hex."""
    height, width = pixels.shape[:2]
    radius = max(1, min(height, width) // 4)
    crop = pixels[height // 2 - radius :, width // 2 - radius :][: 2 * radius, : 2 * radius, 1]
    thumbnail = cv2.resize(
        crop.astype(np.float32), (HASH_SIZE_PX, HASH_SIZE_PX), interpolation=cv2.INTER_AREA
    )
    return np.packbits(thumbnail < cv2.GaussianBlur(thumbnail, (0, 0), 1)).tobytes().hex()


def find_near_duplicates(perceptual_hash: str, others: Sequence[str]) -> NDArray[np.intp]:
    """Return the indexes of the hashes in `others` that are copies of the same photograph."""
    packed = np.frombuffer(bytes.fromhex("".join([perceptual_hash, *others])), np.uint8)
    bits = packed.reshape(1 + len(others), -1)
    return np.flatnonzero(
        _POPCOUNT[bits[1:] ^ bits[0]].sum(1) < MAX_DUPLICATE_DISTANCE * HASH_SIZE_PX**2
    )
