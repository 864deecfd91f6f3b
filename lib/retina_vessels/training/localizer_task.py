"""The training task of the localizer: its sources, their model-labelled landmarks, validation."""

import functools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from retina_vessels.config import ModelConfig
from retina_vessels.data.localizer.dataset import LocalizerDataset
from retina_vessels.data.localizer.sources import SourceImage, load_source_images
from retina_vessels.errors import ConfigError, DataError
from retina_vessels.inference.backends import Backend, TorchBackend
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.inference.localizer_inputs import (
    CLASS_NAMES,
    INPUT_CHANNEL_COUNT,
    THUMBNAIL_SIZE_PX,
)
from retina_vessels.inference.localizer_network import load_localizer_backend
from retina_vessels.models.registry import get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.training.task_interface import TrainingTask
from retina_vessels.training.validation import ValidationResult
from retina_vessels.utils.device import count_usable_cores

logger = logging.getLogger(__name__)

MAX_VALIDATION_FRAME_COUNT = 400
VALIDATION_FRAMES_PER_SOURCE = 6
VALIDATION_SEED = 2**31
# The plausible distance from the disc's centre to the fovea, in disc diameters.
MIN_FOVEA_DISTANCE_DIAMETERS = 1.8
MAX_FOVEA_DISTANCE_DIAMETERS = 3.6
PREDICTED_RADIUS_UNCERTAINTY = 0.35


def find_localizer_samples(
    directories: Sequence[Path], config: ModelConfig
) -> tuple[list[SourceImage], list[SourceImage]]:
    """Return (training, validation) sources.

    The model named by `training.pseudo_label_model` labels the landmarks that a training source
    has no annotation for. Validation sources keep their annotations only.

    Raises:
        ConfigError: `config` does not fit the localizer's frames.
        DataError: there are fewer than two photographs.
    """
    _check_config(config)
    sources = load_source_images(directories)
    if len(sources) < 2:
        raise DataError(f"expected at least 2 distinct photographs, got {len(sources)}")
    interval = max(2, round(1 / config.training.validation_fraction))
    training = [source for index, source in enumerate(sources) if index % interval]
    if name := config.training.pseudo_label_model:
        backend = load_localizer_backend(Model.load(get_weights_path(name)))
        with ThreadPoolExecutor(count_usable_cores()) as pool:
            training = list(pool.map(functools.partial(add_model_labels, backend), training))
        disc_count = sum(source.is_disc_model_labelled for source in training)
        logger.info("%s labelled the disc in %d of %d photographs", name, disc_count, len(training))
    return training, sources[::interval]


def add_model_labels(backend: Backend, source: SourceImage) -> SourceImage:
    """Return `source` with the predicted disc and fovea, where it has no annotation.

    The disc's outline is not used: self-training on it would reinforce any bias in its size.
    """
    if source.fovea is not None:
        return source
    predicted = locate_fundus(source.pixels, source.fov_mask > 127, backend=backend)
    if (disc := predicted.disc) is None:
        return source
    if source.disc_centre is None:
        source = replace(
            source,
            disc_centre=np.array(disc.centre),
            disc_diameter=disc.diameter,
            disc_radius_uncertainty=PREDICTED_RADIUS_UNCERTAINTY,
            is_disc_model_labelled=True,
        )
    if predicted.fovea and predicted.eye:
        distance = disc.compute_relative_distance(predicted.fovea)
        if MIN_FOVEA_DISTANCE_DIAMETERS < distance < MAX_FOVEA_DISTANCE_DIAMETERS:
            return replace(source, fovea=np.array(predicted.fovea))
    return source


def build_localizer_dataset(
    sources: Sequence[SourceImage], config: ModelConfig, teachers: Sequence[ModelConfig]
) -> LocalizerDataset:
    """Return the endless data set of frames synthesised from `sources`."""
    return LocalizerDataset(sources, config.training.seed, config.training.disc_view_fraction)


def validate_localizer(
    model: Model, device: torch.device, sources: Sequence[SourceImage]
) -> ValidationResult:
    """Score fixed frames synthesised from `sources`. F1 is the mean over classes, at 0.5."""
    disc_view_fraction = model.metadata.config.training.disc_view_fraction
    dataset = LocalizerDataset(sources, VALIDATION_SEED, disc_view_fraction)
    backend = TorchBackend(model, device)
    sums = torch.zeros(5, len(CLASS_NAMES), dtype=torch.float64)
    for index in range(
        min(MAX_VALIDATION_FRAME_COUNT, VALIDATION_FRAMES_PER_SOURCE * len(sources))
    ):
        planes = torch.as_tensor(dataset[index].planes)
        inputs = planes[None, :INPUT_CHANNEL_COUNT].float().numpy()
        probability = torch.from_numpy(backend(inputs))[0, :, ::2, ::2]
        targets, weights = planes[INPUT_CHANNEL_COUNT:, ::2, ::2].float().chunk(2)
        predicted, expected = probability > 0.5, targets > 0.5
        terms = (
            predicted & expected,
            predicted,
            expected,
            torch.nn.functional.binary_cross_entropy(probability, targets, reduction="none"),
            1,
        )
        sums += torch.stack([(weights * term).sum((1, 2)) for term in terms])
    overlap, predicted_total, expected_total, loss, total = sums
    f1 = (2 * overlap + 1) / (predicted_total + expected_total + 1)
    error_rate = (predicted_total + expected_total - 2 * overlap) / total.clamp_min(1)
    return ValidationResult(
        thresholds=(0.5,) * len(CLASS_NAMES),
        f1=float(f1.mean()),
        accuracy=1 - float(error_rate.mean()),
        loss=float((loss / total.clamp_min(1)).mean()),
    )


def _check_config(config: ModelConfig) -> None:
    recipe = config.training
    # Mirroring a finished frame would contradict its `left_eye` target.
    checks = {
        "labels": (CLASS_NAMES, config.labels.names),
        "the number of preprocessing.channels": (
            INPUT_CHANNEL_COUNT,
            len(config.preprocessing.channels),
        ),
        "training.patch_size": (THUMBNAIL_SIZE_PX, recipe.patch_size),
        "training.augmentation.flip": (False, recipe.augmentation.flip),
        "training.teacher": (None, recipe.teacher),
    }
    for key, (expected, actual) in checks.items():
        if actual != expected:
            raise ConfigError(f"{key}: expected {expected} for a localizer, got {actual}")


TASK = TrainingTask(find_localizer_samples, build_localizer_dataset, validate_localizer)
