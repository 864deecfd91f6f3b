"""Segment files and directories into a directory of masks."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from retina_vessels.errors import DataError, ImageError, OutputExistsError
from retina_vessels.inference.segmenter_spec import SegmenterSpec
from retina_vessels.io import (
    Photograph,
    encode_jpeg,
    encode_label,
    encode_png,
    find_images,
    output_paths,
    read_mask,
    read_photograph,
)
from retina_vessels.io.pairing import (
    FOV_NAMING,
    describe_ambiguity,
    find_annotation_files,
    find_masks,
)
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.pipelines.segment_outputs import SegmentationOutput, write_outputs
from retina_vessels.quality.image_quality import list_quality_flags
from retina_vessels.types import Mask
from retina_vessels.utils.parallel import get_threads_per_item, map_unordered
from retina_vessels.visualization.overlays import draw_overlay

if TYPE_CHECKING:
    from retina_vessels.anatomy import AnatomySegmenterSpec


@dataclass(frozen=True)
class SegmentationJob:
    """One photograph to process.

    Attributes:
        source: the photograph's absolute path.
        target: its output files' path relative to the output directory, without their suffixes.
        name: its path relative to the directory in which it was found.
        fov_mask_path: the user's own field-of-view mask, if any.
    """

    source: Path
    target: str
    name: str
    fov_mask_path: Path | None = None


@dataclass(frozen=True)
class JobResult:
    """How a job ended: with its quality flags, or with an error and no files written."""

    job: SegmentationJob
    quality_flags: list[str] = field(default_factory=list)
    error: str | None = None


def plan_jobs(
    paths: Iterable[Path], *, allow_empty: bool = False
) -> tuple[list[SegmentationJob], list[str]]:
    """Create a job with a unique target for each photograph in `paths`.

    Args:
        paths: files, and directories to search.
        allow_empty: do not report a directory that contains no photograph.

    Returns:
        The jobs, and an error message for each path that is missing, unreadable or empty.
    """
    names: dict[Path, Path] = {}
    errors: list[str] = []
    for path in dict.fromkeys(
        path.parent.resolve() / path.name if path.is_file() else path.resolve() for path in paths
    ):
        if path.is_dir():
            found = find_images(path, output_paths.is_output_entry, errors.append)
            names = {source: source.relative_to(path) for source in found} | names
            if not found and not allow_empty:
                errors.append(f"{path}: the directory contains no photograph")
        elif path.is_file():
            names.setdefault(path, Path(path.name))
        else:
            errors.append(f"{path}: there is no such file or directory")

    # A name that occurs in several input directories keeps the directories that distinguish them.
    sources_by_name = defaultdict(list)
    for source, name in names.items():
        sources_by_name[name].append(source)
    for sources in (sources for sources in sources_by_name.values() if len(sources) > 1):
        # Paths on different drives have no common parent.
        with contextlib.suppress(ValueError):
            common_parent = os.path.commonpath(sources)
            names |= {source: source.relative_to(common_parent) for source in sources}
    targets = output_paths.assign_output_stems(dict(sorted(names.items())))
    return [
        SegmentationJob(source, targets[source], names[source].as_posix())
        for source in sorted(targets)
    ], errors


def assign_fov_masks(
    jobs: Sequence[SegmentationJob], directory: Path
) -> tuple[list[SegmentationJob], list[str]]:
    """Pair each job with its field-of-view mask in `directory`.

    Returns:
        The jobs that have exactly one mask, and an error message for each other photograph. Jobs
        for files that are themselves masks are dropped.

    Raises:
        DataError: `directory` is not a directory.
    """
    if not directory.is_dir():
        raise DataError(f"expected a directory of field-of-view masks, got {directory}")
    names = {job.source: PurePath(job.name) for job in jobs}
    mask_files = find_annotation_files(names)
    photographs = {path: name for path, name in names.items() if path not in mask_files}
    pairing = find_masks(photographs, directory, FOV_NAMING)
    mask_files.update(pairing.masks.values())
    paired, errors = [], []
    for job in (job for job in jobs if job.source not in mask_files):
        if job.source in pairing.masks:
            paired.append(replace(job, fov_mask_path=pairing.masks[job.source]))
        elif job.source in pairing.ambiguous:
            errors.append(f"{job.source}: {describe_ambiguity(pairing.ambiguous[job.source])}")
        else:
            errors.append(f"{job.source}: {directory} has no field-of-view mask for it")
    return paired, errors


@dataclass(frozen=True)
class SegmentImageTask:
    """Segment one photograph and encode the results. Cluster workers thus only need read access."""

    model: SegmenterSpec
    with_overlay: bool = False
    with_probability: bool = False
    force: bool = False
    anatomy_model: "AnatomySegmenterSpec | None" = None

    def __call__(self, job: SegmentationJob) -> SegmentationOutput:
        photograph = read_photograph(job.source)
        fov_mask = read_fov_mask(job, photograph)
        result = self.model.load()(photograph, force=self.force, fov_mask=fov_mask)
        files = {output_paths.MASK_SUFFIX: encode_png(result.mask)}
        if self.with_overlay:
            overlay = draw_overlay(photograph.pixels, result.mask)
            files[output_paths.OVERLAY_SUFFIX] = encode_jpeg(overlay)
        if self.with_probability:
            files[output_paths.PROBABILITY_SUFFIX] = encode_png(result.probability)
        flags = list_quality_flags(result)
        if self.anatomy_model:
            anatomy = self.anatomy_model.load()(photograph, result, force=self.force)
            files[output_paths.ARTERY_VEIN_SUFFIX] = encode_label(
                anatomy.masks, ARTERY_VEIN_SCHEMA, anatomy.vessels
            )
            files[output_paths.DISC_SUFFIX] = encode_png(anatomy.disc)
            flags = list(dict.fromkeys([*flags, *anatomy.flags]))
        return SegmentationOutput(files, photograph.fingerprint, flags)


def read_fov_mask(job: SegmentationJob, photograph: Photograph) -> Mask | None:
    """Read the job's H×W field-of-view mask, if it has one."""
    try:
        return read_mask(job.fov_mask_path, photograph) if job.fov_mask_path else None
    except ImageError as error:
        raise ImageError(f"field-of-view mask {job.fov_mask_path}: {error.reason}") from error


def run_jobs(
    task: SegmentImageTask,
    jobs: Sequence[SegmentationJob],
    output_directory: Path,
    scheduler: str | None = None,
    *,
    overwrite: bool = False,
) -> Iterator[JobResult]:
    """Run `task` on each job and write its files. A failed job does not stop the others.

    Args:
        task: the model, and which files to write.
        jobs: from `plan_jobs`.
        output_directory: where the jobs' targets are.
        scheduler: a Dask scheduler's address; None uses the local cores.
        overwrite: also replace edited files and those of other photographs.

    Yields:
        Each job's result, in order of completion.
    """
    thread_count = get_threads_per_item(len(jobs), scheduler)
    task = replace(task, model=replace(task.model, threads=thread_count))
    if task.anatomy_model:
        task = replace(task, anatomy_model=replace(task.anatomy_model, threads=thread_count))
    for job, output in map_unordered(task, jobs, scheduler):
        if isinstance(output, ImageError):
            yield JobResult(job, error=output.reason)
            continue
        try:
            write_outputs(output, output_directory / job.target, overwrite=overwrite)
        except OutputExistsError as error:
            yield JobResult(job, error=f"{error}. Use another --out, or --overwrite")
        except OSError as error:
            yield JobResult(job, error=f"the result cannot be written: {error.strerror}")
        else:
            yield JobResult(job, output.quality_flags)
