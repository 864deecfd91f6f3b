"""Draw masks on photographs."""

import cv2
import numpy as np

from retina_vessels.types import Mask, RgbImage

# Nothing in a fundus is cyan, and it stands out for colour-blind viewers too.
VESSEL_COLOUR = (0, 229, 255)
FALSE_NEGATIVE_COLOUR = (255, 64, 160)
FALSE_POSITIVE_COLOUR = (255, 214, 0)


def draw_overlay(pixels: RgbImage, mask: Mask) -> RgbImage:
    """Return a copy of H×W×3 `pixels` with the H×W `mask` blended in cyan."""
    image = pixels.copy()
    image[mask] = 0.35 * pixels[mask] + 0.65 * np.array(VESSEL_COLOUR)
    return image


def draw_error_map(pixels: RgbImage, mask: Mask, truth: Mask) -> RgbImage:
    """Draw true positives in cyan, false negatives in magenta and false positives in yellow."""
    image = cv2.cvtColor(np.ascontiguousarray(pixels[..., 1]), cv2.COLOR_GRAY2RGB)
    image[mask & truth] = VESSEL_COLOUR
    image[truth & ~mask] = FALSE_NEGATIVE_COLOUR
    image[mask & ~truth] = FALSE_POSITIVE_COLOUR
    return image
