"""Fine-tune a model on a study's labels, and evaluate the result. This runs in the worker."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from retina_vessels.config import TrainingConfig
from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError, ImageError, NotFoundError, StudyError
from retina_vessels.io import read_mask
from retina_vessels.learning.finetuning import data_selection
from retina_vessels.learning.finetuning.artery_vein import ArteryVeinFineTuning
from retina_vessels.learning.finetuning.promotion import PromotionDecision
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.learning.finetuning.tasks import FineTuningTask, VesselFineTuning
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.studies import FINAL, Record, Study
from retina_vessels.studies.model_store import ModelVersion
from retina_vessels.training.trainer import Trainer
from retina_vessels.utils.files import compute_sha256

T = TypeVar("T")
# Takes changed fields of the `Job` as keyword arguments.
JobUpdater = Callable[..., None]

# The range of `Job.progress` that each stage covers.
PREPARATION_PROGRESS = 0.02, 0.1
TRAINING_PROGRESS = 0.1, 0.9
EVALUATION_PROGRESS = 0.9, 1.0


class FineTuningPipeline:
    """One job. A `FineTuningTask` supplies the parts that depend on the model."""

    def __init__(self, request: FineTuneRequest, update_job: JobUpdater) -> None:
        self._request = request
        self._update_job = update_job
        self._study = Study(request.study_directory)
        self._parent_version = self._study.models.get_serving_version(request.model)
        self._parent_weights = self._study.models.weights(request.model, self._parent_version)
        self._tag = data_selection.get_label_tag(request.model)
        task_class = VesselFineTuning if self._tag == FINAL else ArteryVeinFineTuning
        self._task: FineTuningTask = task_class(self._parent_weights, request.device)
        # By image id: why its label or a region of it is excluded, and the label version in use.
        self._excluded: dict[str, str] = {}
        self._label_versions: dict[str, int] = {}
        self._region_counts: dict[str, int] = {}

    def run(self) -> ModelVersion:
        """Write the candidate to `request.weights_path`, and return its unpublished version."""
        training, validation = self._prepare_samples()
        model = self._train_model(training, validation)
        decision = self._evaluate_model(model, validation)
        if decision.regressed_outside_corrections:
            self._average_with_parent(model)
            decision = self._evaluate_model(model, validation)
        config, step_count = model.metadata.config, model.metadata.history["steps"]
        return ModelVersion(
            model=self._request.model,
            version=model.metadata.version,
            parent=self._parent_version,
            user_name=self._request.user_name,
            promoted=decision.promoted,
            reason=decision.reason + format_early_end(step_count, config.training),
            metrics=decision.metrics,
            steps=step_count,
            planned_steps=config.training.steps,
            training={sample.name: self._label_versions[sample.name] for sample in training},
            validation={sample.name: self._label_versions[sample.name] for sample in validation},
            left_out=self._excluded,
            region_count=sum(self._region_counts[s.name] for s in (*training, *validation)),
            thoroughly_validated=decision.is_thorough,
            config=config.model_dump(mode="json"),
            sha256=compute_sha256(self._request.weights_path),
        )

    def _prepare_samples(self) -> tuple[list[Sample], list[Sample]]:
        """Return the training and the validation samples."""
        study = self._study
        submitted = data_selection.list_submitted_records(study, self._tag)
        self._excluded |= data_selection.find_masked_labels(submitted)
        unmasked = [record for record in submitted if record.id not in self._excluded]
        records = data_selection.select_newest_records(unmasked, self._tag)
        samples: dict[str, Sample] = {}
        for record in self._track_progress(records, "Checking the labels", *PREPARATION_PROGRESS):
            try:
                samples[record.id] = self._prepare_sample(record, len(samples))
            except (DataError, ImageError, NotFoundError, StudyError) as error:
                self._excluded[record.id] = str(error)
        valid = [record for record in records if record.id in samples]
        inherited = data_selection.list_inherited_records(
            study, self._request.model, self._parent_version
        )
        leaking = data_selection.find_split_leakage(study, inherited + valid)
        self._excluded |= leaking
        self._update_job(left_out=self._excluded)
        usable = [record for record in valid if record.id not in leaking]
        data_selection.check_label_counts(study, usable, self._excluded, self._tag)
        by_split = {
            split: [samples[record.id] for record in usable if record.split == split]
            for split in ("training", "validation")
        }
        for split, split_samples in by_split.items():
            if not any(s.corrected and read_mask(s.corrected).any() for s in split_samples):
                raise DataError(
                    f"every {split} label is the model's own mask, unchanged: retraining needs "
                    f"corrections, such as to {split_samples[0].name}"
                )
        return by_split["training"], by_split["validation"]

    def _prepare_sample(self, listed_record: Record, index: int) -> Sample:
        record = self._study.get_record(listed_record.id)
        if not (version := data_selection.get_training_label(record, self._tag)):
            raise NotFoundError("its label was deleted meanwhile")
        self._label_versions[record.id] = version.number
        path_prefix = self._request.scratch_directory / str(index)
        prepared = self._task.write_sample(self._study, record, version, path_prefix)
        self._region_counts[record.id] = prepared.region_count
        if prepared.excluded_regions:
            self._excluded[record.id] = prepared.excluded_regions
        return prepared.sample

    def _train_model(self, training: list[Sample], validation: list[Sample]) -> Model:
        parent_config = read_metadata(self._parent_weights).config
        config = self._task.build_config(parent_config, training, self._request.steps)
        trainer = Trainer(
            config,
            training,
            validation,
            self._request.scratch_directory,
            start_from=self._parent_weights,
            device=self._request.device,
        )
        message, (start, end) = f"Training on {len(training)} labels", TRAINING_PROGRESS
        network = trainer.fit(
            lambda _: self._update_job(
                message=message,
                progress=round(start + (end - start) * trainer.completed_fraction, 2),
            )
        )
        changes = {
            "version": self._study.models.list_version_numbers(self._request.model)[-1] + 1,
            # Thresholds fitted to a few labels that are mostly the parent's pixels would be biased.
            "thresholds": self._task.thresholds,
            "history": {"steps": trainer.progress.step, "seconds": trainer.progress.seconds},
        }
        return Model(network.cpu(), trainer.progress.metadata.model_copy(update=changes))

    def _evaluate_model(self, model: Model, validation: list[Sample]) -> PromotionDecision:
        """Evaluate the saved file, so that its rounding and quantisation are included."""
        model.save(self._request.weights_path)
        samples = self._track_progress(
            validation, "Evaluating the new version", *EVALUATION_PROGRESS
        )
        return self._task.evaluate_weights(self._request.weights_path, samples)

    def _average_with_parent(self, model: Model) -> None:
        parent = Model.load(self._parent_weights).select_style().network
        for tuned, initial in zip(model.network.parameters(), parent.parameters(), strict=True):
            tuned.lerp_(initial.detach(), 0.5)
        model.metadata.history["halved"] = True

    def _track_progress(
        self, items: Sequence[T], message: str, start: float, end: float
    ) -> Iterator[T]:
        for index, item in enumerate(items):
            self._update_job(message=message, progress=start + (end - start) * index / len(items))
            yield item


def format_early_end(step_count: int, recipe: TrainingConfig) -> str:
    """Return a sentence to append if the time limit ended the run before `recipe.steps`."""
    if not recipe.steps or step_count >= recipe.steps:
        return ""
    return (
        f". Training ran only {step_count} of its {recipe.steps} steps before its time limit of "
        f"{recipe.minutes:.2g} minutes; `retrain --steps {recipe.steps}` has no time limit"
    )
