"""Whether two masks show the same vessels, however wide or complete each is drawn."""

from dataclasses import dataclass

import cv2
import numpy as np

from retina_vessels.inference import Segmentation
from retina_vessels.transforms import CropResizeParams
from retina_vessels.types import Mask

# At the working scale: the maximum distance of a centre line from the other mask.
TOLERANCE_PX = 1
# Keeps the chance correction stable where the other mask covers nearly the whole field.
MIN_CHANCE_MARGIN = 0.25
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class CenterlineAgreement:
    """Chance-corrected fractions of centre line on the other mask: 0 is chance, and 1 is all.

    Attributes:
        precision: the fraction of the mask's centre line that lies on the reference.
        recall: the fraction of the reference's centre line that lies on the mask.
    """

    precision: float
    recall: float

    @classmethod
    def from_working_mask(
        cls, mask: Mask, reference: Segmentation, area: Mask | None = None
    ) -> "CenterlineAgreement":
        """Compare an h×w mask, as `to_working_mask` returns it, with `reference`.

        Only the h×w `area` counts; by default, the field of view.
        """
        fov_mask = reference.working_fov_mask if area is None else area
        probability = reference.working_probability
        # A grader adds faint vessels, to which the model gives a probability below its threshold.
        candidates = probability >= reference.threshold / 2
        return cls(
            precision=_compute_overlap(mask, candidates, fov_mask),
            recall=_compute_overlap(probability >= reference.threshold, mask, fov_mask),
        )


def subsample_mask(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """Resize a mask to `shape` by nearest neighbours, in a time that depends on `shape` only."""
    pixels = np.asarray(mask, bool).view(np.uint8)
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def to_working_mask(mask: Mask, params: CropResizeParams) -> Mask:
    """Crop and resize a mask of the whole photograph, at any resolution, to h×w.

    A working pixel is set if any of its four samples is, which preserves thin lines.
    """
    zoom_y, zoom_x = np.divide(mask.shape, params.native_shape)
    crop = mask[
        int(params.rows.start * zoom_y) : int(np.ceil(params.rows.stop * zoom_y)),
        int(params.columns.start * zoom_x) : int(np.ceil(params.columns.stop * zoom_x)),
    ]
    height, width = params.working_shape
    samples = subsample_mask(crop, (2 * height, 2 * width)).view(np.uint8) * np.uint8(255)
    return cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA) > 0


def dilate_mask(mask: Mask, radius: float) -> Mask:
    """Dilate a mask with a square that extends `radius` pixels from its centre."""
    size = 2 * round(radius) + 1
    return cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool)


def find_medial_axis(mask: Mask) -> Mask:
    """Return the local maxima of the distance transform. Unlike thinning, this takes one pass."""
    distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L1, 3, dstType=cv2.CV_8U)
    return mask & (distance == cv2.dilate(distance, _CROSS_KERNEL))


def _compute_overlap(mask: Mask, other: Mask, fov_mask: Mask) -> float:
    centerline = find_medial_axis(mask & fov_mask)
    neighbourhood = dilate_mask(other, TOLERANCE_PX) & fov_mask
    if not (length := np.count_nonzero(centerline)):
        return 0
    chance = np.count_nonzero(neighbourhood) / np.count_nonzero(fov_mask)
    observed = np.count_nonzero(neighbourhood & centerline) / length
    return (observed - chance) / max(1 - chance, MIN_CHANCE_MARGIN)
