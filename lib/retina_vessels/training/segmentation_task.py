"""The training task of the vessel models, and of any model trained on annotated photographs."""

from collections.abc import Sequence
from pathlib import Path

from retina_vessels.config import ModelConfig
from retina_vessels.data.augmented_dataset import AugmentedImageDataset
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.lesions import find_lesion_samples
from retina_vessels.data.sample import Sample
from retina_vessels.data.splits import split_validation
from retina_vessels.training.task_interface import TrainingTask
from retina_vessels.training.validation import validate_model


def find_training_samples(
    directories: Sequence[Path], config: ModelConfig
) -> tuple[list[Sample], list[Sample]]:
    """Return (training, validation) samples. Lesion masks are used for training only."""
    lesion_samples = {directory: find_lesion_samples(directory) for directory in directories}
    annotated = [directory for directory, samples in lesion_samples.items() if not samples]
    training, validation = split_validation(
        find_samples(annotated, "train"), config.training.validation_fraction
    )
    return training + [s for samples in lesion_samples.values() for s in samples], validation


TASK = TrainingTask(find_training_samples, AugmentedImageDataset, validate_model)
