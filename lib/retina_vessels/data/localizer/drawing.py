"""Random drawing primitives. Images are H×W×3 uint8 unless stated, and lengths are in pixels."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.transforms.augmentation.degradations import generate_smooth_noise
from retina_vessels.transforms.augmentation.pathology import sample_log_uniform
from retina_vessels.types import FloatArray, RgbImage

Shape = tuple[int, int]
Colour = tuple[float, ...]
_CHARACTERS = np.array(list(string.ascii_letters + string.digits + " " * 10 + ":/."))


def sample_colour(rng: Generator, low: float = 0, high: float = 255) -> Colour:
    """Return a colour with a brightness from `low` to `high`: grey, tinted or saturated."""
    saturation = (0, 0.1, 0.4, 1)[rng.integers(4)]
    return tuple((rng.uniform(low, high) * (1 - saturation * rng.random(3))).tolist())


def fill_image(shape: tuple[int, ...], colour: Colour) -> RgbImage:
    """Return an image of one colour."""
    return cv2.merge([np.full(shape, np.clip(value, 0, 255), np.uint8) for value in colour])


def apply_gain(image: RgbImage, gain: FloatArray) -> RgbImage:
    """Multiply `image` by an H×W float32 plane, with saturation."""
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def blend_images(foreground: RgbImage, background: RgbImage, alpha: FloatArray) -> RgbImage:
    """Composite two images by an H×W float32 opacity of `foreground`."""
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)


def generate_fractal_noise(shape: Shape, rng: Generator, roughness: float) -> FloatArray:
    """Return H×W float32 noise of unit variance, whose finer octaves scale by `roughness`."""
    amplitudes = roughness ** np.arange(4)
    amplitudes /= np.linalg.norm(amplitudes)
    noise = np.zeros(shape, np.float32)
    for amplitude, grain in zip(amplitudes.tolist(), (64, 20, 7, 2.5), strict=True):
        noise += amplitude * generate_smooth_noise(shape, grain, rng)
    return noise


def draw_text(
    image: RgbImage, origin: tuple[int, int], scale: float, colour: Colour, rng: Generator
) -> None:
    """Draw one line of random characters in place."""
    text = "".join(rng.choice(_CHARACTERS, rng.integers(2, max(3, int(9 / scale)))))
    thickness = max(1, round(scale * rng.uniform(0.5, 2.5)))
    cv2.putText(image, text, origin, int(rng.integers(5)), scale, colour, thickness, cv2.LINE_AA)


def draw_shapes(image: RgbImage, count: int, rng: Generator) -> None:
    """Draw `count` rectangles, ellipses, polygons and lines in place, from large to small."""
    extent = np.array(image.shape[1::-1])
    palette = [sample_colour(rng, 20) for _ in range(rng.integers(2, 12))]
    kinds = rng.integers(4, size=rng.integers(1, 4))
    radii = np.sort(extent.max() * 0.015 * 25 ** rng.random(count) ** 2)[::-1]
    for radius in radii:
        centre = rng.random(2) * extent
        points = (centre + radius * rng.uniform(-1.3, 1.3, (5, 2))).astype(np.int32)
        shade = rng.uniform(0.7, 1.2)
        colour = [value * shade for value in palette[rng.integers(len(palette))]]
        kind = kinds[rng.integers(len(kinds))]
        if kind == 0:
            cv2.rectangle(image, points[0].tolist(), points[1].tolist(), colour, -1)
        elif kind == 1:
            box = (centre.tolist(), (2 * radius, radius * rng.uniform(0.6, 2)), rng.uniform(0, 180))
            cv2.ellipse(image, box, colour, -1)
        elif kind == 2:
            cv2.fillPoly(image, [points], colour)
        else:
            cv2.polylines(image, [points], False, colour, int(rng.integers(1, 4)))


def generate_texture(shape: Shape, rng: Generator) -> RgbImage:
    """Return two colours mixed by noise, which may be stretched or thresholded."""
    stretch = sample_log_uniform(rng, 1, 8) if rng.random() < 0.3 else 1
    reduced = [shape[0], shape[1]]
    axis = rng.integers(2)
    reduced[axis] = max(1, int(reduced[axis] / stretch))
    noise = generate_fractal_noise((reduced[0], reduced[1]), rng, rng.uniform(0.5, 1.8))
    alpha = np.clip(0.5 + sample_log_uniform(rng, 0.15, 2) * cv2.resize(noise, shape[::-1]), 0, 1)
    dark, bright = sample_colour(rng, 0, 140), sample_colour(rng, 110, 255)
    return blend_images(fill_image(shape, dark), fill_image(shape, bright), alpha)
