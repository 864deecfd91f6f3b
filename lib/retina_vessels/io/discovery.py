"""Find image files, by extension or else by content."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from retina_vessels.io.signatures import SIGNATURE_BYTES, is_image_header

logger = logging.getLogger(__name__)

# Compound suffixes come first, so that the stem of `a.nii.gz` is `a`.
SUFFIXES = (
    *(".seg.nrrd", ".nii.gz", ".ppm.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd", ".dcm"),
    *(".dicom", ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".ppm"),
    *(".pgm", ".pnm", ".gif", ".webp", ".jp2", ".j2k", ".jpf", ".jpx", ".avif"),
)
# These are listed so that each gets an error message. Several look like TIFF, but hold a mosaic.
CAMERA_RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")
_LISTED_SUFFIXES = (*SUFFIXES, *CAMERA_RAW_SUFFIXES, ".heic", ".heif", ".jxl")
_SYSTEM_NAMES = {"thumbs.db", "dicomdir", "__macosx", "@eadir", "$recycle.bin"}


def get_suffix(name: str | PurePath) -> str:
    """Return the supported image extension of `name` in lower case, or an empty string."""
    lower_name = str(name).lower()
    return next((suffix for suffix in SUFFIXES if lower_name.endswith(suffix)), "")


def get_stem(path: PurePath) -> str:
    """Return the name without its image extension. Other dots stay, as in DICOM's `1.2.840.1`."""
    return path.name[: len(path.name) - len(get_suffix(path.name))]


def is_hidden(name: str) -> bool:
    """Whether `name` is a dot file or an operating system's own file or directory."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def find_images(
    root: Path,
    skip: Callable[[os.DirEntry[str]], bool] = lambda _: False,
    report: Callable[[str], None] = logger.warning,
) -> list[Path]:
    """List the image files below `root` in sorted order, those in unsupported formats included.

    Symbolic links are followed, each directory is visited once, and hidden entries are skipped.

    Args:
        root: the directory to search.
        skip: called with every file and directory that is not hidden; True excludes it.
        report: called with a message for each directory that cannot be listed.
    """
    return sorted(Path(entry.path) for entry in walk_images(root, skip, report))


def walk_images(
    root: Path,
    skip: Callable[[os.DirEntry[str]], bool] = lambda _: False,
    report: Callable[[str], None] = logger.warning,
) -> Iterator[os.DirEntry[str]]:
    """Yield the directory entries of `find_images`'s result, unsorted."""
    directories, visited = [str(root)], set()
    while directories:
        directory = directories.pop()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        try:
            entries = list(os.scandir(directory))
        except OSError as error:
            report(f"{directory} is skipped: {error.strerror}")
            continue
        for entry in entries:
            if is_hidden(entry.name) or skip(entry):
                continue
            if entry.is_dir():
                # Links are visited last, so that a directory is listed under its own name.
                directories.insert(0 if entry.is_symlink() else len(directories), entry.path)
            elif entry.is_file() and (
                entry.name.lower().endswith(_LISTED_SUFFIXES) or _has_image_content(Path(entry))
            ):
                yield entry


def _has_image_content(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_image_header(file.read(SIGNATURE_BYTES))
    except OSError:
        return False
