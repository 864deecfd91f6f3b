"""Regressions from a prediction's statistics to its errors. benchmarks/quality_fit.py fits them."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

ERROR_MODELS_PATH = Path(__file__).with_name("error_models.json")


class LogisticModel(BaseModel, frozen=True):
    """The logistic function of a weighted sum of features.

    Attributes:
        intercept: the constant term.
        weights: the weight of each feature, by name.
    """

    intercept: float
    weights: dict[str, float]

    def predict(self, features: Mapping[str, float]) -> float:
        """Return a value from 0 to 1. `features` has at least the keys of `weights`."""
        logit = self.intercept + sum(features[name] * w for name, w in self.weights.items())
        return (1 + math.tanh(logit / 2)) / 2


class ErrorModels(BaseModel, frozen=True):
    """The contents of `ERROR_MODELS_PATH`.

    Attributes:
        f1: predicts the F1 against an expert's annotation.
        width_risk: scores the risk that degradation has changed the median width by
            over 15%.
        max_width_risk: a higher score is flagged.
    """

    f1: LogisticModel
    width_risk: LogisticModel
    max_width_risk: float


@functools.cache
def load_error_models() -> ErrorModels:
    """Read the fitted models, once in each process."""
    return ErrorModels.model_validate_json(ERROR_MODELS_PATH.read_bytes())
