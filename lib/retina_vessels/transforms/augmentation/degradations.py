"""Simulated effects of optics, sensors and file formats on a photograph.

Each takes and returns H×W×3 float32 on a scale of 0 to 1. Lengths are in pixels.
"""

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import FloatArray, RgbImage


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a value whose logarithm is uniform between those of `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def convert_to_float(image: RgbImage) -> FloatArray:
    """Convert uint8 to float32 from 0 to 1."""
    return image * np.float32(1 / 255)


def convert_to_uint8(image: FloatArray) -> RgbImage:
    """Convert floats from 0 to 1 to uint8, with clipping."""
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)


def generate_smooth_noise(shape: tuple[int, ...], grain: float, rng: Generator) -> FloatArray:
    """Generate H×W noise of about unit variance, correlated over `grain` px."""
    coarse = rng.standard_normal([int(length / grain) + 2 for length in shape[:2]], np.float32)
    return cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def tint_plane(plane: FloatArray, colour: tuple[float, ...] | FloatArray = (1, 1, 1)) -> FloatArray:
    """Multiply an H×W plane by `colour`, to H×W×3. This is faster than NumPy's broadcasting."""
    return cv2.merge([plane * np.float32(fraction) for fraction in colour])


def mix_colour_channels(image: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply each pixel by the 3×3 `matrix`."""
    return cv2.transform(image, matrix)


def convert_to_red_free(image: FloatArray) -> FloatArray:
    """Copy the green channel to all three."""
    return tint_plane(image[..., 1])


def add_uneven_light(image: FloatArray, strength: float, rng: Generator) -> FloatArray:
    """Multiply by a smooth random gain whose logarithm has the deviation `strength`."""
    return image * tint_plane(
        np.exp(strength * generate_smooth_noise(image.shape, len(image) / 2.5, rng))
    )


def add_haze(
    image: FloatArray, fraction: float, colour: tuple[float, ...] | FloatArray, rng: Generator
) -> FloatArray:
    """Simulate a cataract: blend about `fraction` of `colour` into the image, unevenly."""
    veil = np.clip(
        fraction * (1 + 0.2 * generate_smooth_noise(image.shape, len(image) / 2, rng)), 0, 0.9
    )
    return image * tint_plane(1 - veil) + tint_plane(veil, colour)


def blur_image(image: FloatArray, sigma: float) -> FloatArray:
    """Apply a Gaussian blur of `sigma` px."""
    kernel = 2 * int(2.5 * sigma + 1) + 1
    return cv2.GaussianBlur(image, (kernel, kernel), sigma)


def sharpen_image(image: FloatArray, amount: float, sigma: float) -> FloatArray:
    """Apply an unsharp mask of `sigma` px, scaled by `amount`."""
    return cv2.addWeighted(image, 1 + amount, blur_image(image, sigma), -amount, 0)


def reduce_resolution(image: FloatArray, zoom: float) -> FloatArray:
    """Downsample by the factor `zoom`, and upsample again."""
    height, width = image.shape[:2]
    small = resize_image(image, (max(1, round(height * zoom)), max(1, round(width * zoom))))
    return resize_image(small, (height, width))


def add_noise(image: FloatArray, sigma: float, size: float, rng: Generator) -> FloatArray:
    """Add grey noise of deviation `sigma`, correlated over `size` px."""
    return image + tint_plane(sigma * generate_smooth_noise(image.shape, size, rng))


def compress_jpeg(image: FloatArray, quality: int) -> FloatArray:
    """Encode as JPEG at `quality`, and decode."""
    bgr = cv2.cvtColor(convert_to_uint8(image), cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return convert_to_float(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
