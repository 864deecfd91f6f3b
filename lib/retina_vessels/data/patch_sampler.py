"""Training batches: patches from a cache of augmented images that is refreshed as it is used."""

import itertools
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retina_vessels.config import TrainingConfig
from retina_vessels.data.augmented_dataset import AugmentedImage


class PatchSampler:
    """Cuts the batch of each training step.

    Augmenting a whole photograph costs as much as a step, so each one serves many batches. A batch
    depends only on the seed and the step, so a resumed run equals an uninterrupted one.

    Args:
        dataset: an endless series of images.
        recipe: gives the seed and the cache settings.
        device: where the cache and the batches are.
        first_step: the first step that will be requested.
        worker_count: the number of processes that augment ahead; 0 for none.
    """

    def __init__(
        self,
        dataset: Dataset[AugmentedImage],
        recipe: TrainingConfig,
        device: torch.device,
        first_step: int = 0,
        worker_count: int = 0,
    ) -> None:
        self._recipe, self._device = recipe, device
        self._next_index = self._get_first_index(first_step)
        self._images = _iter_images(dataset, self._next_index, device, worker_count)
        self._cache: deque[AugmentedImage] = deque(maxlen=recipe.cache_size)

    def sample_batch(self, step: int, batch_size: int, patch_size: int) -> Tensor:
        """Return batch_size×P×patch_size×patch_size float32. `step` must not decrease."""
        recipe = self._recipe
        while self._next_index < self._get_first_index(step) + recipe.cache_size:
            self._cache.append(next(self._images))
            self._next_index += 1
        rng = np.random.default_rng([recipe.seed, 0, step])
        plane_count = len(self._cache[0].planes)
        batch = torch.zeros(batch_size, plane_count, patch_size, patch_size, device=self._device)
        for patch in batch:
            image = self._cache[rng.integers(recipe.cache_size)]
            _copy_patch(image, patch, recipe.augmentation.shift, rng)
        if recipe.augmentation.flip:
            # The patches are in random order, so a random slice of them is a random subset.
            for axis, flipped in (
                (2, batch[step % 2 :: 2]),
                (3, batch[rng.integers(batch_size) :]),
            ):
                flipped.copy_(flipped.flip(axis))
        return batch

    def _get_first_index(self, step: int) -> int:
        return step // self._recipe.cache_refresh_interval * self._recipe.cache_refresh_count


def _iter_images(
    dataset: Dataset[AugmentedImage], first_index: int, device: torch.device, worker_count: int
) -> Iterator[AugmentedImage]:
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=itertools.count(first_index),
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
    )
    # A forked worker inherits OpenCV's record of its threads, but not the threads.
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    images = iter(loader)
    cv2.setNumThreads(thread_count)
    for image in images:
        planes = torch.as_tensor(image.planes).to(device, non_blocking=True)
        yield AugmentedImage(planes, image.centers)


def _copy_patch(image: AugmentedImage, patch: Tensor, max_shift: int, rng: Generator) -> None:
    size = patch.shape[-1]
    center = image.centers[rng.integers(len(image.centers))].tolist()
    shifts = rng.integers(-max_shift, max_shift + 1, 2).tolist()
    source, target = [], []
    for position, length, shift in zip(center, image.planes.shape[1:], shifts, strict=True):
        # A patch stays inside the image, or is centred on an image that is smaller than it.
        slack = length - size
        start = shift + (min(max(position - size // 2, 0), slack) if slack > 0 else slack // 2)
        low, high = (min(max(edge, 0), length) for edge in (start, start + size))
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
    patch[:, target[0], target[1]] = torch.as_tensor(image.planes)[:, source[0], source[1]]
