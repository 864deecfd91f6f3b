"""Statistics of a photograph and of its prediction, at a fixed field diameter."""

from typing import NamedTuple

import cv2
import numpy as np

from retina_vessels.types import FloatArray, Mask

QUALITY_DIAMETER_PX = 768
# Statistics are computed on a grid with this stride, which has about 30,000 points in the field.
STRIDE_PX = 4
# In a sound prediction, almost all of the field is within this distance of a vessel.
MAX_VESSEL_DISTANCE_PX = QUALITY_DIAMETER_PX / 16
# Excluded from the detail bands, because the field's edge is sharp in any photograph.
_EDGE_MARGIN_PX = 20
_MIN_DETAIL = 1e-4


class DetailLevels(NamedTuple):
    """Percentiles of the magnitude of two frequency bands of log intensity.

    The 99th percentiles are those of vessels, and the medians those of noise and texture.
    """

    fine_median: float
    fine_peak: float
    coarse_median: float
    coarse_peak: float


class PredictionStatistics(NamedTuple):
    """Statistics of a probability map that depend little on the drawing style.

    Attributes:
        vessel_coverage: the fraction of the field within `MAX_VESSEL_DISTANCE_PX` of a vessel.
        outline_density: the mask's horizontal and vertical edges, per pixel of the field.
        faint_density: the sum of the probabilities away from the mask, per pixel of the field.
    """

    vessel_coverage: float
    outline_density: float
    faint_density: float


def sample_grid(array: FloatArray, stride: int = STRIDE_PX) -> FloatArray:
    """Return every `stride`-th row and column of `array`."""
    return array[::stride, ::stride]


def compute_detail_levels(green: FloatArray, fov_samples: Mask) -> DetailLevels:
    """Measure the detail of h×w float32 `green`, at the grid points in `fov_samples`."""
    kernel = np.ones((2 * _EDGE_MARGIN_PX // STRIDE_PX + 1,) * 2, np.uint8)
    interior = cv2.erode(fov_samples.astype(np.uint8), kernel, borderValue=(0,)).view(bool)
    if not interior.any():
        interior = fov_samples
    log_green = np.log(green + 8)
    smoothed = cv2.GaussianBlur(log_green, (0, 0), 1.2)
    fine_band = sample_grid(log_green) - sample_grid(smoothed)
    # The coarse band, a difference of Gaussians of sigma 3 and 5 px, is computed at half size.
    half_size = np.ascontiguousarray(sample_grid(smoothed, 2))
    narrow, wide = (
        sample_grid(cv2.GaussianBlur(half_size, (0, 0), np.sqrt(sigma**2 - 1.2**2) / 2), 2)
        for sigma in (3, 5)
    )
    levels = [np.percentile(abs(band[interior]), [50, 99]) for band in (fine_band, narrow - wide)]
    return DetailLevels(*np.maximum(np.concatenate(levels), _MIN_DETAIL).tolist())


def compute_prediction_statistics(
    probability: FloatArray, threshold: float, fov_samples: Mask
) -> PredictionStatistics:
    """Summarize an h×w `probability` map. `fov_samples` is its field of view on the grid."""
    mask = probability >= threshold
    sample_count = max(np.count_nonzero(fov_samples), 1)
    edge_count = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(
        mask[:, 1:] != mask[:, :-1]
    )
    is_far = sample_grid(cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8))) == 0
    distances = cv2.distanceTransform(is_far.view(np.uint8), cv2.DIST_L2, 3)
    covered_count = np.count_nonzero(fov_samples & (distances < MAX_VESSEL_DISTANCE_PX / STRIDE_PX))
    return PredictionStatistics(
        covered_count / sample_count,
        edge_count / sample_count / STRIDE_PX**2,
        float(sample_grid(probability)[is_far].sum()) / sample_count,
    )
