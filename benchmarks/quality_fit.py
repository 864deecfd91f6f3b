"""Fit quality/error_models.json on validation photographs and degraded copies of them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from degraded_copies import ORIGINAL, Case, load_cases
from result_cache import CACHE_HELP, ResultCache
from scipy.special import expit

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.splits import split_validation
from retina_vessels.quality.error_models import ERROR_MODELS_PATH, ErrorModels, LogisticModel
from retina_vessels.quality.image_quality import analyze_prediction
from retina_vessels.types import FloatArray
from retina_vessels.utils.process_setup import retain_freed_memory

COPY_COUNT = 4
# The weights of the L2 penalty on standardized features.
F1_PENALTY = 0.05
WIDTH_RISK_PENALTY = 0.5
# `max_width_risk` flags this fraction of the clean photographs.
FALSE_ALARM_FRACTION = 0.04
# The weight of a degraded copy whose width is still right: a flag on it does little harm.
HARMLESS_COPY_WEIGHT = 0.1

Features = dict[str, float]


def fit_logistic(
    features: Sequence[Features],
    targets: Sequence[float],
    penalty: float,
    case_weights: FloatArray | float = 1,
) -> LogisticModel:
    """Minimize the penalized cross-entropy to `targets` from 0 to 1, by Newton's method."""
    values = np.array([list(row.values()) for row in features])
    means, deviations = values.mean(0), values.std(0)
    inputs = np.column_stack([np.ones(len(values)), (values - means) / deviations])
    penalties = np.diag([0] + [penalty] * len(means))
    weights = np.zeros(inputs.shape[1])
    for _ in range(30):
        predicted = expit(inputs @ weights)
        hessian = (inputs.T * case_weights * predicted * (1 - predicted)) @ inputs + penalties
        gradient = inputs.T @ (case_weights * (targets - predicted)) - penalties @ weights
        weights += np.linalg.solve(hessian, gradient)
    slopes = weights[1:] / deviations
    return LogisticModel(
        intercept=round(weights[0] - slopes @ means, 4),
        weights=dict(zip(features[0], slopes.round(4).tolist(), strict=True)),
    )


@dataclass(frozen=True)
class Observation:
    """What the regressions need of a `Case`, without its arrays.

    Attributes:
        features: the regressions' inputs.
        f1: NaN without an annotation.
        has_wrong_width: the target of `width_risk`.
        is_clean: whether it is an original of good quality.
        width_weight: its weight in that fit; 0 for a poor original, whose true width is unknown.
    """

    features: Features
    f1: float
    has_wrong_width: bool
    is_clean: bool
    width_weight: float

    @classmethod
    def from_case(cls, case: Case) -> "Observation":
        """Compute the features of `case`."""
        weight = 0 if case.degradation == ORIGINAL else HARMLESS_COPY_WEIGHT
        if case.is_clean or case.has_wrong_width:
            weight = 1
        features = analyze_prediction(case.result)[1]
        return cls(features, case.f1, case.has_wrong_width, case.is_clean, weight)


def fit_error_models(observations: Sequence[Observation]) -> ErrorModels:
    """Fit both regressions, and the threshold of `width_risk`."""
    annotated = [each for each in observations if not np.isnan(each.f1)]
    width_risk = fit_logistic(
        [each.features for each in observations],
        [each.has_wrong_width for each in observations],
        WIDTH_RISK_PENALTY,
        np.array([each.width_weight for each in observations]),
    )
    clean_risks = [width_risk.predict(each.features) for each in observations if each.is_clean]
    return ErrorModels(
        f1=fit_logistic([a.features for a in annotated], [a.f1 for a in annotated], F1_PENALTY),
        width_risk=width_risk,
        max_width_risk=round(float(np.quantile(clean_risks, 1 - FALSE_ALARM_FRACTION)), 4),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="the model's training data sets")
    parser.add_argument("--unannotated", type=Path, nargs="*", default=[], help="more photographs")
    parser.add_argument(
        "--clean", type=Path, nargs="*", default=[], help="more photographs, used without copies"
    )
    parser.add_argument("--out", type=Path, default=ERROR_MODELS_PATH)
    parser.add_argument("--cache", type=Path, help=CACHE_HELP)
    arguments = parser.parse_args()
    retain_freed_memory()
    segmenter, cache = Segmenter.load(threads=1), ResultCache(arguments.cache)
    fraction = segmenter.predictors[0].model.metadata.config.training.validation_fraction
    samples = cache.load_or_compute(
        (arguments.data, "train"), lambda: find_samples(arguments.data, "train")
    )
    sources = [*split_validation(samples, fraction)[1], *arguments.unannotated]
    copy_counts = dict.fromkeys(arguments.clean, 0) | dict.fromkeys(sources, COPY_COUNT)
    observations = [
        Observation.from_case(case)
        for source, copy_count in copy_counts.items()
        for case in load_cases(segmenter, source, copy_count, cache)
    ]
    arguments.out.write_text(fit_error_models(observations).model_dump_json(indent=2) + "\n")
    print(f"fitted {arguments.out} on {len(observations)} photographs and copies")


if __name__ == "__main__":
    main()
