"""Evaluate a model on annotated photographs: by image, pooled, and with confidence intervals."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.evaluation.topology import TopologyCounts
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.io import encode_jpeg
from retina_vessels.types import Mask, RgbImage
from retina_vessels.utils.files import compute_sha256, write_atomically
from retina_vessels.visualization.overlays import draw_error_map

logger = logging.getLogger(__name__)

BOOTSTRAP_SAMPLE_COUNT = 1000
# Every resample of a single subject is identical, which would give an interval of zero width.
MIN_BOOTSTRAP_SUBJECTS = 2


@dataclass(frozen=True)
class ClassEvaluation:
    """The counts of one class in one photograph, and the class's decision threshold."""

    sample: Sample
    class_name: str
    threshold: float
    histogram: ProbabilityHistogram
    topology: TopologyCounts


class GroupKey(NamedTuple):
    """Identifies the evaluations that are pooled."""

    dataset: str
    class_name: str


def exclude_training_images(segmenter: Segmenter, samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples that the model was neither trained nor validated on.

    Raises:
        DataError: no sample remains.
    """
    unseen = [
        sample
        for sample in samples
        if compute_sha256(sample.image) not in segmenter.training_image_hashes
    ]
    if not unseen:
        raise DataError(
            f"{segmenter.name} was trained or validated on every one of these photographs"
        )
    if excluded_count := len(samples) - len(unseen):
        logger.warning(
            "left out %d photographs that the model was trained or validated on", excluded_count
        )
    return unseen


def evaluate_sample(
    segmenter: Segmenter,
    sample: Sample,
    error_map_directory: Path | None = None,
    on_class: Callable[[Sample, str, RgbImage, Segmentation, Mask, Mask], None] | None = None,
) -> list[ClassEvaluation]:
    """Evaluate each class that `sample` annotates, at the photograph's own size.

    Only annotated pixels count, inside the data set's field of view or else the detected one.

    Args:
        segmenter: the model.
        sample: the photograph and its annotation, in the model's schema.
        error_map_directory: if given, receives `<dataset>/<name>_errors.jpg`. For a model of
            several classes, the class name precedes `_errors`.
        on_class: called with `sample`, each class's name, the photograph, the result, and the
            predicted and annotated masks.
    """
    data = sample.read_annotated(segmenter.schema)
    result = segmenter(data.image, force=True)
    fov_mask = result.field_of_view if data.fov_mask is None else data.fov_mask
    names, evaluations = segmenter.schema.names, []
    for index, (name, threshold) in enumerate(zip(names, result.thresholds, strict=True)):
        region = fov_mask if data.annotated is None else fov_mask & data.annotated[index]
        if not region.any():
            continue
        mask, truth = result.class_masks[name] & region, data.masks[index] & region
        if on_class:
            on_class(sample, name, data.image, result, mask, truth)
        if error_map_directory:
            stem = f"{sample.name}_{name}" if len(names) > 1 else sample.name
            path = error_map_directory / sample.dataset / f"{stem}_errors.jpg"
            write_atomically(path, encode_jpeg(draw_error_map(data.image, mask, truth)))
        probability = result.class_probabilities[name]
        histogram = ProbabilityHistogram.from_prediction(probability, truth, region)
        topology = TopologyCounts.from_masks(mask, truth, result.crop_params.fov.diameter)
        evaluations.append(ClassEvaluation(sample, name, threshold, histogram, topology))
    return evaluations


def group_evaluations(
    evaluations: Iterable[ClassEvaluation],
) -> dict[GroupKey, list[ClassEvaluation]]:
    """Group evaluations by data set and class."""
    groups = defaultdict(list)
    for evaluation in evaluations:
        groups[GroupKey(evaluation.sample.dataset, evaluation.class_name)].append(evaluation)
    return dict(groups)


def compute_pooled_metrics(evaluations: Sequence[ClassEvaluation]) -> dict[str, float]:
    """Return the metrics of the summed counts of one class, by name."""
    histogram = ProbabilityHistogram.from_sum(item.histogram for item in evaluations)
    topology = sum((item.topology for item in evaluations), TopologyCounts())
    return histogram.compute_metrics(evaluations[0].threshold) | topology.compute_metrics()


def compute_confidence_intervals(
    evaluations: Sequence[ClassEvaluation],
) -> dict[str, tuple[float, float]]:
    """Return each metric's 95% bootstrap interval, or nothing for a single subject.

    Subjects are resampled, since the two eyes of a person are correlated.
    """
    by_subject = defaultdict(list)
    for evaluation in evaluations:
        by_subject[evaluation.sample.subject].append(evaluation)
    subjects = list(by_subject.values())
    if len(subjects) < MIN_BOOTSTRAP_SUBJECTS:
        return {}
    draws = np.random.default_rng(0).integers(
        len(subjects), size=(BOOTSTRAP_SAMPLE_COUNT, len(subjects))
    )
    resampled = [
        compute_pooled_metrics([item for index in draw for item in subjects[index]])
        for draw in draws
    ]
    return {
        name: tuple(np.percentile([metrics[name] for metrics in resampled], [2.5, 97.5]).tolist())
        for name in resampled[0]
    }
