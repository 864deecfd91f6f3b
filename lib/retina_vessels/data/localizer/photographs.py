"""Render a source photograph behind a random aperture, with its training targets."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.data.localizer.appearance import add_defects, add_eyelids, simulate_modality
from retina_vessels.data.localizer.drawing import Shape, apply_gain, blend_images
from retina_vessels.data.localizer.sources import SOURCE_DIAMETER_PX, SourceImage
from retina_vessels.inference.localizer_inputs import ImageType
from retina_vessels.transforms.augmentation.pathology import sample_log_uniform
from retina_vessels.types import FloatArray, RgbImage

# Lengths in the pixels of a source image.
SOURCE_RADIUS_PX = SOURCE_DIAMETER_PX / 2
FOVEA_RADIUS_PX = 0.045 * SOURCE_DIAMETER_PX
# The eye is not annotated where the disc-fovea axis is further than this from the horizontal.
MAX_AXIS_TILT_DEGREES = 50
# In aperture radii. A larger offset magnifies the nasal retina more than fourfold.
MAX_RECENTRING_OFFSET = 0.6


@dataclass(frozen=True)
class RenderedPhotograph:
    """An h×w×3 image and its h×w float32 targets. A weight of 0 means not annotated."""

    image: RgbImage
    fov: FloatArray
    disc: FloatArray
    disc_weight: FloatArray
    fovea: FloatArray
    fovea_weight: FloatArray
    is_left_eye: bool | None


@dataclass(frozen=True)
class _View:
    """For each output pixel: its source position, and its aperture distance and coverage."""

    source_x: FloatArray
    source_y: FloatArray
    radial_distance: FloatArray
    aperture: FloatArray
    # The 2×2 linear map of output offsets to source offsets.
    linear: FloatArray
    keeps_rim: bool


def render_photograph(
    source: SourceImage,
    image_type: ImageType,
    background: RgbImage,
    rng: Generator,
    *,
    disc_view: bool = False,
) -> RenderedPhotograph:
    """Render `source` as `image_type` over an h×w×3 `background`.

    With `disc_view`, the view is a magnified one of the disc, as in the localizer's second pass.
    """
    shape = background.shape[0], background.shape[1]
    view = _sample_view(source, shape, image_type, rng, disc_view=disc_view)
    image = _warp_image(source.pixels, view)
    fov = view.aperture
    if view.keeps_rim:
        fov = fov * _warp_mask(source.fov_mask, view, cv2.BORDER_CONSTANT)
    disc, disc_weight = _render_disc(source, view)
    fovea, fovea_weight = _render_fovea(source, view)
    image = simulate_modality(image, image_type, disc, fov, rng)
    if rng.random() < (0.5 if disc_view else 0.8):
        image, gain = add_defects(image, view.radial_distance, rng)
        is_lit = gain > 0.2
        disc_weight, fovea_weight = disc_weight * is_lit, fovea_weight * is_lit
    if not view.keeps_rim and rng.random() < 0.2:
        fade = (1 - view.radial_distance) / rng.uniform(0.01, 0.08) + rng.uniform(0.2, 0.6)
        image = apply_gain(image, np.clip(fade, 0.2, 1))
    opacity = fov
    if image_type is ImageType.WIDE_FIELD:
        image, visible = add_eyelids(image, rng)
        opacity = fov if rng.random() < 0.4 else np.maximum(fov, 1 - visible)
        fov = fov * visible
    elif rng.random() < 0.15:
        opacity = np.maximum(fov, _draw_notch(view, rng))
    if rng.random() < 0.2:
        glow = cv2.blur(apply_gain(image, fov), (int(rng.integers(4, 25)),) * 2)
        background = cv2.addWeighted(background, 1, glow, rng.uniform(0.1, 0.9), 0)
    image = blend_images(image, background, opacity)
    is_left_eye = _get_laterality(source, view)
    return RenderedPhotograph(
        image, fov, disc * fov, disc_weight, fovea * fov, fovea_weight, is_left_eye
    )


def sample_aperture(shape: Shape, rng: Generator) -> tuple[FloatArray, FloatArray, float]:
    """Sample a round, clipped or oval aperture for a frame of `shape` (h, w).

    Returns:
        The 1×w and h×1 offsets of the pixels from its centre, in radii, and its radius in pixels.
    """
    height, width = shape
    diagonal = float(np.hypot(height, width))
    diameters = (
        min(shape) * rng.uniform(0.88, 1.02),
        min(shape) * rng.uniform(0.6, 1),
        rng.uniform(min(shape), max(shape)),
        rng.uniform(max(shape), diagonal),
        diagonal * 1.03,
    )
    kind = rng.choice(len(diameters), p=(0.34, 0.1, 0.26, 0.15, 0.15))
    radius = min(diameters[kind], 2.2 * min(shape) + diagonal * (kind == 4)) / 2
    offset = rng.normal(0, 0.06 if rng.random() < 0.25 else 0.01, 2) * min(shape) * (kind != 4)
    stretch = sample_log_uniform(rng, 0.82, 1.22) if rng.random() < 0.12 and kind < 3 else 1
    x = (np.arange(width) + 0.5 - width / 2 - offset[0]) / (radius * stretch)
    y = (np.arange(height) + 0.5 - height / 2 - offset[1]) * stretch / radius
    return x.astype(np.float32)[None], y.astype(np.float32)[:, None], float(radius)


def compute_coverage(radial_distance: FloatArray, radius: float) -> FloatArray:
    """Return the anti-aliased mask of an aperture of `radius` px."""
    return np.clip((1 - radial_distance) * radius + 0.5, 0, 1)


def _sample_view(
    source: SourceImage, shape: Shape, image_type: ImageType, rng: Generator, *, disc_view: bool
) -> _View:
    x, y, radius = sample_aperture(shape, rng)
    if image_type is ImageType.WIDE_FIELD and rng.random() < 0.7:
        # A scanner has no aperture: the retina fills an oval, and fades out at its edge.
        x, y = (
            np.linspace(-1, 1, n, dtype=np.float32) * rng.uniform(0.7, 1.2) for n in shape[::-1]
        )
        x, y, radius = x[None], y[:, None], sample_log_uniform(rng, 4, 40)
    elif image_type is not ImageType.COLOUR and rng.random() < 0.4:
        # Scanning-laser images have no aperture: this one is outside the frame.
        radius = 0.52 * float(np.hypot(*shape))
        x, y = ((np.arange(n, dtype=np.float32) + 0.5 - n / 2) / radius for n in shape[::-1])
        x, y = x[None], y[:, None]
    radial_distance = np.sqrt(x * x + y * y)
    aperture = compute_coverage(radial_distance, radius)
    angle = rng.normal(0, 0.12) if rng.random() < 0.85 else rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * rng.choice((-1, 1), 2)
    centre, keeps_rim, compression = source.centre, False, 0.0
    if disc_view and source.disc_centre is not None:
        x, y = (np.linspace(-1, 1, side, dtype=np.float32) for side in shape[::-1])
        x, y = x[None], y[:, None]
        reach = SOURCE_RADIUS_PX * sample_log_uniform(rng, 0.24, 0.5)
        centre = source.disc_centre + rng.normal(0, 0.1 * reach, 2)
        radial_distance, aperture = 0.6 * np.sqrt(x * x + y * y), np.ones(shape, np.float32)
        keeps_rim = True
        if rng.random() < 0.5:
            # Hide the source's rim, which is always on the nasal side and would reveal the eye.
            clearance = 0.97 * SOURCE_RADIUS_PX - float(np.hypot(*centre - source.centre))
            extent = max(clearance / reach, 0.6)
            aperture = compute_coverage(radial_distance / (0.6 * extent), extent * shape[0] / 2)
    elif image_type is ImageType.WIDE_FIELD:
        reach = 0.93 * SOURCE_RADIUS_PX
        compression = rng.uniform(2, 5) if rng.random() < 0.75 else rng.uniform(0.5, 2)
    elif rng.random() < 0.3 and aperture.min() < 1:
        # The source's own rim, and its straight sides where its frame clips it.
        reach, keeps_rim, aperture = SOURCE_RADIUS_PX, True, np.ones(shape, np.float32)
        linear = np.diag(rng.choice((-1.0, 1.0), 2)) if rng.random() < 0.85 else linear
    elif rng.random() < 0.35 and source.disc_centre is not None:
        reach = 0.96 * SOURCE_RADIUS_PX
        target = linear.T @ (source.disc_centre - centre) / reach * rng.uniform(0.3, 1.1)
        x, y = _recentre_aperture(x, y, complex(*target + rng.normal(0, 0.08, 2)))
    else:
        reach = SOURCE_RADIUS_PX * (0.96 - 0.56 * rng.random() ** 3)
        direction = rng.normal(0, 1, 2) * (1, 0.5)
        if source.disc_centre is not None and rng.random() < 0.4:
            direction = source.disc_centre - centre + 1e-3
        distance = (0.96 * SOURCE_RADIUS_PX - reach) * rng.random() ** 0.3
        centre = centre + distance * direction / np.hypot(*direction)
        compression = rng.uniform(0.6, 1.3) if rng.random() < 0.15 else 0
    if compression:
        # A wider angle of view: the centre shrinks and the periphery stretches.
        fourth_power = np.square(np.square(float(compression) * radial_distance))
        factor = np.sqrt(np.sqrt(float(1 + compression**4) / (1 + fourth_power)))
        x, y = x * factor, y * factor
    (xx, xy), (yx, yy) = (reach * linear).tolist()
    source_x, source_y = xx * x + xy * y + float(centre[0]), yx * x + yy * y + float(centre[1])
    return _View(source_x - 0.5, source_y - 0.5, radial_distance, aperture, linear, keeps_rim)


def _recentre_aperture(
    x: FloatArray, y: FloatArray, target: complex
) -> tuple[FloatArray, FloatArray]:
    """Map the unit disc onto itself conformally, so that its centre shows the point `target`.

    This turns a macula-centred photograph into a disc-centred one with the fovea near its rim.
    """
    target *= min(1, MAX_RECENTRING_OFFSET / max(abs(target), 1e-6))
    points = (x + 1j * y).astype(np.complex64)
    points /= np.maximum(np.abs(points), 1)
    points = (points + target) / (1 + target.conjugate() * points)
    return points.real, points.imag


def _warp_image(pixels: RgbImage, view: _View) -> RgbImage:
    row, column = (side // 2 for side in view.source_x.shape)
    step = np.hypot(
        *(np.diff(plane[row, column : column + 2])[0] for plane in (view.source_x, view.source_y))
    )
    if step > 1.6:
        pixels = cv2.GaussianBlur(pixels, (5, 5), 0.3 * float(step))
    border = cv2.BORDER_REPLICATE if view.keeps_rim else cv2.BORDER_REFLECT
    return cv2.remap(pixels, view.source_x, view.source_y, cv2.INTER_LINEAR, borderMode=border)


def _warp_mask(mask: FloatArray, view: _View, border: int) -> FloatArray:
    warped = cv2.remap(mask, view.source_x, view.source_y, cv2.INTER_LINEAR, borderMode=border)
    return warped * np.float32(1 / 255)


def _compute_distance(view: _View, point: FloatArray) -> FloatArray:
    x, y = (point - 0.5).tolist()
    return cv2.magnitude(view.source_x - x, view.source_y - y)


def _render_disc(source: SourceImage, view: _View) -> tuple[FloatArray, FloatArray]:
    zeros = np.zeros_like(view.source_x)
    if source.disc_centre is None:
        return zeros, zeros
    if source.disc_mask is not None:
        return _warp_mask(source.disc_mask, view, cv2.BORDER_CONSTANT), zeros + 1
    distance = _compute_distance(view, source.disc_centre) / (source.disc_diameter / 2)
    weight = (np.abs(distance - 1) > source.disc_radius_uncertainty).astype(np.float32)
    return (distance < 1).astype(np.float32), weight


def _render_fovea(source: SourceImage, view: _View) -> tuple[FloatArray, FloatArray]:
    zeros = np.zeros_like(view.source_x)
    if source.fovea is None:
        return zeros, zeros
    distance = _compute_distance(view, source.fovea) / FOVEA_RADIUS_PX
    return np.clip(2.5 - 2 * distance, 0, 1), zeros + 1


def _get_laterality(source: SourceImage, view: _View) -> bool | None:
    """Return whether the view shows a left eye, whose fovea is to the right of its disc."""
    if source.disc_centre is None or source.fovea is None:
        return None
    x, y = view.linear.T @ (source.fovea - source.disc_centre)
    return bool(x > 0) if np.degrees(np.arctan2(abs(y), abs(x))) < MAX_AXIS_TILT_DEGREES else None


def _draw_notch(view: _View, rng: Generator) -> FloatArray:
    """Draw the tab on the rim by which some cameras mark the image's orientation."""
    notch = np.zeros_like(view.source_x)
    rim = np.argwhere(np.abs(view.radial_distance - 1) < 0.01)
    if len(rim) and not view.keeps_rim:
        row, column = rim[rng.integers(len(rim))].tolist()
        size = max(1, int(max(notch.shape) * rng.uniform(0.01, 0.035)))
        notch[max(row - size, 0) : row + size, max(column - size, 0) : column + size] = 1
    return notch
