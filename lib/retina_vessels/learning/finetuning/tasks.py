"""The parts of fine-tuning that depend on the model's task, and those of the vessel models."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from retina_vessels.config import ModelConfig
from retina_vessels.data.sample import Sample
from retina_vessels.inference import Segmenter
from retina_vessels.learning.finetuning.hyperparameters import (
    build_finetuning_config,
    compute_corrected_fraction,
)
from retina_vessels.learning.finetuning.promotion import PromotionDecision, evaluate_candidate
from retina_vessels.learning.finetuning.sample_preparation import (
    PreparedSample,
    write_vessel_sample,
)
from retina_vessels.studies import LabelVersion, Record, Study


class FineTuningTask(Protocol):
    """Prepares, configures and evaluates the fine-tuning of one parent model."""

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The parent's thresholds."""

    def write_sample(
        self, study: Study, record: Record, version: LabelVersion, path_prefix: Path
    ) -> PreparedSample:
        """Copy the label `version` to `<path_prefix>.*`, or raise `DataError` if it is suspect."""

    def build_config(
        self, parent: ModelConfig, training: Sequence[Sample], steps: int | None
    ) -> ModelConfig:
        """Return the parent's config with the recipe for the `training` samples."""

    def evaluate_weights(self, weights: Path, validation: Iterable[Sample]) -> PromotionDecision:
        """Compare the candidate in the file `weights` with the parent."""


class VesselFineTuning:
    """The `FineTuningTask` of a vessel model."""

    def __init__(self, parent_weights: Path, device: str) -> None:
        self._device = device
        self._pretrained = Segmenter.load(device=device)
        self._parent = Segmenter.load(parent_weights, device=device)
        self.thresholds = self._parent.thresholds

    def write_sample(
        self, study: Study, record: Record, version: LabelVersion, path_prefix: Path
    ) -> PreparedSample:
        """Copy a finished or a partial vessel label."""
        return write_vessel_sample(
            study,
            record,
            version,
            path_prefix,
            pretrained=self._pretrained,
            parent=self._parent,
        )

    def build_config(
        self, parent: ModelConfig, training: Sequence[Sample], steps: int | None
    ) -> ModelConfig:
        """Adapt the recipe to the number of labels and the extent of their corrections."""
        corrected_fraction = compute_corrected_fraction(training)
        partial_count = sum(bool(sample.reviewed) for sample in training)
        return build_finetuning_config(
            parent, len(training) - partial_count, corrected_fraction, steps, partial_count
        )

    def evaluate_weights(self, weights: Path, validation: Iterable[Sample]) -> PromotionDecision:
        """Compare the vessel masks."""
        candidate = Segmenter.load(weights, device=self._device)
        return evaluate_candidate(candidate, self._parent, self._pretrained, validation)
