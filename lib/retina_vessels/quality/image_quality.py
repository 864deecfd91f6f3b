"""Image quality metrics, and the flags that they raise in a photograph's status."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from retina_vessels.inference import Segmentation
from retina_vessels.quality.error_models import load_error_models
from retina_vessels.quality.image_statistics import (
    QUALITY_DIAMETER_PX,
    STRIDE_PX,
    DetailLevels,
    compute_detail_levels,
    compute_prediction_statistics,
    sample_grid,
)
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.transforms.resampling import CropResizeParams, resize_image
from retina_vessels.types import Mask, RgbImage

# The thresholds hold at `QUALITY_DIAMETER_PX`. They were set on degraded training photographs.
MIN_FIELD_COVERAGE = 0.68
MIN_EXPOSURE = 0.025
MAX_EXPOSURE = 0.85
MIN_FOCUS = 0.27
# No lens passes this much fine detail, so a higher value is noise.
MAX_FOCUS = 1.1
MAX_UNCERTAINTY = 0.2
# Of the field of view. Annotations cover 0.05 to 0.16.
MIN_PREDICTED_DENSITY = 0.015
MIN_VESSEL_COVERAGE = 0.7
MIN_ESTIMATED_F1 = 0.65


@dataclass(frozen=True)
class ImageQuality:
    """The quality columns of measurements.csv, as defined in docs/measurements.md.

    Attributes:
        field_coverage: the usable fraction of the camera's circle.
        exposure: the median of the green channel, from 0 to 1.
        focus: the ratio of fine to coarse detail.
        uncertainty: 1 - the F1 that the model expects. This and the following are None if the
            mask is not a prediction.
        vessel_coverage: the fraction of the field that is near a predicted vessel.
        estimated_f1: the F1 against an expert's annotation, from a regression.
        width_risk: a score from 0 to 1 that poor quality has moved the median width by over 15%.
    """

    field_coverage: float
    exposure: float
    focus: float
    uncertainty: float | None = None
    vessel_coverage: float | None = None
    estimated_f1: float | None = None
    width_risk: float | None = None

    @classmethod
    def from_image(cls, image: RgbImage, fov: FieldOfView) -> "ImageQuality":
        """Compute the metrics of an h×w×3 `image` whose `fov` is `QUALITY_DIAMETER_PX` wide."""
        return _analyze_image(image, fov)[0]

    @classmethod
    def from_segmentation(
        cls, result: Segmentation, *, is_prediction: bool = True
    ) -> "ImageQuality":
        """Compute the metrics from the working image of `result`, at any working scale.

        If `is_prediction` is False, another mask is measured, and only the image is assessed.
        """
        quality, features = analyze_prediction(result)
        if not is_prediction:
            return cls(quality.field_coverage, quality.exposure, quality.focus)
        models = load_error_models()
        return replace(
            quality,
            estimated_f1=models.f1.predict(features),
            width_risk=models.width_risk.predict(features),
        )

    def list_flags(self, result: Segmentation | None = None) -> list[str]:
        """Return the localizer's findings in `result`, then each threshold that is violated."""
        violations = {
            "too dark": self.exposure < MIN_EXPOSURE,
            "overexposed": self.exposure > MAX_EXPOSURE,
            "part of the field is missing": self.field_coverage < MIN_FIELD_COVERAGE,
            "out of focus": self.focus < MIN_FOCUS,
            "too noisy": self.focus > MAX_FOCUS,
        }
        if self.vessel_coverage is not None and self.estimated_f1 is not None:
            violations |= {
                "the model is unsure": (self.uncertainty or 0) > MAX_UNCERTAINTY
                or self.estimated_f1 < MIN_ESTIMATED_F1,
                "part of the field shows no vessels": self.vessel_coverage < MIN_VESSEL_COVERAGE,
                "widths are unreliable": (self.width_risk or 0)
                > load_error_models().max_width_risk,
            }
        flags = [flag for flag, is_violated in violations.items() if is_violated]
        if result is None:
            return flags
        vessel_count = np.count_nonzero(result.working_probability >= result.threshold)
        min_count = MIN_PREDICTED_DENSITY * np.count_nonzero(result.working_fov_mask)
        if self.uncertainty is not None and vessel_count < min_count:
            flags.append("hardly any vessels are visible")
        localization = result.localization
        if reason := localization.rejection_reason:
            # The thresholds apply to fundus photographs only.
            return list(dict.fromkeys([reason, *localization.flags]))
        return [*localization.flags, *flags]


def list_quality_flags(result: Segmentation) -> list[str]:
    """List the reasons to distrust a prediction.

    Args:
        result: the segmentation of one photograph.

    Returns:
        The flags that `measure` joins into its status; empty if the status is `ok`.
    """
    return ImageQuality.from_segmentation(result).list_flags(result)


def analyze_prediction(result: Segmentation) -> tuple[ImageQuality, dict[str, float]]:
    """Return the metrics of `result` that need no error model, and the error models' features."""
    crop = result.crop_params
    params = CropResizeParams.from_fov(crop.fov, crop.native_shape, QUALITY_DIAMETER_PX)
    image, probability = (
        array
        if array.shape[:2] == params.working_shape
        else resize_image(array, params.working_shape)
        for array in (result.working_image, result.working_probability)
    )
    quality, detail, fov_samples = _analyze_image(image, params.working_fov)
    statistics = compute_prediction_statistics(probability, result.threshold, fov_samples)
    # The offsets bound the logarithms of values that reach 0.
    magnitudes = detail._asdict() | {
        "exposure": quality.exposure + 0.01,
        "missing_field": 1.2 - quality.field_coverage,
        "uncertainty": result.uncertainty + 0.01,
        "field_without_vessels": 1.05 - statistics.vessel_coverage,
        "outline_density": statistics.outline_density + 0.002,
        "faint_density": statistics.faint_density + 0.0002,
    }
    return (
        replace(
            quality, uncertainty=result.uncertainty, vessel_coverage=statistics.vessel_coverage
        ),
        {f"log_{name}": math.log(value) for name, value in magnitudes.items()},
    )


def _analyze_image(image: RgbImage, fov: FieldOfView) -> tuple[ImageQuality, DetailLevels, Mask]:
    """Return the image's metrics, its detail levels, and the field of view on the sampling grid."""
    fov_samples = sample_grid(fov.to_mask(image.shape))
    if not fov_samples.any():
        fov_samples = np.ones_like(fov_samples)
    green = cv2.GaussianBlur(cv2.extractChannel(image, 1).astype(np.float32), (0, 0), 1)
    intensities = sample_grid(green)[fov_samples]
    median, highlight = np.percentile(intensities, [50, 90])
    usable_count = np.count_nonzero((intensities > highlight / 5) & (intensities < 250))
    circle_count = np.pi * (fov.diameter / 2 / STRIDE_PX) ** 2
    detail = compute_detail_levels(green, fov_samples)
    quality = ImageQuality(
        field_coverage=min(1, usable_count / (circle_count if fov.is_round else len(intensities))),
        exposure=float(median) / 255,
        focus=detail.fine_peak / detail.coarse_peak,
    )
    return quality, detail, fov_samples
