"""Augmented photographs for the artery/vein model, whose loss covers classified vessels only."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from torch.utils.data import Dataset

from retina_vessels.config import ModelConfig
from retina_vessels.data.artery_vein_sources import ArteryVeinSource
from retina_vessels.data.augmented_dataset import AugmentedImage
from retina_vessels.transforms import ComputeChannels
from retina_vessels.transforms.augmentation.degradation_transform import (
    compute_mean_colour,
    degrade_image,
)
from retina_vessels.transforms.augmentation.degradations import sample_log_uniform
from retina_vessels.transforms.augmentation.pose import Pose, sample_pose
from retina_vessels.transforms.preprocessing import build_channels
from retina_vessels.types import Mask, RgbImage

# Of 255. A pixel that a classified vessel covers less than this is outside the loss.
MIN_LOSS_COVERAGE = 50
# The range of the aperture's displacement, in field diameters.
APERTURE_SHIFT_FRACTIONS = 0.1, 0.4


class ArteryVeinDataset(Dataset[AugmentedImage]):
    """An endless series of `AugmentedImage`, each a function of the seed and its index.

    Sources that have no classes yet are skipped.
    """

    def __init__(self, sources: Sequence[ArteryVeinSource], config: ModelConfig) -> None:
        self.sources = [source for source in sources if source.coverage is not None]
        self.config = config
        self._channels = ComputeChannels(build_channels(config.preprocessing))
        sizes = Counter(source.dataset for source in self.sources)
        weights = config.training.dataset_weights
        rates = np.array([weights.get(s.dataset, 1) / sizes[s.dataset] for s in self.sources])
        self._probabilities = rates / rates.sum()

    def __getitem__(self, index: int) -> AugmentedImage:
        recipe = self.config.training
        rng = np.random.default_rng([recipe.seed, 1, index])
        source = self.sources[rng.choice(len(self.sources), p=self._probabilities)]
        assert source.coverage is not None
        diameter = self.config.preprocessing.diameter
        diameter = round(diameter * sample_log_uniform(rng, *recipe.augmentation.scale))
        pose = _scale_pose(sample_pose(source.fov, recipe.augmentation, rng), diameter)
        image, fov_mask = pose.warp(source.pixels), pose.fov.to_mask(pose.shape)
        artery, vein = (plane.astype(np.float32) for plane in cv2.split(pose.warp(source.coverage)))
        vessels = np.maximum(artery, vein)
        if rng.random() < recipe.augmentation.aperture_shift_prob:
            image, fov_mask = shift_aperture(image, fov_mask, diameter, rng)
        if rng.random() < recipe.augmentation.colour_jitter_prob:
            image = jitter_colours(image, rng)
        if rng.random() < recipe.augmentation.degradation_prob:
            image = degrade_image(image, vessels / 255, fov_mask, rng)

        weight = ((vessels >= MIN_LOSS_COVERAGE) & fov_mask).astype(np.float32)
        if source.corrected is not None:
            is_corrected = pose.warp(source.corrected) >= MIN_LOSS_COVERAGE
            weight[is_corrected] *= recipe.loss.corrected_pixel_weight
        targets = [plane / np.maximum(vessels, 1) for plane in (artery, vein)]
        planes = [*self._channels.compute_planes(image, fov_mask), *targets, weight, weight]
        return AugmentedImage.from_planes(np.stack(planes), weight)


def shift_aperture(
    image: RgbImage, fov_mask: Mask, diameter: float, rng: Generator
) -> tuple[RgbImage, Mask]:
    """Simulate another direction of gaze, which puts wide vessels at a dark or hazy rim.

    Returns:
        `image` and `fov_mask`, cut by a displaced circle of `diameter` px.
    """
    height, width = fov_mask.shape
    shift = diameter * rng.uniform(*APERTURE_SHIFT_FRACTIONS) * np.exp(2j * np.pi * rng.random())
    x = np.arange(width, dtype=np.float32) - float(width / 2 + shift.real)
    y = np.arange(height, dtype=np.float32)[:, None] - float(height / 2 + shift.imag)
    squared_radii = (x**2 + y**2) / (diameter / 2) ** 2
    fov_mask = fov_mask & (squared_radii < 1)
    fading = rng.uniform(0, 0.7) * cv2.pow(np.minimum(squared_radii, 1), int(rng.integers(2, 8)))
    rim_colour = compute_mean_colour(image, fov_mask) * rng.uniform(0, 1.2)
    rim = np.full_like(image, np.minimum(rim_colour + rng.uniform(0, 30, 3), 255))
    image = cv2.blendLinear(image, rim, 1 - fading, fading)
    return image * fov_mask[..., None], fov_mask


def jitter_colours(image: RgbImage, rng: Generator) -> RgbImage:
    """Simulate another camera's colours: saturation, a tone curve for each channel, clipping."""
    saturation = sample_log_uniform(rng, 0.6, 1.4)
    image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3)
    gammas, gains = np.exp(rng.normal(0, 0.2, (2, 3)))
    # Many cameras overexpose red and record almost no blue.
    gains *= np.where(rng.random(3) < (0.15, 0, 0.15), (1.6, 1, 0.15), 1)
    curves = 255 * gains * (np.linspace(0, 1, 256)[:, None] ** gammas)
    return cv2.LUT(image, np.minimum(curves, 255).round().astype(np.uint8)[None])


def _scale_pose(pose: Pose, diameter: float) -> Pose:
    """Append the scaling that makes the field `diameter` px across, to interpolate only once."""
    zoom = diameter / pose.fov.diameter
    matrix = zoom * pose.matrix
    matrix[:, 2] += (zoom - 1) / 2
    height, width = (int(np.ceil(side * zoom)) for side in pose.shape)
    return Pose(matrix, (height, width), pose.fov.apply_affine(zoom * np.eye(2, 3)))
