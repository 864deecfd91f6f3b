"""The samples for `train` and `evaluate`, from data sets, studies and `export` directories."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from retina_vessels.config import ModelConfig
from retina_vessels.data.datasets import check_samples, find_samples, merge_duplicate_subjects
from retina_vessels.data.sample import Sample
from retina_vessels.data.splits import split_validation
from retina_vessels.errors import DataError, RetinaVesselsError
from retina_vessels.inference import Segmenter
from retina_vessels.io.csv import read_csv
from retina_vessels.io.output_paths import LABELS_DIRECTORY, MASK_SUFFIX, STUDY_DIRECTORY
from retina_vessels.io.pairing import VESSEL_NAMING
from retina_vessels.pipelines.export_layout import get_index_name
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import FINAL, Record, Study
from retina_vessels.training.tasks import get_task
from retina_vessels.utils.files import normalize_name

logger = logging.getLogger(__name__)

_EXPORT_COLUMNS = {"image", "id", "mask", "split"}


@dataclass(frozen=True)
class _StudyLabel:
    """A final label of a study or an export. `name` is the photograph's path in the study."""

    name: str
    image: Path
    label: Path
    subject: str | None
    split: str | None
    exclusion_reason: str | None


def find_evaluation_samples(directories: Sequence[Path]) -> list[Sample]:
    """Find the test samples of data sets, and all usable labels of studies and exports.

    Raises:
        DataError: a directory has no usable sample, or a data set has an unusable one.
    """
    studies, datasets = _load_study_directories(directories)
    return find_samples(datasets, "test") + [sample for splits in studies for sample in splits]


def find_training_samples(
    directories: Sequence[Path], config: ModelConfig
) -> tuple[list[Sample], list[Sample]]:
    """Find (training, validation) samples.

    A study or an export keeps its own split, except that a subject with photographs in both splits
    is used for training. Data sets are split by the config's task.

    Raises:
        DataError: as `find_evaluation_samples`, or no subject can be held out.
    """
    studies, datasets = _load_study_directories(directories)
    training, validation = get_task(config).find_samples(datasets, config) if datasets else ([], [])
    for splits in studies:
        subjects = {sample.subject for sample, split in splits.items() if split != "validation"}
        study_training = [sample for sample in splits if sample.subject in subjects]
        study_validation = [sample for sample in splits if sample.subject not in subjects]
        training, validation = training + study_training, validation + study_validation
    if training and validation:
        return training, validation
    return split_validation(training + validation, config.training.validation_fraction)


def _load_study_directories(
    directories: Sequence[Path],
) -> tuple[list[dict[Sample, str | None]], list[Path]]:
    """Return each study's or export's samples with their splits, and the other directories."""
    studies, datasets = [], []
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        if labels := list(_iter_study_labels(directory)):
            studies.append(_build_samples(directory, labels))
        elif (rows := _read_export_index(directory)) is not None:
            studies.append(_build_samples(directory, list(_iter_export_labels(directory, rows))))
        else:
            datasets.append(directory)
    return studies, datasets


def _iter_study_labels(directory: Path) -> Iterator[_StudyLabel]:
    """Yield the final labels; none if `directory` is not a study."""
    markers = (directory / STUDY_DIRECTORY, directory / LABELS_DIRECTORY / FINAL)
    if not any(map(Path.is_dir, markers)):
        return
    study = Study(directory)
    if study.manifest_problem:
        raise DataError(f"the subjects of {directory} are unknown: {study.manifest_problem}")
    segmenter = Segmenter.load()
    for record in (row.record for row in study.rows()):
        if version := record.labels.get(FINAL):
            yield _StudyLabel(
                name=record.path,
                image=study.directory.locate(record.path),
                label=study.labels.get_path(record, version),
                subject=study.get_metadata(record).subject,
                split=record.split,
                exclusion_reason=_find_exclusion_reason(study, record, segmenter),
            )


def _find_exclusion_reason(study: Study, record: Record, segmenter: Segmenter) -> str | None:
    """Apply the checks of `export`. `segmenter` is the pretrained default model."""
    if record.ungradable:
        return "marked ungradable"
    try:
        reference = segmenter(study.load_image(record), force=True)
        return find_label_problem(study.labels.mask(record, record.labels[FINAL]), reference)
    except RetinaVesselsError as error:
        return str(error)


def _read_export_index(directory: Path) -> list[dict[str, str]] | None:
    """Return the rows of `export`'s index; None if labels.csv is absent or another table."""
    path = directory / get_index_name(FINAL)
    if not path.is_file():
        return None
    columns, rows = read_csv(path)
    if _EXPORT_COLUMNS.issubset(columns):
        return rows
    if any(directory.rglob(f"*{MASK_SUFFIX}")) and not _has_mask_directory(directory):
        raise DataError(
            f"{path}: expected the comma-separated UTF-8 header that `export` writes, with "
            f"{', '.join(sorted(_EXPORT_COLUMNS))}; export again, or move the file away"
        )
    return None


def _has_mask_directory(directory: Path) -> bool:
    return any(path.name in VESSEL_NAMING.directories for path in directory.rglob("*/"))


def _iter_export_labels(directory: Path, rows: list[dict[str, str]]) -> Iterator[_StudyLabel]:
    for row in (row for row in rows if row["mask"]):
        # Photographs that were copied into the export make it independent of the study.
        names = (f"images/{row['image']}", row["image"], row.get("photograph") or row["image"])
        paths = [directory / name for name in names]
        image = next(filter(Path.is_file, paths), None)
        reason = "marked ungradable" if row.get("ungradable") else row.get("suspect")
        yield _StudyLabel(
            name=row["image"],
            image=image or paths[-1],
            label=directory / row["mask"],
            subject=row.get("subject"),
            split=row["split"],
            exclusion_reason=reason if image else f"no photograph at {paths[-1]} or {paths[0]}",
        )


def _build_samples(directory: Path, labels: list[_StudyLabel]) -> dict[Sample, str | None]:
    """Return each usable label's sample and split, and log why any other is skipped."""
    skipped = {label.name: label.exclusion_reason for label in labels if label.exclusion_reason}
    samples = {
        Sample(
            dataset=directory.name,
            name="-".join(PurePosixPath(label.name).parts),
            image=label.image,
            label=label.label,
            fov=None,
            subject=f"subject:{normalize_name(label.subject)}" if label.subject else label.name,
        ): label
        for label in labels
        if not label.exclusion_reason
    }
    for sample, error in check_samples(list(samples)).items():
        skipped[samples.pop(sample).name] = str(error)
    for name, reason in skipped.items():
        logger.warning("%s: skipped %s: %s", directory.name, name, reason)
    if not samples:
        raise DataError(f"{directory} contains no usable final label")
    splits = [label.split for label in samples.values()]
    return dict(zip(merge_duplicate_subjects(list(samples)), splits, strict=True))
