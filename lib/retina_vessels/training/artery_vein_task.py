"""The training task of the artery/vein model, which self-trains on unlabelled photographs."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from retina_vessels.anatomy.classification import classify_pixels
from retina_vessels.config import ModelConfig
from retina_vessels.data.artery_vein_dataset import ArteryVeinDataset
from retina_vessels.data.artery_vein_sources import (
    LABEL_DIRECTORY_NAME,
    ArteryVeinSource,
    find_labelled_samples,
    find_unlabelled_samples,
    load_labelled_source,
    load_unlabelled_source,
)
from retina_vessels.data.sample import Sample
from retina_vessels.data.splits import split_validation
from retina_vessels.errors import ConfigError, DataError
from retina_vessels.inference import Segmenter
from retina_vessels.inference.artery_vein import predict_artery_probability
from retina_vessels.inference.backends import TorchBackend
from retina_vessels.inference.predictor import Predictor
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.models.serialization import Model
from retina_vessels.training.task_interface import TrainingTask
from retina_vessels.training.validation import ValidationResult
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import FloatArray
from retina_vessels.utils.device import count_usable_cores

MIN_PSEUDO_LABEL_CONFIDENCE = 0.8
# More threads gain nothing, since the graph code holds the interpreter lock.
MAX_THREAD_COUNT = 4


def find_artery_vein_samples(
    directories: Sequence[Path], config: ModelConfig
) -> tuple[list[ArteryVeinSource], list[ArteryVeinSource]]:
    """Return (training, validation) sources. Validation sources are all annotated.

    Raises:
        DataError: a directory has no known layout, or none has artery/vein labels.
    """
    labelled, unlabelled = [], []
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        if samples := find_labelled_samples(directory):
            labelled += samples
        elif others := list(find_unlabelled_samples(directory)):
            unlabelled += others
        else:
            raise DataError(
                f"expected images/ and {LABEL_DIRECTORY_NAME}/, or the training photographs of "
                f"CHASE_DB1, HRF, FIVES or IDRiD in {directory}, found neither"
            )
    if not labelled:
        raise DataError(f"expected a data set with {LABEL_DIRECTORY_NAME}/ labels, got none")
    training, validation = (
        _load_sources(part, config)
        for part in split_validation(labelled, config.training.validation_fraction)
    )
    if unlabelled:
        load_source = partial(
            load_unlabelled_source,
            working_diameter=config.preprocessing.diameter,
            segmenter=Segmenter.load(),
        )
        training += _map_in_threads(load_source, unlabelled)
    return training, validation


def build_artery_vein_dataset(
    samples: Sequence[Sample | ArteryVeinSource],
    config: ModelConfig,
    teachers: Sequence[ModelConfig],
) -> ArteryVeinDataset:
    """Return the endless data set of `samples`. Raises `ConfigError` for an unsupported key."""
    checks = {
        "labels": (ARTERY_VEIN_SCHEMA.names, config.labels.names),
        "styles": ({}, config.styles),
        "training.teacher": (None, config.training.teacher),
        "training.loss.centre_line": (0, config.training.loss.centre_line),
    }
    for key, (expected, actual) in checks.items():
        if actual != expected:
            raise ConfigError(f"{key}: expected {expected} for an artery_vein model, got {actual}")
    return ArteryVeinDataset(_load_sources(samples, config), config)


def relabel_sources(
    model: Model, device: torch.device, samples: Sequence[Sample | ArteryVeinSource]
) -> list[Sample | ArteryVeinSource]:
    """Return `samples`, with the confident segments of each unlabelled one labelled by `model`."""
    predictor = Predictor(model, _SerialBackend(model, device), flips=device.type == "cuda")
    return _map_in_threads(partial(_add_model_labels, predictor), samples)


def validate_artery_vein(
    model: Model, device: torch.device, samples: Sequence[Sample | ArteryVeinSource]
) -> ValidationResult:
    """Score the network alone, on the pixels that are annotated as exactly one class."""
    predictor = Predictor(model, TorchBackend(model, device))
    probabilities, labels = [], []
    for source in _load_sources(samples, model.metadata.config):
        assert source.coverage is not None
        artery, vein = np.moveaxis(source.coverage > 127, -1, 0)
        probability, _ = predict_artery_probability(predictor, source.pixels, source.fov)
        probabilities.append(resize_image(probability, artery.shape)[artery != vein])
        labels.append(artery[artery != vein])
    probability, expected = (
        np.concatenate(probabilities).clip(1e-4, 1 - 1e-4),
        np.concatenate(labels),
    )
    if not expected.size:
        raise DataError("expected artery or vein pixels in the validation labels, got none")
    predicted = probability > 0.5
    class_scores = [
        2 * np.sum(own & reference) / max(own.sum() + reference.sum(), 1)
        for own, reference in ((predicted, expected), (~predicted, ~expected))
    ]
    return ValidationResult(
        thresholds=(0.5, 0.5),
        f1=float(np.mean(class_scores)),
        accuracy=float(np.mean(predicted == expected)),
        loss=float(-np.log(np.where(expected, probability, 1 - probability)).mean()),
    )


class _SerialBackend(TorchBackend):
    """Runs one forward pass at a time, since each already uses the whole device."""

    _lock = threading.Lock()

    def __call__(self, inputs: FloatArray) -> FloatArray:
        with self._lock:
            return super().__call__(inputs)


def _add_model_labels(
    predictor: Predictor, source: Sample | ArteryVeinSource
) -> Sample | ArteryVeinSource:
    if isinstance(source, Sample) or (topology := source.topology) is None:
        return source
    evidence = predict_artery_probability(predictor, source.pixels, source.fov)
    masks = classify_pixels(topology, *evidence, min_confidence=MIN_PSEUDO_LABEL_CONFIDENCE)
    return replace(source, coverage=cv2.merge(list(masks * np.uint8(255))))


def _load_sources(
    samples: Sequence[Sample | ArteryVeinSource], config: ModelConfig
) -> list[ArteryVeinSource]:
    def load_source(sample: Sample | ArteryVeinSource) -> ArteryVeinSource:
        if isinstance(sample, Sample):
            return load_labelled_source(sample, config.preprocessing.diameter)
        return sample

    return _map_in_threads(load_source, samples)


def _map_in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    with ThreadPoolExecutor(min(count_usable_cores(), MAX_THREAD_COUNT)) as pool:
        return list(pool.map(function, items))


TASK = TrainingTask(
    find_artery_vein_samples, build_artery_vein_dataset, validate_artery_vein, relabel_sources
)
