"""The names of output files and directories, which searches for photographs skip."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path, PurePath
from typing import TypeVar

from retina_vessels.io.discovery import get_stem
from retina_vessels.utils.files import normalize_name, write_atomically

Key = TypeVar("Key", bound=Hashable)

LABELS_DIRECTORY = "labels"
STUDY_DIRECTORY = "_study"
MASK_SUFFIX = "_vessels.png"
OVERLAY_SUFFIX = "_vessels_overlay.jpg"
PROBABILITY_SUFFIX = "_vessels_probability.png"
ARTERY_VEIN_SUFFIX = "_artery_vein.png"
DISC_SUFFIX = "_disc.png"
OUTPUT_SUFFIXES = (MASK_SUFFIX, OVERLAY_SUFFIX, PROBABILITY_SUFFIX, ARTERY_VEIN_SUFFIX, DISC_SUFFIX)
_MARKER_NAME = ".retina-vessels-output"


def assign_output_stems(photographs: Mapping[Key, PurePath]) -> dict[Key, str]:
    """Return a unique output stem for each relative path.

    It is the path without its extension, or with it where two paths share a stem. Names that are
    still equal on a case-insensitive file system are numbered.
    """
    stems = {key: (path.parent / get_stem(path)).as_posix() for key, path in photographs.items()}
    stem_counts = Counter(map(normalize_name, stems.values()))
    is_unique = {key: stem_counts[normalize_name(stem)] == 1 for key, stem in stems.items()}
    names: dict[Key, str] = {}
    used_names = set()
    for key in sorted(stems, key=is_unique.__getitem__):
        name = base = stems[key] if is_unique[key] else photographs[key].as_posix()
        number = 1
        while normalize_name(name) in used_names:
            number += 1
            name = f"{base} ({number})"
        used_names.add(normalize_name(name))
        names[key] = name
    return names


def mark_as_output(directory: Path) -> None:
    """Create `directory` and exclude it from searches, unless it already contains files."""
    if not directory.exists() or not any(directory.iterdir()):
        write_atomically(
            directory / _MARKER_NAME, b"Searches for photographs skip this directory.\n"
        )


def is_output_directory(directory: Path) -> bool:
    """Whether `directory` belongs to a study or was created by `mark_as_output`."""
    return directory.name.lower() in (LABELS_DIRECTORY, STUDY_DIRECTORY) or os.access(
        directory / _MARKER_NAME, os.F_OK
    )


def is_output_name(name: str) -> bool:
    """Whether `name` alone identifies an output file or a Slicer segmentation."""
    lower_name = name.lower()
    # `left_disc.png` may be a disc-centred photograph.
    return lower_name.endswith((*OUTPUT_SUFFIXES, ".seg.nrrd")) and not lower_name.endswith(
        DISC_SUFFIX
    )


def is_output_entry(entry: os.DirEntry[str]) -> bool:
    """Whether a search for photographs must skip `entry`."""
    if entry.is_dir():
        return is_output_directory(Path(entry))
    if entry.name.endswith(DISC_SUFFIX):
        return os.access(entry.path.removesuffix(DISC_SUFFIX) + ARTERY_VEIN_SUFFIX, os.F_OK)
    return is_output_name(entry.name)
