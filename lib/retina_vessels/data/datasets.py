"""Find and check the annotated photographs of data sets."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Literal

from retina_vessels.data.layouts import LAYOUTS, Layout, match_files
from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError, EmptyMaskError, ImageError
from retina_vessels.io import find_images, get_stem, read_mask, read_photograph
from retina_vessels.io.image_reader import read_header_shape
from retina_vessels.io.pairing import FOV_NAMING, describe_ambiguity, pair_masks
from retina_vessels.utils.files import compute_sha256
from retina_vessels.utils.parallel import map_unordered

logger = logging.getLogger(__name__)

Split = Literal["train", "test"]


def find_samples(directories: Iterable[Path], split: Split) -> list[Sample]:
    """Find the samples that may be used for `split`, and check them with `check_samples`.

    Args:
        directories: data sets, each in one of the `LAYOUTS`.
        split: `train` or `test`. A data set without a published split is returned for both.

    Raises:
        DataError: one message that names every unpaired or unusable file.
    """
    samples: list[Sample] = []
    errors: list[str] = []
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        layout, paths = _detect_layout(directory)
        paired, pairing_errors = _pair_files(directory, layout, paths, split)
        errors += pairing_errors
        if not paired and not pairing_errors:
            errors.append(f"{directory} contains no {split} photographs")
        failures = check_samples(paired)
        for sample, error in failures.items():
            if layout.has_empty_labels and isinstance(error, EmptyMaskError):
                logger.warning("%s: skipped %s", sample.dataset, error)
            else:
                errors.append(f"{sample.dataset}: {error}")
        samples += merge_duplicate_subjects([s for s in paired if s not in failures])
    if errors:
        raise DataError("the data cannot be used:\n" + "\n".join(f"- {error}" for error in errors))
    return samples


def check_samples(samples: Sequence[Sample]) -> dict[Sample, ImageError]:
    """Return the error of each unusable sample.

    Masks are decoded, in parallel. A JPEG or PNG photograph is decoded only if its header
    disagrees with its mask or its end marker is missing.
    """
    errors = dict(map_unordered(_check_sample, samples))
    return {sample: error for sample in samples if (error := errors[sample])}


def merge_duplicate_subjects(samples: Sequence[Sample]) -> list[Sample]:
    """Give identical photograph files, and their subjects' other photographs, one subject."""
    sizes = {sample.image: sample.image.stat().st_size for sample in samples}
    size_counts = Counter(sizes.values())
    subjects = [sample.subject for sample in samples]
    first_indexes: dict[str, int] = {}
    for index, sample in enumerate(samples):
        if size_counts[sizes[sample.image]] > 1:
            first = first_indexes.setdefault(compute_sha256(sample.image), index)
            kept, merged = subjects[first], subjects[index]
            subjects = [kept if subject == merged else subject for subject in subjects]
    return [replace(s, subject=subject) for s, subject in zip(samples, subjects, strict=True)]


def _check_sample(sample: Sample) -> None:
    shape = read_header_shape(sample.image)
    for path in filter(None, (sample.label, sample.fov)):
        mask = read_mask(path) if shape else None
        if mask is None or mask.shape != shape:
            mask = read_mask(path, like=read_photograph(sample.image))
        if path == sample.label and (mask.all() or not mask.any()):
            raise EmptyMaskError("the mask is empty: it has one value everywhere", path.name)


def _detect_layout(directory: Path) -> tuple[Layout, dict[Path, str]]:
    """Return the layout, and each image file's path in the form that its patterns match."""
    if not directory.is_dir():
        raise DataError(f"{directory} is not a directory")
    # The directory's own name is part of each path, so that FIVES/test works as well as FIVES.
    paths = {
        path: (path.parent.relative_to(directory.parent) / get_stem(path)).as_posix().lower()
        for path in find_images(directory)
    }
    layouts = [layout for layout in LAYOUTS if match_files(layout.label_pattern, paths)]
    if not layouts:
        raise DataError(
            f"{directory} contains no annotations in a known layout: expected CHASE_DB1, HRF, "
            "DRIVE, FIVES or STARE as published, a directory with images/ and masks/, "
            "a study with final labels, or the output of `export`"
        )
    if len(names := [layout.name for layout in layouts if layout.name]) > 1:
        raise DataError(f"{directory} contains {' and '.join(names)}: give each one's directory")
    return layouts[0], paths


def _pair_files(
    directory: Path, layout: Layout, paths: Mapping[Path, str], split: Split
) -> tuple[list[Sample], list[str]]:
    """Return the samples of `split`, and an error message for each file without a partner."""
    identifiers = match_files(layout.image_pattern, paths)

    def select_files(pattern: str) -> dict[Path, PurePath]:
        # Within one split of a published data set, file names are unique in any directory.
        return {
            path: PurePath(path.name) if layout.name else path.relative_to(directory)
            for path, identifier in match_files(pattern, paths).items()
            if layout.get_split(identifier) in (split, None)
        }

    images = select_files(layout.image_pattern)
    labels = pair_masks(images, select_files(layout.label_pattern))
    fov_masks = pair_masks(images, select_files(layout.fov_pattern), FOV_NAMING)
    errors = [f"{path} has no photograph" for path in labels.unpaired_masks]
    samples = []
    for image in sorted(images, key=identifiers.__getitem__):
        if candidates := labels.ambiguous.get(image) or fov_masks.ambiguous.get(image):
            errors.append(f"{image}: {describe_ambiguity(candidates)}")
        elif image not in labels.masks:
            errors.append(f"{image} has no annotation")
        else:
            samples.append(
                Sample(
                    dataset=layout.name or directory.name,
                    name="-".join(images[image].parts),
                    image=image,
                    label=labels.masks[image],
                    fov=fov_masks.masks.get(image),
                    subject=layout.get_subject(identifiers[image]),
                    group=layout.get_group(identifiers[image]),
                )
            )
    return samples, errors
