"""The agreement of paired measurements: intraclass correlations and Bland-Altman limits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

MIN_PAIR_COUNT = 3
# The limits of agreement are this many standard deviations from the bias.
LIMIT_DEVIATIONS = 1.96


@dataclass(frozen=True)
class Agreement:
    """The agreement of N measurements with their references.

    A value is None if there are fewer than `MIN_PAIR_COUNT` pairs, or it is undefined.

    Attributes:
        pair_count: N.
        icc: ICC(A,1) of McGraw and Wong: absolute agreement of single measurements.
        icc_low: the lower bound of its 95% confidence interval.
        icc_high: the upper bound.
        icc_consistency: ICC(C,1), which ignores a constant bias.
        bias: the mean of measurement minus reference.
        lower_limit: the lower 95% limit of agreement of that difference.
        upper_limit: the upper limit.
    """

    pair_count: int
    icc: float | None = None
    icc_low: float | None = None
    icc_high: float | None = None
    icc_consistency: float | None = None
    bias: float | None = None
    lower_limit: float | None = None
    upper_limit: float | None = None


def compute_agreement(pairs: ArrayLike) -> Agreement:
    """Compare N×2 (measurement, reference) `pairs`. A pair with None or NaN is left out."""
    values = np.array(pairs, float).reshape(-1, 2)
    values = values[~np.isnan(values).any(1)]
    count = len(values)
    if count < MIN_PAIR_COUNT:
        return Agreement(count)
    differences = values[:, 0] - values[:, 1]
    bias, deviation = differences.mean(), differences.std(ddof=1)
    # The mean squares of a two-way analysis of variance with two raters.
    rows, columns, error = 2 * values.mean(1).var(ddof=1), count * bias**2 / 2, deviation**2 / 2
    with np.errstate(all="ignore"):
        icc = (rows - error) / (rows + error + 2 * (columns - error) / count)
        # Satterthwaite's degrees of freedom.
        column_term = 2 * icc * columns
        error_term = (count * (1 + icc) - 2 * icc) * error
        freedom = (column_term + error_term) ** 2 / (column_term**2 + error_term**2 / (count - 1))
        scaled_rows = rows / stats.f.ppf([0.975, 0.025], count - 1, freedom)
        low, high = (scaled_rows - error) / (scaled_rows + error + 2 * (columns - error) / count)
        consistency = (rows - error) / (rows + error)
    margin = LIMIT_DEVIATIONS * deviation
    results = icc, low, high, consistency, bias, bias - margin, bias + margin
    return Agreement(count, *(float(value) if np.isfinite(value) else None for value in results))
