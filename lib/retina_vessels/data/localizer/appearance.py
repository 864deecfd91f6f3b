"""Simulate other cameras, modalities and defects on a thumbnail of a colour photograph."""

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.data.localizer.drawing import (
    apply_gain,
    blend_images,
    fill_image,
    sample_colour,
)
from retina_vessels.inference.localizer_inputs import ImageType
from retina_vessels.transforms.augmentation.degradations import blur_image, generate_smooth_noise
from retina_vessels.transforms.augmentation.pathology import sample_log_uniform
from retina_vessels.types import FloatArray, RgbImage

_LEVELS = np.linspace(0, 1, 256)[:, None]


def simulate_modality(
    image: RgbImage, image_type: ImageType, disc: FloatArray, fov: FloatArray, rng: Generator
) -> RgbImage:
    """Convert a colour photograph to `image_type`.

    Args:
        image: h×w×3 uint8.
        image_type: one of `FUNDUS_TYPES`.
        disc: the h×w float32 mask of the disc; all 0 where it is not known.
        fov: the h×w float32 mask of the field of view.
        rng: the source of randomness.
    """
    if image_type is ImageType.COLOUR:
        return _change_colour(image, fov, rng)
    if image_type is ImageType.WIDE_FIELD:
        if rng.random() < 0.15:
            return _change_colour(image, fov, rng)
        return _convert_to_two_lasers(image, fov, rng)
    red_weight = rng.uniform(0.3, 0.8) if image_type is ImageType.INFRARED else rng.uniform(0, 0.35)
    weights = np.array([[red_weight, 1 - red_weight, 0]], np.float32)
    log_grey = np.log(cv2.transform(image, weights).astype(np.float32) + 4)
    kernel = (int(rng.integers(7, 30)),) * 2
    background = cv2.blur(log_grey * fov, kernel) / (cv2.blur(fov, kernel) + 1e-4)
    detail = (log_grey - background) * fov
    background = (background - cv2.mean(background, (fov > 0.5).view(np.uint8))[0]) * fov
    soft_disc = cv2.blur(disc, (3, 3))
    if image_type is ImageType.ANGIOGRAM:
        # The dye makes vessels bright. The disc is bright in the late phase only.
        log_grey = rng.uniform(-0.9, 1) * background + rng.uniform(-0.2, 0.8) * soft_disc
        log_grey -= sample_log_uniform(rng, 1.2, 5) * np.minimum(detail, rng.uniform(0.01, 0.2))
    elif image_type is ImageType.INFRARED:
        # A confocal scanning laser shows the disc dark.
        log_grey = rng.uniform(0.2, 1.1) * background - rng.uniform(0.3, 1.3) * soft_disc
        log_grey += sample_log_uniform(rng, 1.5, 7) * detail * (1 - 0.6 * soft_disc)
        speckle = generate_smooth_noise(fov.shape, sample_log_uniform(rng, 1, 4), rng)
        log_grey += rng.uniform(0.01, 0.09) * speckle
    else:
        log_grey = rng.uniform(0.6, 1.3) * background + sample_log_uniform(rng, 0.8, 5) * detail
    grey = cv2.convertScaleAbs(np.exp(log_grey), alpha=rng.uniform(45, 160))
    if rng.random() < 0.3:
        # Devices and viewers equalise the local contrast of monochrome images.
        grey = cv2.createCLAHE(rng.uniform(1, 4), (4, 4)).apply(grey)
    if image_type is ImageType.RED_FREE and rng.random() < 0.25:
        return cv2.transform(grey, rng.uniform((-0.3, 1, -0.4), (0.7, 1, 1)).clip(0)[:, None])
    return cv2.merge([grey] * 3)


def _change_colour(image: RgbImage, fov: FloatArray, rng: Generator) -> RgbImage:
    if rng.random() < 0.03:
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if rng.random() < 0.3:
        return image
    mean = np.array(cv2.mean(image, (fov > 0.5).view(np.uint8))[:3]) + 2
    green = rng.uniform(0.25, 0.8) if rng.random() < 0.8 else rng.uniform(0.1, 1.25)
    target = rng.uniform(70, 235) * np.array([1, green, green * rng.uniform(0, 1.1)])
    matrix = np.diag(target / mean)
    # Blue is mostly noise in the sources, so part of it is derived from green.
    mixing = rng.uniform(0.4, 1)
    matrix[2] = 0, mixing * target[2] / mean[1], (1 - mixing) * target[2] / mean[2]
    contrast = sample_log_uniform(rng, 0.6, 1.7) ** rng.uniform(0.6, 1.4, 3)
    table = np.clip(target * (255 * _LEVELS / (target + 1)) ** contrast, 0, 255).astype(np.uint8)
    return cv2.LUT(cv2.transform(image, matrix), table[:, None])


def _convert_to_two_lasers(image: RgbImage, fov: FloatArray, rng: Generator) -> RgbImage:
    """Simulate the pseudocolour of a wide-field scanner, which has a red and a green laser."""
    mean = np.array(cv2.mean(image, (fov > 0.5).view(np.uint8))[:3]) + 2
    red = rng.uniform(45, 170)
    green = red * rng.uniform(0.5, 1.35)
    blue = green * rng.uniform(0, 0.35) * (rng.random() < 0.5)
    red_plane, green_plane = (image[..., index] / np.float32(mean[index]) for index in range(2))
    balance = np.exp(rng.uniform(0, 0.25) * generate_smooth_noise(fov.shape, 70, rng))
    # The choroid's pattern shows in the red laser's image.
    choroid = generate_smooth_noise(fov.shape, sample_log_uniform(rng, 1.5, 6), rng)
    red_plane = red_plane * (1 + rng.uniform(0, 0.08) * choroid)
    planes = [red_plane * red, green_plane * balance * green, green_plane * blue]
    return cv2.convertScaleAbs(cv2.merge(planes))


def add_defects(
    image: RgbImage, radial_distance: FloatArray, rng: Generator
) -> tuple[RgbImage, FloatArray]:
    """Add uneven light, vignetting, shadows, lesions, glare, haze and blur.

    Args:
        image: h×w×3 uint8.
        radial_distance: h×w float32 distance from the aperture's centre, in aperture radii.
        rng: the source of randomness.

    Returns:
        The image, and the h×w float32 gain that was applied to it.
    """
    shape = height, width = radial_distance.shape
    size = max(shape)
    log_gain = rng.uniform(0, 0.55) ** 2 * generate_smooth_noise(shape, size / 2.5, rng)
    if rng.random() < 0.4:
        log_gain -= rng.uniform(0, 1.4) ** 2 * np.minimum(radial_distance, 1.1) ** rng.integers(
            2, 9
        )
    if rng.random() < 0.15:
        shadow = generate_smooth_noise(shape, size / 1.5, rng) + 1.5 * radial_distance - 1.4
        log_gain -= rng.uniform(1, 4) * np.clip(shadow, 0, 1) ** 2
    if rng.random() < 0.25:
        mottling = generate_smooth_noise(shape, sample_log_uniform(rng, 2, 10), rng)
        log_gain += rng.uniform(0.01, 0.09) * mottling
    gain = np.exp(log_gain)
    image = apply_gain(image, gain)
    mean = np.array(cv2.mean(image, (radial_distance < 0.9).view(np.uint8))[:3])
    pale = tuple((0.6 * mean + 0.4 * mean.max()) * rng.uniform(1.1, 2.2))
    if rng.random() < 0.25:
        grain = sample_log_uniform(rng, 2.5, 35)
        spots = generate_smooth_noise(shape, grain, rng) - rng.uniform(1.3, 2.3)
        spots += 0.5 * generate_smooth_noise(shape, size / 3, rng)
        colour = pale if rng.random() < 0.6 else tuple(mean * (0.6, 0.3, 0.3) * rng.uniform(0.2, 1))
        alpha = np.clip(spots * rng.uniform(1, 6), 0, rng.uniform(0.4, 1))
        image = blend_images(fill_image(shape, colour), image, alpha)
    if rng.random() < 0.25:
        # Glare: a crescent along the rim, or a reflection of the flash.
        if rng.random() < 0.6:
            glare = np.clip((radial_distance - rng.uniform(0.6, 0.95)) * rng.uniform(2, 9), 0, 1)
            glare *= np.clip(0.4 + generate_smooth_noise(shape, size, rng), 0, 1)
        else:
            centre = (rng.normal(0.5, 0.2, 2) * (width, height)).astype(int).tolist()
            radius = int(size * sample_log_uniform(rng, 0.01, 0.14))
            glare = cv2.circle(np.zeros(shape, np.float32), centre, radius, (rng.random(),), -1)
            glare = cv2.blur(glare, (int(rng.integers(2, 4 + 2 * radius)),) * 2)
        colour = pale if rng.random() < 0.5 else sample_colour(rng, 180, 255)
        image = blend_images(fill_image(shape, colour), image, glare)
    if rng.random() < 0.25:
        haze = rng.uniform(0.1, 0.7)
        veil = fill_image(shape, tuple(np.array(pale) * rng.uniform(0.5, 1, 3) ** 0.5 * 0.7))
        image = cv2.addWeighted(image, 1 - haze, veil, haze, 0)
    if rng.random() < 0.2:
        image = blur_image(image, sample_log_uniform(rng, 0.5, 2))
    elif rng.random() < 0.15:
        amount = rng.uniform(0.3, 2)
        image = cv2.addWeighted(image, 1 + amount, cv2.blur(image, (11, 11)), -amount, 0)
    if rng.random() < 0.15:
        image = cv2.convertScaleAbs(image, alpha=sample_log_uniform(rng, 0.07, 1.8))
    return image, gain


def add_eyelids(image: RgbImage, rng: Generator) -> tuple[RgbImage, FloatArray]:
    """Add the lids, lashes and instrument parts that surround a wide-field image.

    Returns:
        The image, and the h×w float32 mask of the retina between the lids.
    """
    shape = height, width = image.shape[:2]
    visible = np.ones(shape, np.float32)
    x = np.linspace(0, width, 24)
    lash_paths: list[FloatArray] = []
    for base, direction in ((0, 1), (height, -1)):
        depth = (
            rng.uniform(-0.08, 0.16) + rng.uniform(0, 1) * (x / width - rng.normal(0.5, 0.08)) ** 2
        )
        lid = np.column_stack([x, base + direction * height * depth])
        cv2.fillPoly(visible, [np.vstack([lid, (width, base), (0, base)]).astype(np.int32)], (0,))
        if rng.random() < (0.3 if lash_paths else 0.5):
            roots = lid[rng.integers(len(lid), size=rng.integers(10, 60))]
            roots[:, 0] += rng.normal(0, width / 40, len(roots))
            lengths = height * rng.uniform(0.12, 0.35) * rng.uniform(0.4, 1, len(roots))
            slants = rng.normal(0, 0.25, len(roots)) + rng.normal(0, 0.8) * (
                roots[:, 0] / width - 0.5
            )
            steps = np.column_stack([slants, np.full(len(roots), direction)]) * lengths[:, None]
            bend = rng.normal(0, 1.5, roots.shape)
            lash_paths += list(np.stack([roots, roots + steps / 2 + bend, roots + steps], 1))
    for base, direction in ((0, 1), (width, -1)):
        if rng.random() < 0.4:
            top, bottom = base + direction * width * rng.uniform(-0.1, 0.2, 2)
            side = np.array([(base, 0), (top, 0), (bottom, height), (base, height)], np.int32)
            cv2.fillPoly(visible, [side], (0,))
    level = sample_log_uniform(rng, 8, 255)
    lid_colour = level * np.array([1, rng.uniform(0.6, 1.2), rng.uniform(0, 0.5) ** 2])
    shading = rng.uniform(0, 0.9) * generate_smooth_noise(shape, rng.uniform(12, 60), rng)
    lids = apply_gain(fill_image(shape, tuple(lid_colour)), np.exp(shading))
    image = blend_images(image, lids, cv2.blur(visible, (int(rng.integers(1, 12)),) * 2))
    paths = [path.astype(np.int32) for path in lash_paths]
    lashes = cv2.polylines(np.zeros(shape, np.float32), paths, False, (1,), int(rng.integers(1, 3)))
    lashes = cv2.blur(lashes, (int(rng.integers(1, 4)),) * 2) * rng.uniform(0.6, 1)
    lash_colour = sample_colour(rng, 0, 25) if rng.random() < 0.7 else tuple(lid_colour)
    return blend_images(fill_image(shape, lash_colour), image, lashes), visible
