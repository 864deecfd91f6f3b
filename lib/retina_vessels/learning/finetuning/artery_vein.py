"""Fine-tune the artery/vein model on a study's anatomy labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from retina_vessels.anatomy import AnatomySegmenter
from retina_vessels.config import ModelConfig
from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError
from retina_vessels.inference import Segmenter
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import encode_png, read_mask, read_photograph
from retina_vessels.io.label_codec import read_label_file
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.learning.finetuning.hyperparameters import build_budgeted_config
from retina_vessels.learning.finetuning.promotion import (
    PromotionDecision,
    compute_f1,
    count_overlap,
    decide_promotion,
)
from retina_vessels.learning.finetuning.sample_preparation import PreparedSample
from retina_vessels.quality.class_check import find_class_problem
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import LabelVersion, Record, Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.types import Mask
from retina_vessels.utils.files import write_files_atomically

# A class changes by whole segments, so any loss elsewhere is wrong vessels, not a drawing style.
MAX_F1_LOSS_ELSEWHERE = 0


class ArteryVeinFineTuning:
    """The `FineTuningTask` of the artery/vein model. All models classify the label's vessels."""

    def __init__(self, parent_weights: Path, device: str) -> None:
        self._device = device
        self._segmenter = Segmenter.load(device=device)
        self._pretrained = AnatomySegmenter.load(device=device)
        self._parent = AnatomySegmenter.load(parent_weights, device=device)
        self.thresholds = self._parent.predictor.model.metadata.thresholds

    def write_sample(
        self, study: Study, record: Record, version: LabelVersion, path_prefix: Path
    ) -> PreparedSample:
        """Copy the record's anatomy label. Its corrections are where the parent differs from it."""
        photograph, label = study.load_image(record), study.anatomy.get_label(record)
        assert label
        classes = label.load_classes(photograph)
        reference = self._segmenter(photograph, force=True)
        if problem := find_label_problem(classes.vessels, reference):
            raise DataError(problem)
        inputs = photograph.pixels, classes.vessels, reference.localization
        predicted = self._pretrained.classify_vessels(*inputs).masks
        if problem := find_class_problem(classes.masks, predicted):
            raise DataError(problem)
        if self._parent.version != self._pretrained.version:
            predicted = self._parent.classify_vessels(*inputs).masks
        corrected = _has_one_class(classes.masks) & (classes.masks != predicted).any(0)
        label_path, corrected_path = (
            path_prefix.with_suffix(f".{kind}.png") for kind in ("label", "corrected")
        )
        write_files_atomically(
            {label_path: classes.encode_png(), corrected_path: encode_png(corrected)}
        )
        sample = Sample(
            dataset="study",
            name=record.id,
            image=photograph.path,
            label=label_path,
            fov=None,
            subject=record.id,
            corrected=corrected_path,
        )
        return PreparedSample(sample)

    def build_config(
        self, parent: ModelConfig, training: Sequence[Sample], steps: int | None
    ) -> ModelConfig:
        """Adapt the recipe's budget to the number of labels."""
        return build_budgeted_config(parent, len(training), steps)

    def evaluate_weights(self, weights: Path, validation: Iterable[Sample]) -> PromotionDecision:
        """Compare the classes, on the pixels that a label gives exactly one class."""
        candidate = AnatomySegmenter.load(weights, device=self._device)
        counts, agreement_counts = [], []
        for sample in validation:
            assert sample.corrected
            photograph = read_photograph(sample.image)
            label = read_label_file(sample.label, ARTERY_VEIN_SCHEMA, photograph)
            classes = VesselClasses.from_file(label)
            inputs = photograph.pixels, classes.vessels, locate_fundus(photograph.pixels)
            pretrained, before, after = (
                model.classify_vessels(*inputs).masks
                for model in (self._pretrained, self._parent, candidate)
            )
            is_scored, is_corrected = _has_one_class(classes.masks), read_mask(sample.corrected)
            counts.append(
                [
                    [count_overlap(masks, classes.masks, part) for masks in (before, after)]
                    for part in (is_scored & is_corrected, is_scored & ~is_corrected)
                ]
            )
            agreement_counts.append(
                [count_overlap(*pair, is_scored) for pair in zip(after, pretrained, strict=True)]
            )
        # The lower of the two classes' F1, so that a model that predicts only one has collapsed.
        agreement = float(compute_f1(np.sum(agreement_counts, axis=0)).min())
        return decide_promotion(np.sum(counts, axis=0), agreement, MAX_F1_LOSS_ELSEWHERE)


def _has_one_class(masks: Mask) -> Mask:
    return masks[0] != masks[1]
