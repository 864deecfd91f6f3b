"""Export a study's labels as PNG files with a CSV index."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retina_vessels.errors import RetinaVesselsError, StudyError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.io import Photograph
from retina_vessels.io.csv import encode_csv
from retina_vessels.io.label_codec import LabelFile
from retina_vessels.io.output_paths import mark_as_output
from retina_vessels.pipelines.export_directory import ExportDirectory
from retina_vessels.pipelines.export_layout import (
    HASH_COLUMNS,
    assign_file_names,
    encode_version,
    format_timestamp,
    get_index_name,
    is_anatomy_tag,
    list_columns,
)
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import FINAL, Record, Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import Landmarks

ExportRow = dict[str, Any]
ReferenceLoader = Callable[[Photograph], Segmentation]


@dataclass
class ExportResult:
    """The outcome of `export_study`.

    Attributes:
        rows: the rows of all indexes.
        removed: the files of an earlier export that were deleted, relative to the directory.
        retained: the files of withdrawn labels that were not deleted, because they were edited.
    """

    rows: list[ExportRow] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    retained: list[str] = field(default_factory=list)


def export_study(
    study: Study,
    output_directory: Path,
    *,
    overwrite: bool = False,
    track: Callable[[Sequence[Record]], Iterable[Record]] = iter,
) -> ExportResult:
    """Export all finished labels, and remove those of an earlier export that are not current.

    Args:
        study: the study.
        output_directory: where to write; created if needed.
        overwrite: also replace files that are not unedited exports of this study. Without it,
            such a label's row has an `error`.
        track: wraps each list of records, to show progress.

    Raises:
        StudyError: `output_directory` is reserved by the study, or has a foreign index file.
    """
    reserved = study.directory.labels_directory, study.directory.internal_directory
    if any(map(output_directory.resolve().is_relative_to, reserved)):
        raise StudyError(f"{output_directory} belongs to the study: export to another directory")
    tags = study.directory.settings.label_schemas
    targets = {tag: ExportDirectory(study, tag, output_directory, overwrite) for tag in tags}
    if len(tags) > 1:
        # Only vessel masks have a name that searches for photographs skip.
        mark_as_output(output_directory)
    result = ExportResult()
    for tag, target in targets.items():
        records = track(list_export_records(study, tag))
        result.rows += write_export(study, records, target.write_file, tag=tag, with_paths=True)
        result.removed += target.removed
        result.retained += target.retained
    return result


def list_export_records(study: Study, tag: str = FINAL) -> list[Record]:
    """Return the records that have a label under `tag` or are marked ungradable."""
    records = (row.record for row in study.rows())
    return [record for record in records if tag in record.labels or record.ungradable]


def write_export(
    study: Study,
    records: Iterable[Record],
    write: Callable[[str, bytes], object],
    *,
    tag: str = FINAL,
    load_reference: ReferenceLoader | None = None,
    with_paths: bool = False,
) -> list[ExportRow]:
    """Call `write(relative path, content)` for each label under `tag`, and last for the index.

    Args:
        study: the study.
        records: the photographs to export.
        write: stores one file. A `RetinaVesselsError` for a label becomes its row's `error`.
        tag: a key of the study's label schemas.
        load_reference: returns the pretrained model's result, for the check of vessel masks. By
            default, that model is loaded on first use.
        with_paths: fill the `photograph` column with absolute paths.

    Returns:
        The index's rows, without their empty `mask` and `error` cells.
    """
    file_names, rows = assign_file_names(study, tag), []
    load_reference = load_reference or _create_reference_loader()
    for record in records:
        row: ExportRow = {"image": record.path, "id": record.id, "split": record.split}
        row |= study.get_metadata(record).model_dump()
        row["ungradable"] = "yes" if record.ungradable else None
        row["photograph"] = study.directory.locate(record.path) if with_paths else None
        rows.append(row)
        if tag not in record.labels:
            continue
        try:
            current, version = study.labels.current(record.id, tag)
            label = study.labels.load_label(current, version)
            if tag == FINAL:
                reference = load_reference(study.load_image(current))
                row["suspect"] = find_label_problem(label.masks[0], reference)
            elif is_anatomy_tag(study, tag) and (vessels := current.labels.get(FINAL)):
                fitted = VesselClasses.from_file(label).fit_to(study.labels.mask(current, vessels))
                label = LabelFile(fitted.masks, fitted.vessels, label.suffix)
            for column, content in encode_version(study, version, label).items():
                write(file_names[record.id][column], content)
                row[column] = file_names[record.id][column]
                row[HASH_COLUMNS[column]] = hashlib.sha256(content).hexdigest()
        except RetinaVesselsError as error:
            row["error"] = str(error)
            continue
        row |= {
            "version": version.number,
            "who": version.user_name,
            "when": format_timestamp(version),
            "classes": " ".join(version.classes),
        }
        for name, (x, y) in version.points.items():
            row |= {f"{name}_x": x, f"{name}_y": y}
        if disc := Landmarks.from_version(version).disc:
            row["disc_diameter_px"] = round(disc.measure_circle()[1], 2)
    write(get_index_name(tag), encode_csv(list_columns(study, tag), rows))
    return rows


def _create_reference_loader() -> ReferenceLoader:
    load_segmenter = functools.cache(Segmenter.load)
    return lambda photograph: load_segmenter()(photograph.pixels, force=True)
