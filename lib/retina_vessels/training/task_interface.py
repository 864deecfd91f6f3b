"""The interface between the trainer and a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from retina_vessels.config import ModelConfig
from retina_vessels.data.augmented_dataset import AugmentedImage
from retina_vessels.models.serialization import Model
from retina_vessels.training.validation import ValidationResult


@dataclass(frozen=True)
class TrainingTask:
    """The task-specific parts of training. A task's samples are `Sample`s or a subclass.

    Attributes:
        find_samples: maps data directories and the config to (training, validation) samples.
        build_dataset: maps training samples, the config and the teachers' configs to an endless
            data set, whose items depend only on the seed and the index.
        validate: scores a model on a device, on validation samples.
        relabel: for self-training, maps the moving-average model, a device and the training
            samples to the samples of the next epoch.
    """

    find_samples: Callable[[Sequence[Path], ModelConfig], tuple[list[Any], list[Any]]]
    build_dataset: Callable[[Any, ModelConfig, Sequence[ModelConfig]], Dataset[AugmentedImage]]
    validate: Callable[[Model, torch.device, Any], ValidationResult]
    relabel: Callable[[Model, torch.device, Any], Any] | None = None
