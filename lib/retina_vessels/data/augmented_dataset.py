"""Whole photographs, augmented and preprocessed, from which training patches are cut."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from skimage.morphology import skeletonize
from torch.utils.data import Dataset

from retina_vessels.config import ModelConfig
from retina_vessels.data.lesions import LesionSample
from retina_vessels.data.sample import Sample
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import read_mask
from retina_vessels.transforms import ComputeChannels, CropResizeParams, FieldOfView
from retina_vessels.transforms.augmentation.degradation_transform import degrade_image
from retina_vessels.transforms.augmentation.degradations import sample_log_uniform
from retina_vessels.transforms.augmentation.pose import sample_pose
from retina_vessels.transforms.preprocessing import build_channels
from retina_vessels.types import FloatArray, Mask, RgbImage

# Sources are kept this much larger than the working scale, so that rotation blurs them little.
SOURCE_ZOOM = 1.6
SOURCE_CACHE_BYTES = 500_000_000
# The grid of possible patch centres.
CENTER_STRIDE_PX = 4


@dataclass(frozen=True)
class AugmentedImage:
    """One item of a training data set.

    Attributes:
        planes: P×H×W float16, in the order of `get_plane_counts`. Workers return an array, since
            tensors travel by shared memory, which containers limit.
        centers: N×2 (row, column) of possible patch centres, repeated in proportion to weight.
    """

    planes: NDArray[np.float16] | torch.Tensor
    centers: NDArray[np.int16]

    @classmethod
    def from_planes(cls, planes: FloatArray, weight: FloatArray) -> "AugmentedImage":
        """Pack P×H×W float32 `planes`, with patch centres wherever the H×W `weight` is not 0."""
        counts = np.ceil(weight[::CENTER_STRIDE_PX, ::CENTER_STRIDE_PX]).astype(int)
        counts[0, 0] += not counts.any()
        centers = CENTER_STRIDE_PX * np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
        # PyTorch converts to float16 several times faster than NumPy.
        return cls(torch.from_numpy(planes).half().numpy(), centers.astype(np.int16))

    def pin_memory(self) -> "AugmentedImage":
        """Return a copy in page-locked memory. `DataLoader` calls this."""
        return AugmentedImage(torch.as_tensor(self.planes).pin_memory(), self.centers)


def get_plane_counts(config: ModelConfig, teachers: Sequence[ModelConfig] = ()) -> list[int]:
    """Return the sizes of the groups of planes in an `AugmentedImage`.

    The groups are: the model's inputs; each teacher's inputs; a target for each class; a loss
    weight for each class, 0 where it is not annotated; a centerline for each class, if the loss
    uses it; and, if there are style heads, 1 + the index of the head that the annotation belongs
    to, or 1 + the number of heads if it belongs to all.
    """
    class_count = len(config.labels.classes)
    return [
        *(len(model.preprocessing.channels) for model in (config, *teachers)),
        class_count,
        class_count,
        class_count if config.training.loss.centre_line else 0,
        1 if config.styles else 0,
    ]


@dataclass(frozen=True)
class _Source:
    """A photograph at `SOURCE_ZOOM`, with its masks as named uint8 planes of pixel coverage."""

    image: RgbImage
    masks: dict[str, NDArray[np.uint8]]
    fov: FieldOfView


class AugmentedImageDataset(Dataset[AugmentedImage]):
    """An endless series of `AugmentedImage`, each a function of the seed and its index.

    Photographs are read when they are drawn, into a cache of `SOURCE_CACHE_BYTES`.
    """

    def __init__(
        self, samples: Sequence[Sample], config: ModelConfig, teachers: Sequence[ModelConfig] = ()
    ) -> None:
        self.samples, self.config = samples, config
        self._channel_transforms = [
            ComputeChannels(build_channels(model.preprocessing)) for model in (config, *teachers)
        ]
        self._sources: LRUCache[Sample, _Source] = LRUCache(SOURCE_CACHE_BYTES, _get_byte_count)
        # A data set's sampling rate depends on its weight, and not on its size.
        sizes = Counter(sample.dataset for sample in samples)
        weights = config.training.dataset_weights
        rates = np.array([weights.get(s.dataset, 1) / sizes[s.dataset] for s in samples])
        self._probabilities = rates / rates.sum()

    def __getitem__(self, index: int) -> AugmentedImage:
        recipe = self.config.training
        rng = np.random.default_rng([recipe.seed, 1, index])
        sample = self.samples[rng.choice(len(self.samples), p=self._probabilities)]
        source = self._get_source(sample)
        pose = sample_pose(source.fov, recipe.augmentation, rng)
        diameter = self.config.preprocessing.diameter
        diameter = round(diameter * sample_log_uniform(rng, *recipe.augmentation.scale))
        params = CropResizeParams.from_fov(pose.fov, pose.shape, diameter)
        image, fov_mask = params.to_working_scale(pose.warp(source.image)), params.working_fov_mask
        masks = {
            name: params.to_working_scale(pose.warp(mask)) * np.float32(1 / 255)
            for name, mask in source.masks.items()
        }
        targets = [masks[f"target {name}"] for name in self.config.labels.names]
        if rng.random() < recipe.augmentation.degradation_prob:
            image = degrade_image(image, np.maximum.reduce(targets), fov_mask, rng)

        weights = self._compute_weights(masks, fov_mask)
        planes = [p for t in self._channel_transforms for p in t.compute_planes(image, fov_mask)]
        planes += targets + weights
        if recipe.loss.centre_line:
            planes += [skeletonize(target > 0.3) for target in targets]
        if self.config.styles:
            planes.append(np.full(fov_mask.shape, self._get_head_index(sample) + 1, np.float32))
        return AugmentedImage.from_planes(np.stack(planes), np.maximum.reduce(weights))

    def _compute_weights(self, masks: dict[str, FloatArray], fov_mask: Mask) -> list[FloatArray]:
        weight = fov_mask.astype(np.float32)
        emphasis = self.config.training.loss.corrected_pixel_weight
        if "uncertain" in masks:
            weight[masks["uncertain"] > 0.2] /= emphasis
        if "corrected" in masks:
            weight[(masks["corrected"] > 0.25) & fov_mask] = emphasis
        annotated = (masks.get(f"annotated {name}") for name in self.config.labels.names)
        return [weight if mask is None else weight * (mask > 0.5) for mask in annotated]

    def _get_head_index(self, sample: Sample) -> int:
        styles = list(self.config.styles)
        if isinstance(sample, LesionSample):
            return len(styles)
        return styles.index(str(self.config.get_dataset_style(sample.dataset)))

    def _get_source(self, sample: Sample) -> _Source:
        if sample not in self._sources:
            self._sources[sample] = self._read_source(sample)
        return self._sources[sample]

    def _read_source(self, sample: Sample) -> _Source:
        data, names = sample.read_annotated(self.config.labels), self.config.labels.names
        masks = {f"target {name}": mask for name, mask in zip(names, data.masks, strict=True)}
        if data.annotated is not None:
            masks |= {f"annotated {n}": mask for n, mask in zip(names, data.annotated, strict=True)}
        paths = {"corrected": sample.corrected, "uncertain": sample.uncertain}
        masks |= {name: read_mask(path) for name, path in paths.items() if path}
        localization = locate_fundus(data.image, data.fov_mask)
        diameter = SOURCE_ZOOM * self.config.preprocessing.diameter
        params = CropResizeParams.from_fov(localization.fov, data.image.shape, diameter)
        return _Source(
            params.to_working_scale(localization.correct_polarity(data.image)),
            {name: params.to_working_scale(mask * np.uint8(255)) for name, mask in masks.items()},
            params.working_fov,
        )


def _get_byte_count(source: _Source) -> int:
    return source.image.nbytes + sum(mask.nbytes for mask in source.masks.values())
