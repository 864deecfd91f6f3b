"""Validate a model on held-out photographs, and choose its thresholds there."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError
from retina_vessels.evaluation.pixel_metrics import BIN_COUNT, ProbabilityHistogram
from retina_vessels.inference import Segmenter
from retina_vessels.inference.backends import TorchBackend
from retina_vessels.inference.predictor import Predictor
from retina_vessels.models.serialization import Model
from retina_vessels.utils.device import has_fast_bfloat16

# F1 is flat around its maximum. The lowest threshold within this tolerance breaks fewest vessels.
F1_TOLERANCE = 0.0005


@dataclass(frozen=True)
class ValidationResult:
    """A threshold for each class, and mean metrics at them. The best `f1` selects the weights."""

    thresholds: tuple[float, ...]
    f1: float
    accuracy: float
    loss: float
    style_thresholds: dict[str, tuple[float, ...]] = field(default_factory=dict)


def validate_model(
    model: Model, device: torch.device, samples: Sequence[Sample]
) -> ValidationResult:
    """Score each data set in its own style and at native size. Styles count equally."""
    config = model.metadata.config
    samples_by_style = defaultdict(list)
    for sample in samples:
        samples_by_style[config.get_dataset_style(sample.dataset)].append(sample)
    results = {
        style: _validate_head(model.select_style(style), device, group)
        for style, group in samples_by_style.items()
    }
    metrics = [(result.f1, result.accuracy, result.loss) for result in results.values()]
    f1, accuracy, loss = np.mean(metrics, axis=0).tolist()
    default = results.get(config.default_style) or next(iter(results.values()))
    style_thresholds = {style: result.thresholds for style, result in results.items() if style}
    return ValidationResult(default.thresholds, f1, accuracy, loss, style_thresholds)


def _validate_head(
    model: Model, device: torch.device, samples: Sequence[Sample]
) -> ValidationResult:
    schema = model.metadata.config.labels
    backend = TorchBackend(model, device, bfloat16=has_fast_bfloat16(device))
    segmenter = Segmenter(Predictor(model, backend))
    histograms: dict[str, dict[str, ProbabilityHistogram]] = {name: {} for name in schema.names}
    for sample in samples:
        data = sample.read_annotated(schema)
        result = segmenter(data.image, force=True)
        fov_mask = result.field_of_view if data.fov_mask is None else data.fov_mask
        for index, name in enumerate(schema.names):
            region = fov_mask if data.annotated is None else fov_mask & data.annotated[index]
            if region.any():
                histogram = ProbabilityHistogram.from_prediction(
                    result.class_probabilities[name], data.masks[index], region
                )
                earlier = histograms[name].get(sample.dataset)
                histograms[name][sample.dataset] = earlier + histogram if earlier else histogram
    if missing := [name for name in schema.names if not histograms[name]]:
        raise DataError(f"no validation photograph annotates the classes {missing}")
    thresholds, *metrics = zip(
        *(_choose_threshold(list(by_dataset.values())) for by_dataset in histograms.values()),
        strict=True,
    )
    return ValidationResult(thresholds, *np.mean(metrics, axis=1).tolist())


def _choose_threshold(histograms: list[ProbabilityHistogram]) -> tuple[float, float, float, float]:
    """Return (threshold, F1, accuracy, cross-entropy)."""
    f1 = np.mean([histogram.compute_f1_curve() for histogram in histograms], axis=0)
    candidates = np.arange(BIN_COUNT // 32, BIN_COUNT, BIN_COUNT // 128)
    index = int(candidates[np.argmax(f1[candidates] >= f1[candidates].max() - F1_TOLERANCE)])
    accuracy = np.mean(
        [histogram.compute_metrics(index / BIN_COUNT)["accuracy"] for histogram in histograms]
    )
    loss = np.mean([histogram.compute_cross_entropy() for histogram in histograms])
    return index / BIN_COUNT, float(f1[index]), float(accuracy), float(loss)
