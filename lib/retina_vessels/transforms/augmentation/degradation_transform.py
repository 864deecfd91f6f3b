"""Random degradation of a whole photograph, applied before its channels are computed."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from numpy.random import Generator

from retina_vessels.transforms.augmentation import degradations, pathology
from retina_vessels.transforms.augmentation.degradations import sample_log_uniform
from retina_vessels.transforms.conversion import (
    to_channel_first_array,
    to_mask,
    to_meta_tensor,
    to_rgb_array,
)
from retina_vessels.transforms.intensity import FOV_MASK_KEY
from retina_vessels.types import FloatArray, Mask, RgbImage


class RandDegraded(RandomizableTransform, MapTransform):
    """Apply `degrade_image` to C×H×W photographs at the working scale. It returns 3×H×W uint8.

    Args:
        keys: the keys of the photographs.
        label_key: the key of the vessel label, from 0 to 1, which synthetic lesions lie behind.
        prob: the probability of degrading.
    """

    def __init__(self, keys: KeysCollection, label_key: str = "label", prob: float = 0.8) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)
        self.label_key = label_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Degrade each of `keys` in the same way."""
        result = dict(data)
        self.randomize(None)
        if not self._do_transform:
            return result
        seed = self.R.randint(2**31)
        vessels = to_channel_first_array(data[self.label_key]).max(0).astype(np.float32)
        fov_mask = to_mask(data.get(FOV_MASK_KEY, np.ones((1, *vessels.shape), bool)))
        assert fov_mask is not None
        for key in self.key_iterator(result):
            rng = np.random.default_rng(seed)
            image = degrade_image(to_rgb_array(data[key]), vessels, fov_mask, rng)
            result[key] = to_meta_tensor(np.moveaxis(image, -1, 0), data[key])
        return result


def degrade_image(image: RgbImage, vessels: FloatArray, fov_mask: Mask, rng: Generator) -> RgbImage:
    """Simulate disease, poor illumination and another camera on an H×W×3 photograph."""
    values = _add_pathology(degradations.convert_to_float(image), vessels, rng)
    values = _change_light(values, fov_mask, rng)
    return degradations.convert_to_uint8(_change_camera(values, fov_mask, rng))


def _add_pathology(image: FloatArray, vessels: FloatArray, rng: Generator) -> FloatArray:
    shape = image.shape
    gain = np.zeros(shape[:2], np.float32)
    if rng.random() < 0.5:
        gain += pathology.generate_mottling(shape, rng)
    if rng.random() < 0.3:
        gain += pathology.generate_choroid(shape, rng)
    if rng.random() < 0.35:
        gain += pathology.generate_patches(shape, rng)
    for bright in (True, False):
        if rng.random() < 0.4:
            for _ in range(rng.geometric(0.5)):
                gain += pathology.generate_spots(shape, rng, bright=bright)
    # Most of this lies behind the vessels, which attenuate it.
    gain = np.clip(gain, -1.1, 1.1)
    gain *= 1 - rng.uniform(0, 0.7) * np.clip(vessels, 0, 1)
    return pathology.apply_log_gain(image, gain)


def _change_light(image: FloatArray, fov_mask: Mask, rng: Generator) -> FloatArray:
    if rng.random() < 0.5:
        image = cv2.pow(np.clip(image, 1e-4, 1), sample_log_uniform(rng, 0.6, 1.25))
    if rng.random() < 0.6:
        image = degradations.add_uneven_light(image, rng.uniform(0.05, 0.35), rng)
    if rng.random() < 0.45:
        colour = compute_mean_colour(image, fov_mask) * rng.uniform(0.8, 1.4, 3) + rng.uniform(
            0, 0.1
        )
        image = degradations.add_haze(image, rng.uniform(0.1, 0.7), colour, rng)
    cast = np.diag(np.exp(rng.normal(0, 0.2, 3))) + rng.uniform(0, 0.12, (3, 3)) * (1 - np.eye(3))
    exposure = (
        sample_log_uniform(rng, 0.3, 1) if rng.random() < 0.3 else sample_log_uniform(rng, 0.7, 1.6)
    )
    image = degradations.mix_colour_channels(image, cast * exposure)
    if rng.random() < 0.12:
        image = degradations.convert_to_red_free(image) * sample_log_uniform(rng, 1, 1.8)
    return np.minimum(image, 1)


def _change_camera(image: FloatArray, fov_mask: Mask, rng: Generator) -> FloatArray:
    focus = rng.random()
    if focus < 0.3:
        image = degradations.blur_image(image, sample_log_uniform(rng, 0.5, 2))
    elif focus < 0.45:
        image = degradations.reduce_resolution(image, rng.uniform(0.45, 0.9))
    if rng.random() < 0.5:
        sigma = compute_mean_colour(image, fov_mask)[1] * sample_log_uniform(rng, 0.004, 0.04)
        image = degradations.add_noise(image, float(sigma), sample_log_uniform(rng, 1, 2.5), rng)
    if rng.random() < 0.15:
        image = degradations.sharpen_image(image, rng.uniform(0.3, 1.5), rng.uniform(0.8, 2.5))
    if rng.random() < 0.25:
        image = degradations.compress_jpeg(image, int(rng.integers(40, 95)))
    return image


def compute_mean_colour(image: FloatArray | RgbImage, fov_mask: Mask) -> FloatArray:
    """Return the mean of each channel of an H×W×3 `image` inside the H×W `fov_mask`."""
    return np.array(cv2.mean(image, fov_mask.view(np.uint8))[:3])
