"""Robust averages, whose results change little when a few values are added or removed."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from retina_vessels.types import FloatArray

# The sigma of the Gaussian kernel over the ranks, from 0 to 1, at the median.
MEDIAN_BANDWIDTH = 0.18


def compute_interquartile_means(
    values: FloatArray, group_indices: NDArray[np.intp], group_count: int
) -> FloatArray:
    """Return the mean of the middle half of each group's `values`; NaN for an empty group.

    It is as robust as a median, and is not quantised to the pixel grid.
    """
    sizes = np.bincount(group_indices, minlength=group_count)
    sums = np.concatenate([[0], np.cumsum(values[np.lexsort((values, group_indices))])])
    stops = np.cumsum(sizes)
    low, high = stops - sizes + sizes // 4, stops - sizes // 4
    return (sums[high] - sums[low]) / np.where(sizes > 0, high - low, np.nan)


def compute_kernel_quantile(values: FloatArray, weights: FloatArray, level: float = 0.5) -> float:
    """Return the weighted quantile of non-empty `values` at `level`, smoothed over nearby ranks.

    The kernel narrows in proportion to the distance of `level` from 0 or 1.
    """
    return float(compute_kernel_quantiles(values, weights[None], level)[0])


def compute_kernel_quantiles(
    values: FloatArray, weights: FloatArray, level: float = 0.5
) -> FloatArray:
    """Return `compute_kernel_quantile` of M `values` for each row of N×M `weights`."""
    order = np.argsort(values)
    totals = np.cumsum(np.hstack([np.zeros((len(weights), 1)), weights[:, order]]), 1)
    bandwidth = 2 * min(level, 1 - level) * MEDIAN_BANDWIDTH
    kernels = np.diff(ndtr((totals / totals[:, -1:] - level) / bandwidth))
    return kernels @ values[order] / kernels.sum(1)


def compute_median(values: FloatArray | list[float | None] | list[float]) -> float | None:
    """Return the median of `values` without None and NaN; None if no value remains."""
    array = np.array(values, float)
    array = array[~np.isnan(array)]
    return float(np.median(array)) if array.size else None
