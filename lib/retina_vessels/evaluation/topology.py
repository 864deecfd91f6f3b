"""Metrics of the errors that take longest to correct: missed thin vessels and broken vessels."""

from dataclasses import astuple, dataclass

import cv2
import numpy as np
from skimage.morphology import skeletonize

from retina_vessels.types import Mask

# As a fraction of the field's diameter: 3 px at a working scale of 768.
MAX_THIN_WIDTH_FRACTION = 1 / 256


@dataclass(frozen=True)
class TopologyCounts:
    """Counts of centre-line pixels and connected components that can be summed over photographs.

    A `matched` pixel of one mask's centre line lies on the other mask.
    """

    truth_length: int = 0
    truth_matched: int = 0
    predicted_length: int = 0
    predicted_matched: int = 0
    thin_length: int = 0
    thin_matched: int = 0
    component_error: int = 0
    image_count: int = 0

    @classmethod
    def from_masks(cls, mask: Mask, truth: Mask, diameter: float) -> "TopologyCounts":
        """Compare two H×W masks of a field that is `diameter` px wide."""
        truth_centerline, predicted_centerline = skeletonize(truth), skeletonize(mask)
        distance = cv2.distanceTransform(truth.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        is_matched = mask[truth_centerline]
        is_thin = 2 * distance[truth_centerline] - 1 <= MAX_THIN_WIDTH_FRACTION * diameter
        return cls(
            truth_length=is_matched.size,
            truth_matched=int(is_matched.sum()),
            predicted_length=int(predicted_centerline.sum()),
            predicted_matched=int(truth[predicted_centerline].sum()),
            thin_length=int(is_thin.sum()),
            thin_matched=int(is_matched[is_thin].sum()),
            component_error=abs(_count_components(mask) - _count_components(truth)),
            image_count=1,
        )

    def __add__(self, other: "TopologyCounts") -> "TopologyCounts":
        return TopologyCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def compute_metrics(self) -> dict[str, float]:
        """Return clDice, the recall of thin centre lines, and the mean component count error."""
        recall = self.truth_matched / max(self.truth_length, 1)
        precision = self.predicted_matched / max(self.predicted_length, 1)
        return {
            "cl_dice": 2 * recall * precision / (recall + precision or 1),
            "thin_recall": self.thin_matched / max(self.thin_length, 1),
            "piece_error": self.component_error / max(self.image_count, 1),
        }


def _count_components(mask: Mask) -> int:
    return int(cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[0]) - 1
