"""Combine a mask's widths with those fitted to the photograph.

One fitted width is unbiased but noisy: an adjacent vessel, a lesion or the nerve fibre layer can
change it by a third. A mask's widths are smooth, but follow its drawing style. A line fitted
between the two, over the whole photograph, removes the style.
"""

from dataclasses import dataclass

import numpy as np

from retina_vessels.measurement.averages import compute_kernel_quantile
from retina_vessels.types import FloatArray

# The relative scatter of fitted widths around the line, on training photographs with good masks.
FIT_DEVIATION = 0.08
# The weight of a section's own fitted width if the scatter is no larger than that.
MIN_FIT_WEIGHT = 0.3
# A residual is clipped to this many deviations, and has half weight in the regression there.
MAX_RESIDUAL_DEVIATIONS = 2
# Wide vessels have more weight in the regression, up to this percentile of the widths.
FULL_WEIGHT_PERCENTILE = 90
# Added to the mask widths' variance and covariance, so that a constant width gives a slope of 1.
_RIDGE_PX2 = 0.25
_MIN_WIDTH_PX = 0.5
_MIN_DEVIATION_PX = 0.01
_MEDIAN_TO_DEVIATION = 1.4826
_ITERATION_COUNT = 4


@dataclass(frozen=True)
class WidthCalibration:
    """The line from a mask's widths to the photograph's.

    Attributes:
        slope: the line's slope.
        intercept: its value at a mask width of 0, in pixels.
        deviation: the robust standard deviation of the fitted widths from it, over their mean.
    """

    slope: float
    intercept: float
    deviation: float

    @classmethod
    def from_widths(
        cls, mask_widths: FloatArray, fitted_widths: FloatArray, lengths: FloatArray
    ) -> "WidthCalibration | None":
        """Fit the line to sections by iteratively reweighted least squares.

        Sections whose fitted width is NaN are left out. Returns None if none remains.
        """
        is_fitted = ~np.isnan(fitted_widths)
        if not is_fitted.any():
            return None
        drawn, fitted = mask_widths[is_fitted], fitted_widths[is_fitted]
        prior_weights = (
            lengths[is_fitted]
            * np.minimum(drawn, np.percentile(drawn, FULL_WEIGHT_PERCENTILE)) ** 2
        )
        weights = prior_weights
        for _ in range(_ITERATION_COUNT):
            mean_drawn, mean_fitted = np.average([drawn, fitted], 1, weights)
            centred = np.array([drawn - mean_drawn, fitted - mean_fitted])
            variance, covariance = np.average(centred[0] * centred, 1, weights) + _RIDGE_PX2
            slope = covariance / variance
            residuals = np.abs(centred[1] - slope * centred[0])
            median_residual = compute_kernel_quantile(residuals, prior_weights)
            deviation = max(_MEDIAN_TO_DEVIATION * median_residual, _MIN_DEVIATION_PX)
            weights = prior_weights / (1 + (residuals / (MAX_RESIDUAL_DEVIATIONS * deviation)) ** 2)
        return cls(
            float(slope), float(mean_fitted - slope * mean_drawn), float(deviation / mean_fitted)
        )

    def blend_widths(self, mask_widths: FloatArray, fitted_widths: FloatArray) -> FloatArray:
        """Calibrate `mask_widths`, and move each towards its fitted width unless that is NaN.

        The less the mask follows the photograph, as with a brush of one size, the further it moves.
        """
        calibrated = np.maximum(self.slope * mask_widths + self.intercept, _MIN_WIDTH_PX)
        deviation = max(self.deviation, FIT_DEVIATION)
        fit_weight = max(1 - (FIT_DEVIATION / deviation) ** 2, MIN_FIT_WEIGHT)
        limit = MAX_RESIDUAL_DEVIATIONS * deviation
        residuals = np.nan_to_num(np.log(fitted_widths / calibrated)).clip(-limit, limit)
        return calibrated * np.exp(fit_weight * residuals)
