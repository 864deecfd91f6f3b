"""Loopy sum-product belief propagation on a factor graph of discrete variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from retina_vessels.types import FloatArray

ITERATION_COUNT = 20
# The fraction of the previous message that an update keeps. It stops oscillation in cycles.
DAMPING = 0.3
_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class FactorGroup:
    """F factors over D variables each, which have K states.

    Attributes:
        variables: F×D variable indices.
        costs: F×K^D negative log-potentials, in the order of `list_configurations`.
    """

    variables: NDArray[np.intp]
    costs: FloatArray


def list_configurations(state_count: int, variable_count: int) -> NDArray[np.intp]:
    """Return every joint state of `variable_count` variables, one in each row."""
    return np.indices((state_count,) * variable_count).reshape(variable_count, -1).T


def compute_marginals(unary_costs: FloatArray, groups: Sequence[FactorGroup]) -> FloatArray:
    """Return the V×K marginals, given V×K `unary_costs`. They are exact on a shallow tree."""
    state_count = unary_costs.shape[1]
    # One-hot rows turn both the sum of messages and the marginalisation into matrix products.
    encodings = [
        np.eye(state_count)[list_configurations(state_count, group.variables.shape[1])]
        for group in groups
    ]
    messages = [np.zeros((*group.variables.shape, state_count)) for group in groups]
    beliefs = -unary_costs
    for _ in range(ITERATION_COUNT):
        updated_beliefs = -unary_costs
        for group, encoding, message in zip(groups, encodings, messages, strict=True):
            incoming = beliefs[group.variables] - message
            joint = softmax(np.tensordot(incoming, encoding, ((1, 2), (1, 2))) - group.costs, 1)
            marginals = np.tensordot(joint, encoding, 1)
            outgoing = np.log(np.maximum(marginals, 1e-300)) - incoming
            outgoing -= outgoing.max(2, keepdims=True)
            outgoing = np.maximum(outgoing, np.log(_MIN_PROBABILITY))
            message += (1 - DAMPING) * (outgoing - message)
            np.add.at(updated_beliefs, group.variables, message)
        beliefs = updated_beliefs
    return softmax(beliefs, 1)
