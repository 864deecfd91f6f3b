"""Intraclass correlations and limits of agreement."""

import numpy as np
import pytest

from retina_vessels.measurement.agreement import Agreement, compute_agreement


def draw_pairs(rng, count, bias):
    """Subjects have a variance of 4, and each measurement an error of variance 1."""
    return rng.normal(10, 2, (count, 1)) + rng.normal(0, 1, (count, 2)) + (bias, 0)


def test_compute_agreement_recovers_variance_components():
    agreement = compute_agreement(draw_pairs(np.random.default_rng(0), 20_000, bias=2))
    assert agreement.icc_consistency == pytest.approx(4 / 5, abs=0.01)
    assert agreement.icc == pytest.approx(4 / 7, abs=0.01)
    assert (agreement.lower_limit, agreement.bias, agreement.upper_limit) == pytest.approx(
        (2 - 1.96 * 2**0.5, 2, 2 + 1.96 * 2**0.5), abs=0.05
    )


def test_compute_agreement_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    results = [compute_agreement(draw_pairs(rng, 30, bias=0)) for _ in range(400)]
    coverage = np.mean([result.icc_low < 0.8 < result.icc_high for result in results])
    assert coverage == pytest.approx(0.95, abs=0.03)


def test_compute_agreement_leaves_undefined_values_empty():
    assert compute_agreement([(1, 2), (3, None), (4, 4)]) == Agreement(2)
    assert compute_agreement([(1, 1)] * 3) == Agreement(3, bias=0, lower_limit=0, upper_limit=0)
