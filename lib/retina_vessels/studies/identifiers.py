"""Image ids and label tags. Both become paths in labels/, so both are validated."""

import re
from collections.abc import Callable
from itertools import chain, count
from pathlib import PurePosixPath, PureWindowsPath

from retina_vessels.errors import StudyError
from retina_vessels.io import get_stem
from retina_vessels.io.discovery import is_hidden
from retina_vessels.io.output_paths import LABELS_DIRECTORY, STUDY_DIRECTORY
from retina_vessels.studies.records import FINAL, ORIGINAL

MAX_UPLOAD_ID_BYTES = 200
MAX_UPLOAD_DEPTH = 7
_TAG_PATTERN = re.compile(r"\w(?:[\w .-]{0,38}\w)?")
# A label of `a.seg` in .nrrd would have the file name of a label of `a` in .seg.nrrd.
_AMBIGUOUS_SUFFIX = ".seg"


def choose_image_id(path: str, is_used: Callable[[str], bool]) -> str:
    """Return `path` without its extension, as upstream MONAI Label does; with it, if in use."""
    stem = str(PurePosixPath(path).parent / get_stem(PurePosixPath(path)))
    candidates = chain((stem, path), (f"{path} ({number})" for number in count(2)))
    return next(
        c for c in candidates if not c.lower().endswith(_AMBIGUOUS_SUFFIX) and not is_used(c)
    )


def is_valid_tag(text: str) -> bool:
    """Whether `text` is a portable directory name of at most 40 characters."""
    # On Windows and macOS, `Final` would share the directory of `final`.
    is_case_variant = text != text.lower() and text.lower() in (FINAL, ORIGINAL)
    return (
        bool(_TAG_PATTERN.fullmatch(text))
        and not is_case_variant
        and not PureWindowsPath(text).is_reserved()
    )


def validate_tag(tag: str) -> None:
    """Raise `StudyError` unless `tag` is valid."""
    if not is_valid_tag(tag):
        raise StudyError(f"expected a plain name of at most 40 characters as tag, got {tag[:50]!r}")


def validate_upload_id(image_id: str) -> None:
    """Raise `StudyError` unless `image_id` is a portable relative path within the study."""
    parts = image_id.split("/")
    if len(parts) - 1 > MAX_UPLOAD_DEPTH or len(image_id.encode()) > MAX_UPLOAD_ID_BYTES:
        raise StudyError(
            f"expected an image name of at most {MAX_UPLOAD_ID_BYTES} bytes and {MAX_UPLOAD_DEPTH} "
            f"directories, got {len(image_id.encode())} and {len(parts) - 1}"
        )
    if any(
        not part
        or is_hidden(part)
        or part.endswith((".", " "))
        or re.search(r'[\\:*?"<>|\x00-\x1f\x7f]', part)
        or PureWindowsPath(part).is_reserved()
        for part in parts
    ) or image_id.lower().endswith(_AMBIGUOUS_SUFFIX):
        raise StudyError(
            f"{image_id!r} cannot name an image: no part may be empty, start or end with a dot, "
            'or hold any of \\ : * ? " < > |'
        )
    if {LABELS_DIRECTORY, STUDY_DIRECTORY} & {part.lower() for part in parts[:-1]}:
        raise StudyError(f"{image_id!r} cannot name an image: that directory is reserved")
