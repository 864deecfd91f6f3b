"""Drawn images that show no fundus: external eyes, OCT B-scans, documents, scenes and noise."""

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.data.localizer.drawing import (
    Shape,
    apply_gain,
    blend_images,
    draw_shapes,
    draw_text,
    fill_image,
    generate_fractal_noise,
    generate_texture,
    sample_colour,
)
from retina_vessels.transforms.augmentation.degradations import generate_smooth_noise
from retina_vessels.transforms.augmentation.pathology import sample_log_uniform
from retina_vessels.types import RgbImage

_IRIS_COLOURS = ((110, 70, 40), (55, 35, 25), (90, 120, 150), (100, 115, 80), (150, 100, 45))
# The reflectivity of the retina's layers, from the nerve fibre layer to the choroid.
_OCT_LAYERS = np.array([0.85, 0.4, 0.55, 0.25, 0.5, 0.15, 0.15, 0.8, 0.4, 1, 0.45, 0.35, 0.25, 0.1])


def draw_external_eye(shape: Shape, rng: Generator) -> RgbImage:
    """Draw skin, sclera, iris, pupil and lashes, from a whole eye to a close view of the iris."""
    extent = np.array(shape[::-1])
    centre = extent * rng.normal(0.5, 0.05, 2)
    radius = min(shape) * rng.uniform(0.12, 0.42)
    image = fill_image(shape, tuple(rng.uniform(170, 250) * rng.uniform((1, 0.8, 0.7), 1)))
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(40)):
        steps = np.cumsum(rng.normal(0, 0.06, (8, 2)), 0)
        path = np.linspace(2.4, 1.1, 8)[:, None] * (np.cos(angle), np.sin(angle)) + steps
        vessel = (centre + radius * path).astype(np.int32)
        cv2.polylines(image, [vessel], False, (200, *[rng.uniform(60, 150)] * 2), 1, cv2.LINE_AA)
    iris = np.array(_IRIS_COLOURS[rng.integers(len(_IRIS_COLOURS))]) * rng.uniform(0.6, 1.3)
    position = centre.astype(int).tolist()
    cv2.circle(image, position, int(radius), (0.7 * iris).tolist(), -1, cv2.LINE_AA)
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(70)):
        end = (centre + 0.93 * radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        cv2.line(image, position, end.tolist(), (iris * rng.uniform(0.5, 1.4)).tolist())
    # A fundus camera shows the red reflex in the pupil.
    pupil = (rng.uniform(120, 240), 70, 30) if rng.random() < 0.3 else sample_colour(rng, 0, 40)
    cv2.circle(image, position, int(radius * rng.uniform(0.2, 0.75)), pupil, -1, cv2.LINE_AA)
    for offset in rng.normal(0, 0.3 * radius, (rng.integers(3), 2)):
        highlight = (centre + offset).astype(int).tolist()
        cv2.circle(image, highlight, int(radius * rng.uniform(0.04, 0.14)), (255,) * 3, -1)
    along = np.linspace(-1, 1, 40)
    x = centre[0] + along * radius * rng.uniform(1.8, 2.8)
    arch = radius * (1 - along**2) ** rng.uniform(0.5, 1)
    upper = np.column_stack([x, centre[1] - arch * rng.uniform(0.6, 1.4)]).astype(np.int32)
    lower = np.column_stack([x, centre[1] + arch * rng.uniform(0.8, 1.4)]).astype(np.int32)
    opening = cv2.fillPoly(np.zeros(shape, np.float32), [np.vstack([upper, lower[::-1]])], (1,))
    skin = rng.uniform(80, 240) * np.array([1, 0.72, 0.58]) ** rng.uniform(0.5, 1.8)
    image = blend_images(image, fill_image(shape, tuple(skin)), cv2.blur(opening, (3, 3)))
    if rng.random() < 0.7:
        for lid, direction in ((upper, -1), (lower, 0.5)):
            tips = lid + rng.normal((0, direction * 0.35 * radius), 0.08 * radius, lid.shape)
            lashes = np.stack([lid, tips.astype(np.int32)], 1)
            cv2.polylines(image, list(lashes), False, (25, 18, 15), 1, cv2.LINE_AA)
    shading = rng.uniform(0, 0.3) * generate_fractal_noise(shape, rng, 0.45)
    image = apply_gain(image, np.exp(shading))
    return cv2.merge([image[..., 0]] * 3) if rng.random() < 0.15 else image


def draw_oct_scan(shape: Shape, rng: Generator) -> RgbImage:
    """Draw a B-scan: speckled layers with a foveal pit, in grey, inverted or false colour."""
    x = np.linspace(-1, 1, shape[1], dtype=np.float32)
    y = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    floor = rng.uniform(0.5, 0.8) + rng.normal(0, 0.07) * x + rng.normal(-0.04, 0.07) * x**2
    floor = floor + rng.uniform(0, 0.03) * np.sin(rng.uniform(2, 9) * x + rng.uniform(0, 6))
    pit = rng.uniform(-0.4, 0.6) * np.exp(-(((x - rng.normal(0, 0.2)) / 0.16) ** 2))
    depth = 10 + 9 * (y - floor) / (rng.uniform(0.12, 0.4) * (1 - pit))
    layers = _OCT_LAYERS * rng.uniform(0.6, 1.3, len(_OCT_LAYERS))
    profile = np.array([0, *layers, 0]) + rng.uniform(0.01, 0.2)
    speckle = 1 + rng.uniform(0.03, 0.35) * generate_smooth_noise(shape, 1.3, rng)
    reflectivity = np.interp(depth, np.arange(len(profile)), profile) * speckle
    grey = np.clip(reflectivity * rng.uniform(150, 280), 0, 255).astype(np.uint8)
    style = rng.random()
    if style < 0.15:
        false_colour = cv2.applyColorMap(grey, cv2.COLORMAP_JET)[..., ::-1].copy()
        return apply_gain(false_colour, np.minimum(grey / np.float32(70), 1))
    return cv2.merge([255 - grey if style < 0.3 else grey] * 3)


def draw_document(shape: Shape, rng: Generator) -> RgbImage:
    """Draw lines of text, a table or a chart."""
    height, width = shape
    paper, ink = sample_colour(rng, 215, 255), sample_colour(rng, 0, 110)
    if rng.random() < 0.5:
        paper = (rng.uniform(235, 256),) * 3
    if rng.random() < 0.2:
        paper, ink = ink, paper
    image = fill_image(shape, paper)
    if rng.random() < 0.8:
        scale, margin = sample_log_uniform(rng, 0.1, 0.6), int(width * rng.uniform(0, 0.2))
        row = int(height * rng.uniform(0, 0.3))
        strength = min(1, rng.uniform(2, 6) * scale)
        faded = tuple(strength * np.array(ink) + (1 - strength) * np.array(paper))
        for y in range(row, int(height * rng.uniform(0.5, 1)), int(scale * rng.uniform(32, 60))):
            draw_text(image, (margin, y), scale, faded, rng)
    if rng.random() < 0.35:
        step = int(rng.integers(6, 40))
        image[::step] = image[:, :: step * int(rng.integers(1, 3))] = ink
    if rng.random() < 0.35:
        for _ in range(rng.integers(1, 5)):
            values = height * (rng.random() + np.cumsum(rng.normal(0, 0.05, 30)))
            curve = np.column_stack([np.linspace(0, width, 30), values]).astype(np.int32)
            cv2.polylines(image, [curve], False, sample_colour(rng), 1, cv2.LINE_AA)
    if rng.random() < 0.3:
        draw_shapes(image, int(rng.integers(1, 8)), rng)
    return image


def draw_scene(shape: Shape, rng: Generator) -> RgbImage:
    """Draw occluding, shaded shapes, which have the statistics of everyday photographs."""
    image = generate_texture(shape, rng)
    if rng.random() < 0.5:
        image = cv2.blur(image, (25, 25))
    draw_shapes(image, int(sample_log_uniform(rng, 4, 70)), rng)
    rows, columns = np.indices(shape, np.float32)
    displacement = rng.uniform(0, 4) * generate_fractal_noise(shape, rng, 0.6)
    image = cv2.remap(
        image,
        columns + displacement,
        rows + displacement[::-1],
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REFLECT,
    )
    image = apply_gain(image, np.exp(rng.uniform(0, 0.35) * displacement[:, ::-1] / 2))
    return cv2.merge([image[..., 1]] * 3) if rng.random() < 0.25 else image


def draw_noise(shape: Shape, rng: Generator) -> RgbImage:
    """Draw white or low-pass noise, in grey or in colour."""
    grain, level = 12 ** rng.random() ** 2, rng.uniform(70, 170)
    sigma = level * sample_log_uniform(rng, 0.04, 0.6)
    planes = [level + sigma * generate_smooth_noise(shape, grain, rng) for _ in range(3)]
    return np.clip(cv2.merge(planes if rng.random() < 0.6 else planes[:1] * 3), 0, 255).astype(
        np.uint8
    )


def draw_other_image(shape: Shape, rng: Generator) -> RgbImage:
    """Draw a document, a scene, a texture or noise."""
    painters = (draw_document, draw_scene, generate_texture, draw_noise)
    return painters[rng.choice(len(painters), p=(0.28, 0.44, 0.13, 0.15))](shape, rng)
