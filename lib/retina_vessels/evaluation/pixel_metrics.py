"""Pixel metrics, from histograms that can be summed over photographs."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from retina_vessels.types import FloatArray, Mask

# A power of two, so that each bin edge is an exact float32 and a threshold can equal one.
BIN_COUNT = 1024


@dataclass(frozen=True)
class ProbabilityHistogram:
    """The 2×BIN_COUNT counts of negative and of positive pixels in each bin of probability."""

    counts: FloatArray

    @classmethod
    def from_prediction(
        cls, probability: FloatArray, truth: Mask, region: Mask
    ) -> "ProbabilityHistogram":
        """Count the pixels of `region`. All arguments are H×W; `probability` is float32."""
        capped = np.minimum(probability, np.float32(1 - 0.5 / BIN_COUNT))
        histograms = [
            cv2.calcHist([capped], [0], pixels.view(np.uint8), [BIN_COUNT], [0, 1]).ravel()
            for pixels in (region & ~truth, region & truth)
        ]
        return cls(np.array(histograms, np.float64))

    @classmethod
    def from_sum(cls, histograms: Iterable["ProbabilityHistogram"]) -> "ProbabilityHistogram":
        """Pool any number of histograms."""
        return sum(histograms, cls(np.zeros((2, BIN_COUNT))))

    def __add__(self, other: "ProbabilityHistogram") -> "ProbabilityHistogram":
        return ProbabilityHistogram(self.counts + other.counts)

    @property
    def positive_counts(self) -> FloatArray:
        """The false and the true positives at each threshold k/BIN_COUNT, from 0 to 1."""
        return np.pad(np.cumsum(self.counts[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))

    def compute_f1_curve(self) -> FloatArray:
        """Return F1 at each threshold k/BIN_COUNT, from 0 to 1."""
        fp, tp = self.positive_counts
        return _divide_counts(2 * tp, tp + fp + tp[0])

    def compute_roc_curve(self) -> tuple[FloatArray, FloatArray]:
        """Return (false positive rate, sensitivity), from the highest threshold to the lowest."""
        fp, tp = self.positive_counts[:, ::-1]
        return _divide_counts(fp, fp[-1]), _divide_counts(tp, tp[-1])

    def compute_pr_curve(self) -> tuple[FloatArray, FloatArray]:
        """Return (recall, precision), from the highest threshold to the lowest."""
        fp, tp = self.positive_counts[:, ::-1]
        return _divide_counts(tp, tp[-1]), np.where(tp + fp > 0, _divide_counts(tp, tp + fp), 1)

    def compute_metrics(self, threshold: float) -> dict[str, float]:
        """Return the metrics at `threshold`, and the areas under both curves, by name."""
        index = int(np.ceil(threshold * BIN_COUNT))
        (negatives, positives), (fp, tp) = self.positive_counts[:, [0, index]].T
        tn, fn = negatives - fp, positives - tp
        recall, precision = self.compute_pr_curve()
        false_rate, true_rate = self.compute_roc_curve()
        values = {
            "f1": _divide_counts(2 * tp, 2 * tp + fp + fn),
            "accuracy": _divide_counts(tp + tn, positives + negatives),
            "sensitivity": _divide_counts(tp, positives),
            "specificity": _divide_counts(tn, negatives),
            "precision": _divide_counts(tp, tp + fp),
            "mean_iou": (_divide_counts(tp, tp + fp + fn) + _divide_counts(tn, tn + fp + fn)) / 2,
            "roc_auc": np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2,
            "pr_auc": np.diff(recall) @ precision[1:],
        }
        return {name: float(value) for name, value in values.items()}

    def compute_cross_entropy(self) -> float:
        """Return the mean binary cross-entropy, with each pixel at the centre of its bin."""
        centres = (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
        return float(-(self.counts * np.log([1 - centres, centres])).sum() / self.counts.sum())


def _divide_counts(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Return 0 where `denominator` is 0, as scikit-learn does."""
    return numerator / np.maximum(denominator, 1)
