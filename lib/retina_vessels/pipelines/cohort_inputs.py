"""Plan a cohort run: each photograph, the source of its mask, and its manifest entry."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Literal

import platformdirs
from filelock import FileLock

from retina_vessels.errors import DataError, ManifestError, NotFoundError
from retina_vessels.io import get_stem, output_paths
from retina_vessels.io.pairing import (
    FOV_NAMING,
    VESSEL_NAMING,
    MaskNaming,
    describe_ambiguity,
    find_annotation_files,
    find_masks,
)
from retina_vessels.pipelines.segment import plan_jobs
from retina_vessels.studies import FINAL, Study
from retina_vessels.studies.anatomy_labels import AnatomyLabel
from retina_vessels.studies.manifest import (
    ManifestEntry,
    ManifestMatch,
    find_manifests,
    load_manifests,
)
from retina_vessels.utils.files import write_atomically


@dataclass(frozen=True)
class CohortInput:
    """One row of measurements.csv, before it is measured.

    Attributes:
        name: the `image` column, which is unique in a plan.
        path: the photograph's absolute path.
        entry: what the manifests and the study state about it.
        source: where its mask comes from.
        mask_path: the mask or label to measure, unless `source` is `model`.
        label_version: the label's version number, if `source` is `label`.
        prediction_path: the prediction that the label's grader started from, if it is recorded.
        initial_model: the name, version and style of the model that made that prediction.
        anatomy_label: a grader's arteries, veins, disc and fovea.
        image_id: the photograph's id in the study, if it is in one.
        fov_mask_path: the mask that replaces the detected field of view.
        error: why it cannot be measured, if that is known without reading it.
    """

    name: str
    path: Path
    entry: ManifestEntry = field(default_factory=ManifestEntry)
    source: Literal["model", "mask", "label"] = "model"
    mask_path: Path | None = None
    label_version: int | None = None
    prediction_path: Path | None = None
    initial_model: str | None = None
    anatomy_label: AnatomyLabel | None = None
    image_id: str | None = None
    fov_mask_path: Path | None = None
    error: str | None = None


@dataclass
class CohortPlan:
    """The result of `plan_cohort`.

    Attributes:
        inputs: the rows, in order.
        path_errors: a message for each given path that is missing, unreadable or empty.
        manifest_descriptions: for each manifest, which column was read as which field.
        extra_titles: the manifests' other columns, which are copied to the table.
    """

    inputs: list[CohortInput]
    path_errors: list[str]
    manifest_descriptions: list[str] = field(default_factory=list)
    extra_titles: list[str] = field(default_factory=list)


def plan_cohort(
    paths: Sequence[Path],
    *,
    mask_directory: Path | None = None,
    fov_mask_directory: Path | None = None,
    study: Study | None = None,
    manifest: Path | None = None,
) -> CohortPlan:
    """List what to measure, without reading any photograph.

    Args:
        paths: photographs, and directories of them. If empty, the whole `study`.
        mask_directory: the masks to measure, in any layout that `io.pairing` accepts.
        fov_mask_directory: a field-of-view mask for every photograph.
        study: its labels take precedence over masks and predictions.
        manifest: replaces the manifests that lie with the photographs.

    Raises:
        DataError: a directory of masks, or the study's directory of photographs, is missing.
        ManifestError: a manifest is missing, malformed or ambiguous.
    """
    plan = _list_study_photographs(study) if study and not paths else _list_photographs(paths)
    for directory in filter(None, (mask_directory, fov_mask_directory)):
        if not directory.is_dir():
            raise DataError(f"expected a directory of masks, got {directory}")
        plan.inputs = _exclude_annotations(plan.inputs, paths, directory)
    if mask_directory:
        plan.inputs = _attach_masks(plan.inputs, mask_directory)
    # A row without a photograph is expected if only single files were asked for.
    lists_absent = not paths or any(map(Path.is_dir, paths))
    if manifest:
        _apply_given_manifest(plan, manifest, lists_absent=lists_absent)
    else:
        _apply_found_manifests(plan, paths)
    if study:
        _apply_study(plan, study, lists_absent=not paths and not manifest)
    if fov_mask_directory:
        plan.inputs = _attach_fov_masks(plan.inputs, fov_mask_directory)
    return plan


def load_pseudonym_key(study: Study | None) -> str:
    """Return the key that turns DICOM patient IDs into pseudonyms; empty if there is none.

    Without a study it is the user's own, which is created on first use and never stored with the
    results.
    """
    if study:
        return study.directory.settings.secret
    path = platformdirs.user_data_path("retina-vessels") / "pseudonym-key"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_atomically(path, secrets.token_hex().encode(), owner_only=True)
        return path.read_text()
    except OSError:
        return ""


def queue_inputs(study: Study, inputs: Sequence[CohortInput]) -> set[str]:
    """Put `inputs` first in the queue of `study`, and return the names of those that it takes."""
    names_by_id = {item.image_id: item.name for item in inputs if item.image_id}
    return {names_by_id[image_id] for image_id in study.queue.prioritize_images(list(names_by_id))}


def _list_photographs(paths: Sequence[Path], *, allow_empty: bool = False) -> CohortPlan:
    jobs, errors = plan_jobs(paths, allow_empty=allow_empty)
    name_counts = Counter(job.name for job in jobs)
    inputs = [
        CohortInput(job.name if name_counts[job.name] == 1 else str(job.source), job.source)
        for job in jobs
    ]
    return CohortPlan(inputs, errors)


def _list_study_photographs(study: Study) -> CohortPlan:
    """Include the labelled photographs that are missing, so that each gets a failed row."""
    directory = study.directory
    rows = study.rows(listed_only=False)
    external_root = directory.settings.photographs
    plan = _list_photographs(directory.photograph_roots, allow_empty=bool(external_root))
    if external_root and not any(item.path.is_relative_to(external_root) for item in plan.inputs):
        raise DataError(f"the study's photographs are not in {external_root}: is it mounted?")
    plan.inputs += [
        CohortInput(row.path, directory.locate(row.path)) for row in rows if not row.signature
    ]
    return plan


def _exclude_annotations(
    inputs: list[CohortInput], paths: Sequence[Path], directory: Path
) -> list[CohortInput]:
    """Drop the masks that were found in a search of a data set's directory for photographs."""
    searched = [path.resolve() for path in paths if path.is_dir()]
    is_nested = any(path in directory.resolve().parents for path in searched)
    annotations = find_annotation_files({item.path: PurePath(item.name) for item in inputs})
    if is_nested:
        annotations |= {i.path for i in inputs if i.path.is_relative_to(directory.resolve())}
    return [item for item in inputs if item.path not in annotations]


def _attach_masks(inputs: list[CohortInput], directory: Path) -> list[CohortInput]:
    pairs = _pair_masks(inputs, directory, VESSEL_NAMING, output_paths.MASK_SUFFIX)
    return [
        replace(item, source="mask", mask_path=path, error=error) for item, path, error in pairs
    ]


def _attach_fov_masks(inputs: list[CohortInput], directory: Path) -> list[CohortInput]:
    pairs = _pair_masks(inputs, directory, FOV_NAMING, "_fov.png")
    return [
        replace(item, fov_mask_path=path, error=item.error or error) for item, path, error in pairs
    ]


def _pair_masks(
    inputs: list[CohortInput], directory: Path, naming: MaskNaming, example_suffix: str
) -> Iterator[tuple[CohortInput, Path | None, str | None]]:
    """Yield each input with its mask, or with the reason that it has none."""
    pairing = find_masks({item.path: PurePath(item.name) for item in inputs}, directory, naming)
    for item in inputs:
        if path := pairing.masks.get(item.path):
            yield item, path, None
        elif candidates := pairing.ambiguous.get(item.path):
            names = (path.relative_to(directory.resolve()) for path in candidates)
            yield item, None, describe_ambiguity(names)
        else:
            name = PurePath(item.name)
            expected = name.with_name(get_stem(name) + example_suffix).as_posix()
            yield item, None, f"there is no mask {expected}"


def _apply_given_manifest(plan: CohortPlan, manifest: Path, *, lists_absent: bool) -> None:
    if not manifest.is_file():
        raise ManifestError(f"--manifest must be a file, got {manifest}")
    paths_by_name = {item.name: item.path for item in plan.inputs}
    match = load_manifests({".": manifest}, paths_by_name)
    _apply_match(plan, match, paths_by_name, manifest.parent if lists_absent else None)


def _apply_found_manifests(plan: CohortPlan, paths: Sequence[Path]) -> None:
    """Apply the manifests in and below each given directory, and beside each given file."""
    directories = {path.resolve() for path in paths if path.is_dir()}
    parents = {path.parent.resolve() for path in paths if path.is_file()}
    # In reverse order a subdirectory precedes its parent, so the nearest manifest wins.
    for directory in sorted(directories | parents, reverse=True):
        is_searched = directory in directories
        paths_by_name = {
            item.path.relative_to(directory).as_posix(): item.path
            for item in plan.inputs
            if item.path.is_relative_to(directory)
        }
        match = load_manifests(find_manifests(directory, recursive=is_searched), paths_by_name)
        _apply_match(plan, match, paths_by_name, directory if is_searched else None)


def _apply_match(
    plan: CohortPlan,
    match: ManifestMatch,
    paths_by_name: Mapping[str, Path],
    absent_directory: Path | None,
) -> None:
    """Fill the empty values of `plan` from `match`.

    If `absent_directory` is given, add a failed row for each listed photograph that is absent.
    """
    entries = {paths_by_name[name]: e for name, e in match.entries.items() if name in paths_by_name}
    plan.inputs = [
        replace(item, entry=item.entry.merge_over(entries[item.path]))
        if item.path in entries
        else item
        for item in plan.inputs
    ]
    plan.manifest_descriptions = list(
        dict.fromkeys(plan.manifest_descriptions + match.descriptions)
    )
    plan.extra_titles = list(dict.fromkeys(plan.extra_titles + match.extra_titles))
    if absent_directory is None:
        return
    used_names = {item.name for item in plan.inputs}
    used_paths = {item.path for item in plan.inputs}
    for name, entry in match.absent.items():
        if (path := absent_directory / name) not in used_paths:
            error = "it is listed in the manifest, but there is no such photograph"
            unique_name = str(path) if name in used_names else name
            plan.inputs.append(CohortInput(unique_name, path, entry, error=error))


def _apply_study(plan: CohortPlan, study: Study, *, lists_absent: bool) -> None:
    """Attach the study's manifest and labels, and drop the photographs deleted from it."""
    if study.manifest_problem:
        raise ManifestError(study.manifest_problem)
    rows = {study.directory.locate(row.path): row for row in study.rows(listed_only=False)}
    # A symbolic link in the study gives a photograph two paths.
    rows_by_target = {path.resolve(): row for path, row in rows.items()}
    inputs, paths_by_name = [], {}
    for item in plan.inputs:
        if not (row := rows.get(item.path) or rows_by_target.get(item.path.resolve())):
            inputs.append(item)
        elif not row.record.removed:
            inputs.append(_attach_label(item, study, row.id))
            paths_by_name[row.path] = item.path
    plan.inputs = inputs
    # A labelled photograph that is missing has its row already, whatever the manifest calls it.
    known_names = {
        name: row.path for row in rows.values() for name in (row.id, row.path) if not row.signature
    }
    match, absent = study.manifest, study.manifest.absent
    match = replace(
        match,
        entries={known_names[n]: absent[n] for n in absent.keys() & known_names} | match.entries,
        absent={name: entry for name, entry in absent.items() if name not in known_names},
    )
    _apply_match(plan, match, paths_by_name, study.directory.root if lists_absent else None)


def _attach_label(item: CohortInput, study: Study, image_id: str) -> CohortInput:
    try:
        record = study.refresh_record(image_id)
    except NotFoundError as error:
        return replace(item, error=str(error))
    entry = item.entry.merge_over(ManifestEntry(study.get_metadata(record)))
    item = replace(item, entry=entry, image_id=record.id)
    if record.ungradable:
        return replace(item, source="label", error="a grader marked it ungradable")
    item = replace(item, anatomy_label=study.anatomy.get_label(record))
    if not (label := record.labels.get(FINAL)):
        return item
    if prediction := label.prediction:
        details = filter(None, [f"version {prediction.version}", prediction.style])
        item = replace(
            item,
            prediction_path=study.labels.get_prediction_path(record, label),
            initial_model=f"{prediction.model} ({', '.join(details)})",
        )
    # This copy does not change if another label is submitted during the run.
    mask_path = study.labels.get_stable_path(record, label)
    return replace(
        item, source="label", mask_path=mask_path, label_version=label.number, error=None
    )
