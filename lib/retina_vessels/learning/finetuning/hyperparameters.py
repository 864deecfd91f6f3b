"""Derive the fine-tuning recipe from the number of labels and the extent of their corrections."""

import math
from collections.abc import Iterable

import numpy as np

from retina_vessels.config import ModelConfig, read_yaml
from retina_vessels.data.sample import Sample
from retina_vessels.io import read_mask
from retina_vessels.models.registry import CONFIG_DIRECTORY

# The budget in retraining.yaml is for this many labels. It grows with the square root of the count.
BASE_LABEL_COUNT = 8
MAX_BUDGET_FACTOR = 4
# Changed pixels per vessel pixel: of a label drawn afresh, and after a few dozen clicks.
DENSE_CORRECTED_FRACTION = 0.3
SPARSE_CORRECTED_FRACTION = 0.011
# The recipe for sparse corrections, relative to that for labels drawn afresh. A long run or a high
# learning rate would overfit them.
SPARSE_CORRECTED_WEIGHT = 10
SPARSE_CENTERLINE_FACTOR = 2
SPARSE_DEGRADATION_FACTOR = 2.5
SPARSE_LEARNING_RATE_FACTOR = 0.17
SPARSE_STEPS_FACTOR = 0.2
# For the budget, the fraction of a whole label that a partial one is worth.
PARTIAL_BUDGET_WEIGHT = 0.25
# Partial labels teach by their variety, so the cache of augmented images grows to hold them.
MAX_CACHE_SIZE = 64


def compute_corrected_fraction(samples: Iterable[Sample]) -> float:
    """Return the number of corrected pixels per reviewed vessel pixel, pooled over `samples`."""
    corrected_count = vessel_count = 0
    for sample in samples:
        corrected_count += np.count_nonzero(read_mask(sample.corrected)) if sample.corrected else 0
        is_reviewed = read_mask(sample.reviewed) if sample.reviewed else True
        vessel_count += np.count_nonzero(read_mask(sample.label) & is_reviewed)
    return corrected_count / max(vessel_count, 1)


def build_budgeted_config(
    config: ModelConfig, label_count: float, steps: int | None = None, steps_factor: float = 1
) -> ModelConfig:
    """Return `config` with its recipe of retraining.yaml, and a budget for `label_count` labels.

    `steps` replaces the step count and removes the time limit. Otherwise `steps_factor` scales it.
    """
    recipe = read_yaml(CONFIG_DIRECTORY / "retraining.yaml")[config.name]
    budget_factor = min(max(math.sqrt(label_count / BASE_LABEL_COUNT), 1), MAX_BUDGET_FACTOR)
    budget = {
        "steps": steps or round(budget_factor * recipe["steps"] * steps_factor),
        "minutes": None if steps else budget_factor * recipe["minutes"],
    }
    return config.with_changes({"training": recipe | budget})


def build_finetuning_config(
    config: ModelConfig,
    label_count: int,
    corrected_fraction: float = DENSE_CORRECTED_FRACTION,
    steps: int | None = None,
    partial_count: int = 0,
) -> ModelConfig:
    """Return `config` with the recipe of retraining.yaml, adapted to the labels.

    Args:
        config: the parent model's config. Its name selects the recipe.
        label_count: the number of finished training labels.
        corrected_fraction: the result of `compute_corrected_fraction`, above 0. The lower it is,
            the more uncorrected errors each correction represents, and the higher its weight.
        steps: replaces the recipe's step count and removes its time limit.
        partial_count: the number of partial training labels.
    """
    log_fractions = np.log([SPARSE_CORRECTED_FRACTION, DENSE_CORRECTED_FRACTION])
    sparsity = float(np.interp(math.log(corrected_fraction), log_fractions, [1, 0]))
    budget_count = label_count + PARTIAL_BUDGET_WEIGHT * partial_count
    config = build_budgeted_config(config, budget_count, steps, SPARSE_STEPS_FACTOR**sparsity)
    recipe = config.training
    degradation_prob = recipe.augmentation.degradation_prob
    adapted = {
        "cache_size": min(recipe.cache_size + partial_count, MAX_CACHE_SIZE),
        "learning_rate": recipe.learning_rate * SPARSE_LEARNING_RATE_FACTOR**sparsity,
        "augmentation": {
            "degradation_prob": min(1, degradation_prob * SPARSE_DEGRADATION_FACTOR**sparsity)
        },
        "loss": {
            "corrected_pixel_weight": SPARSE_CORRECTED_WEIGHT**sparsity,
            "centre_line": recipe.loss.centre_line * SPARSE_CENTERLINE_FACTOR**sparsity,
        },
    }
    return config.with_changes({"training": adapted})
