"""Synthetic lesions and background anatomy, which resemble vessels.

Each generator returns a map of log
gain, H×W float32, for a field of view about 768 pixels across.
"""

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.transforms.augmentation.degradations import (
    blur_image,
    generate_smooth_noise,
    sample_log_uniform,
    tint_plane,
)
from retina_vessels.types import FloatArray

# Blood and pigment change red far less than green and blue.
BLOOD_SPECTRUM = (0.35, 1.0, 0.9)

Shape = tuple[int, ...]


def apply_log_gain(image: FloatArray, log_gain: FloatArray) -> FloatArray:
    """Multiply an H×W×3 image by exp(`log_gain`), with the spectrum of blood."""
    return image * np.exp(tint_plane(log_gain, BLOOD_SPECTRUM))


def generate_mottling(shape: Shape, rng: Generator) -> FloatArray:
    """Generate uneven pigmentation."""
    return rng.uniform(0.005, 0.04) * generate_smooth_noise(
        shape, sample_log_uniform(rng, 3, 20), rng
    )


def generate_choroid(shape: Shape, rng: Generator) -> FloatArray:
    """Generate a tessellated fundus: bright choroidal vessels with dark streaks between them."""
    canvas = np.zeros(shape[:2], np.uint8)
    origin, step_px = rng.uniform(0, shape[1::-1]), rng.uniform(10, 22)
    calibre, turn_sigma = rng.uniform(3, 10), rng.uniform(0.1, 0.35)
    for start in rng.uniform(0, shape[1::-1], (int(rng.uniform(1200, 3500) / calibre), 2)):
        outward = np.arctan2(*(start - origin)[::-1])
        heading = outward + rng.normal(0, 0.3) + np.cumsum(rng.normal(0, turn_sigma, 12))
        path = start + step_px * np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), 0)
        width = max(1, round(calibre * rng.uniform(0.5, 1.5)))
        cv2.polylines(canvas, [path.astype(np.int32)], False, (int(rng.integers(130, 256)),), width)
    vessels = blur_image(canvas * np.float32(1 / 255), rng.uniform(1.2, 3))
    visibility = np.clip(0.7 + 0.5 * generate_smooth_noise(shape, 250, rng), 0, 1.3)
    return (vessels - vessels.mean()) * visibility * rng.uniform(0.05, 0.35)


def generate_spots(shape: Shape, rng: Generator, *, bright: bool) -> FloatArray:
    """Generate a cluster of exudates or drusen if `bright`, else of haemorrhages."""
    gain = np.zeros(shape[:2], np.float32)
    centre, spread = rng.uniform(0.15, 0.85, 2) * shape[:2], sample_log_uniform(rng, 30, 300)
    typical_radius, softness = sample_log_uniform(rng, 1.5, 10), sample_log_uniform(rng, 0.08, 0.6)
    depth = rng.uniform(0.15, 0.7) if bright else -rng.uniform(0.12, 0.55)
    for position in rng.normal(centre, spread, (int(rng.uniform(40, 500) / typical_radius), 2)):
        radius = typical_radius * sample_log_uniform(rng, 0.5, 2)
        _add_blot(gain, position, radius, softness, depth * rng.uniform(0.4, 1), rng)
    return np.clip(gain, -0.7, 0.8)


def generate_patches(shape: Shape, rng: Generator) -> FloatArray:
    """Generate large haemorrhages, scars and atrophy, whose edges are long gradients."""
    gain = np.zeros(shape[:2], np.float32)
    for position in rng.uniform(0.15, 0.85, (rng.integers(1, 5), 2)) * shape[:2]:
        radius, softness = sample_log_uniform(rng, 15, 110), sample_log_uniform(rng, 0.02, 0.25)
        pigment = rng.uniform(0, 0.35) * (rng.random() < 0.4)
        _add_blot(gain, position, radius, softness, rng.uniform(-0.7, 0.7), rng, rim=pigment)
    return np.clip(gain, -0.9, 0.9)


def _add_blot(
    gain: FloatArray,
    position: FloatArray,
    radius: float,
    softness: float,
    depth: float,
    rng: Generator,
    rim: float = 0,
) -> None:
    low = np.clip(position - 3 * radius - 2, 0, gain.shape).astype(int)
    high = np.clip(position + 3 * radius + 3, 0, gain.shape).astype(int)
    window = gain[low[0] : high[0], low[1] : high[1]]
    if not window.size:
        return
    rows = np.arange(low[0] - position[0], high[0] - position[0] - 0.5, dtype=np.float32)[:, None]
    columns = np.arange(low[1] - position[1], high[1] - position[1] - 0.5, dtype=np.float32)
    angle, stretch = rng.uniform(0, np.pi), sample_log_uniform(rng, 1, 1.7)
    along = (rows * np.cos(angle) + columns * np.sin(angle)) / stretch
    across = (columns * np.cos(angle) - rows * np.sin(angle)) * stretch
    edge_noise = 0.2 * generate_smooth_noise(window.shape, max(2, 0.7 * radius), rng)
    edge_noise += rng.uniform(0, 0.09) * generate_smooth_noise(
        window.shape, max(2, 0.15 * radius), rng
    )
    inward = (1 - np.sqrt(along**2 + across**2) / radius + edge_noise) / max(softness, 0.7 / radius)
    window += depth * 0.5 * (1 + np.tanh(inward))
    if rim:
        rim_visibility = np.clip(
            0.5 + generate_smooth_noise(window.shape, max(2, 0.4 * radius), rng), 0, 1
        )
        window -= rim * rim_visibility * np.exp(-np.minimum((inward / 2 + 0.7) ** 2, 30))
