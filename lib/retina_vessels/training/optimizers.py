"""The optimisers that a recipe names, and their schedule."""

import math

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from retina_vessels.config import TrainingConfig
from retina_vessels.training.muon import Muon

WARM_UP_FRACTION = 0.02
# A kernel with fewer channels than this, in or out, is an input or output layer.
MIN_HIDDEN_CHANNELS = 8


def build_optimizers(recipe: TrainingConfig, network: nn.Module) -> list[Optimizer]:
    """Build optimisers that cover each parameter once."""
    optimizer_class = {"muon": AdamW, "adamw": AdamW, "adam": Adam, "sgd": SGD}[recipe.optimizer]
    kernels: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for parameter in (p for p in network.parameters() if p.requires_grad):
        is_hidden = parameter.ndim == 4 and min(parameter.shape[:2]) >= MIN_HIDDEN_CHANNELS
        use_muon = is_hidden and recipe.optimizer == "muon"
        (kernels if use_muon else other_parameters).append(parameter)
    lr, weight_decay = recipe.learning_rate, recipe.weight_decay
    elementwise = optimizer_class(other_parameters, lr=lr, weight_decay=weight_decay, fused=True)
    return [elementwise, Muon(kernels, lr, weight_decay)] if kernels else [elementwise]


def compute_learning_rate(recipe: TrainingConfig, completed_fraction: float) -> float:
    """Return the learning rate after `completed_fraction` of the budget."""
    if recipe.schedule == "cosine":
        warm_up = min(1, 0.05 + completed_fraction / WARM_UP_FRACTION)
        return recipe.learning_rate * warm_up * (1 + math.cos(math.pi * completed_fraction)) / 2
    is_dropped = recipe.schedule == "drop" and completed_fraction >= 0.8
    return recipe.learning_rate * (0.1 if is_dropped else 1)
