"""Borders for the localizer's benchmark, drawn at native size by code that training never uses.

Each function takes an H×W×3 photograph, its H×W field mask and a random generator. It returns the
new image and the (row, column) at which the photograph's top-left pixel lies in it.
"""

import cv2
import numpy as np
from matplotlib import font_manager
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from retina_vessels.types import FloatArray, Mask, RgbImage

FramedImage = tuple[RgbImage, tuple[int, int]]
CAPTION = "Figure 2. Colour fundus photograph of the left eye at presentation, 45 degree field. "


def load_font(family: str, size: float) -> ImageFont.FreeTypeFont:
    """Load a TrueType font that ships with Matplotlib. Training uses OpenCV's stroke fonts."""
    return ImageFont.truetype(font_manager.findfont(family), int(size))


def replace_border(image: RgbImage, fov_mask: Mask, border: FloatArray) -> RgbImage:
    """Show `border` outside the field."""
    return np.where(fov_mask[..., None], image, np.clip(border, 0, 255)).astype(np.uint8)


def add_margin(
    image: RgbImage, rng: Generator, max_fraction: float, colour: list[int]
) -> FramedImage:
    """Pad `image` unevenly, and return it with the (top, left) margin."""
    top, bottom, left, right = (len(image) * rng.uniform(0.01, max_fraction, 4)).astype(int)
    padded = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=colour)
    return padded, (top, left)


def draw_nested_frames(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """Five frames within each other, two of them thin lines. Training draws at most three."""
    offset = np.zeros(2, int)
    for max_fraction in (0.06, 0.012, 0.1, 0.012, 0.08):
        image, margin = add_margin(image, rng, max_fraction, rng.integers(256, size=3).tolist())
        offset += margin
    return image, (offset[0], offset[1])


def draw_photographed_texture(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """A tinted photograph of bricks, grass or gravel up to the rim."""
    texture = (data.brick, data.grass, data.gravel)[rng.integers(3)]()
    border = cv2.resize(texture, image.shape[1::-1])[..., None] * rng.uniform(0.5, 1.1, 3)
    return replace_border(image, fov_mask, border), (0, 0)


def draw_checkerboard(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """The pattern that an image editor shows for transparency, up to the rim."""
    rows, columns = np.indices(fov_mask.shape) // int(len(image) * rng.uniform(0.01, 0.05))
    border = np.where((rows + columns) % 2, 255, rng.integers(120, 215))[..., None]
    return replace_border(image, fov_mask, border), (0, 0)


def draw_gradient(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """A linear gradient between two hues, up to the rim."""
    ramp = np.tensordot(rng.normal(size=2), np.indices(fov_mask.shape), 1)
    start, end = rng.uniform(0, 255, (2, 3))
    border = start + (end - start) * ((ramp - ramp.min()) / np.ptp(ramp))[..., None]
    return replace_border(image, fov_mask, border), (0, 0)


def draw_viewer_screenshot(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """A window with a title bar, buttons, a list and small previews beside the photograph."""
    unit = len(image) // 20
    left, top = 7 * unit, 3 * unit
    size = image.shape[1] + left + 6 * unit, len(image) + top + 2 * unit
    background, ink = ((236,) * 3, "black") if rng.random() < 0.5 else ((45, 47, 52), "white")
    window = Image.new("RGB", size, background)
    draw, font = ImageDraw.Draw(window), load_font("DejaVu Sans", 0.5 * unit)
    draw.rectangle((0, 0, size[0], unit), (30, 90, 170))
    draw.text((unit, 0.2 * unit), "Viewer - study 0042", "white", font)
    for index in range(10):
        x = (0.5 + 1.6 * index) * unit
        colour = tuple(rng.integers(60, 230, 3).tolist())
        draw.rounded_rectangle((x, 1.3 * unit, x + 1.2 * unit, 2.5 * unit), 5, colour)
        draw.text((size[0] - 5.5 * unit, top + index * unit), f"Series {index}: 45°", ink, font)
    preview = Image.fromarray(image)
    preview.thumbnail((5 * unit, 4 * unit))
    for index in range(4):
        window.paste(preview, (unit, top + 5 * unit * index))
    window.paste(Image.fromarray(image), (left, top))
    return np.array(window), (top, left)


def draw_burned_in_text(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """Blocks of text in the corners, a scale bar and a label on a white box."""
    height, width = fov_mask.shape
    canvas = Image.fromarray(image)
    draw, font = ImageDraw.Draw(canvas), load_font("DejaVu Sans Mono", height * 0.028)
    colour = ("white", "yellow", "lime")[rng.integers(3)]
    draw.text((4, 4), "ID 0042-17\n2024-02-29\nOD 45°", colour, font)
    draw.text((width - 4, 4), "Flash 50\nISO 200", colour, font, anchor="ra", align="right")
    draw.rectangle((0, 0.95 * height, 0.2 * width, height), "white")
    draw.text((4, 0.955 * height), "Clinic 3", "black", font)
    draw.rectangle((0.85 * width, 0.97 * height, 0.98 * width, 0.98 * height), colour)
    return np.array(canvas), (0, 0)


def draw_printed_page(image: RgbImage, fov_mask: Mask, rng: Generator) -> FramedImage:
    """A scanned page: a figure with a drop shadow, serif text around it, and paper grain."""
    height, width = fov_mask.shape
    size = int(1.45 * width), int(1.9 * height)
    top, left = int(height * rng.uniform(0.2, 0.6)), int(width * rng.uniform(0.1, 0.35))
    page = Image.new("RGB", size, (246, 242, 230))
    draw, font = ImageDraw.Draw(page), load_font("DejaVu Serif", height * 0.035)
    for y in range(height // 12, size[1], height // 18):
        if not top - height // 12 < y < top + 1.04 * height:
            draw.text((width // 12, y), CAPTION[rng.integers(25) :], (30, 30, 30), font)
    draw.rectangle((left + 12, top + 12, left + width + 12, top + height + 12), (150, 148, 140))
    page.paste(Image.fromarray(image), (left, top))
    grain = rng.normal(0, 1, size[::-1])[..., None]
    return np.clip(np.array(page) + grain, 0, 255).astype(np.uint8), (top, left)


BORDERS = {
    "frames within frames": draw_nested_frames,
    "photographed texture": draw_photographed_texture,
    "checkerboard": draw_checkerboard,
    "gradient": draw_gradient,
    "viewer screenshot": draw_viewer_screenshot,
    "burned-in text": draw_burned_in_text,
    "printed page": draw_printed_page,
}
