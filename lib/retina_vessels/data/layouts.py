"""The directory layouts of the supported data sets, with their splits and subjects."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    """Which files of a data set are photographs, vessel masks and field-of-view masks.

    The patterns match a lower-case path without extension, starting with the data set's directory.
    Their groups `part` (optional) and `id` form the file's identifier, `<part>:<id>`.

    Attributes:
        name: the published data set; empty for a user's own.
        image_pattern: matches the photographs.
        label_pattern: matches the vessel masks.
        fov_pattern: matches the field-of-view masks.
        get_split: maps an identifier to `train`, `test`, or None if it may be used for both.
        get_subject: maps an identifier to the person.
        get_group: maps an identifier to the diagnosis.
        has_empty_labels: the publisher's archive contains empty masks, which are skipped.
    """

    name: str
    image_pattern: str
    label_pattern: str
    fov_pattern: str = "(?!)"
    get_split: Callable[[str], str | None] = lambda _: None
    get_subject: Callable[[str], str] = lambda identifier: identifier
    get_group: Callable[[str], str] = lambda _: ""
    has_empty_labels: bool = False


def match_files(pattern: str, paths: Mapping[Path, str]) -> dict[Path, str]:
    """Return the identifier of each file whose normalised path in `paths` matches `pattern`."""
    identifiers = {}
    for path, text in paths.items():
        if match := re.fullmatch(pattern, text):
            part = match.groupdict().get("part")
            identifiers[path] = f"{part}:{match['id']}" if part else match["id"]
    return identifiers


def _get_part(identifier: str) -> str | None:
    return next((part for part in ("train", "test") if identifier.startswith(f"{part}:")), None)


_PARENTS = r"(?:.*/)?"
_ROOT_AND_PART = r"[^/]+/(?:(?P<part>train|test)/)?"
_LABEL_SUFFIX = r"[_-](?:vessels?|mask|label|manual1?|gt|seg)"
_OTHER_MASK_SUFFIX = r"_(?:vessels_overlay|vessels_probability|artery_vein|fov)"
LAYOUTS = (
    Layout(
        "CHASE_DB1",
        image_pattern=r"(?!.*(?:fov|masks?)/)" + _PARENTS + r"image_(?P<id>\d\d[lr])",
        label_pattern=_PARENTS + r"image_(?P<id>\d\d[lr])_1stho",
        fov_pattern=_PARENTS + r"(?:fov|masks?)/image_(?P<id>\d\d[lr])",
        get_split=lambda identifier: "train" if int(identifier[:2]) <= 10 else "test",
        get_subject=lambda identifier: identifier[:2],
    ),
    Layout(
        "HRF",
        image_pattern=_PARENTS + r"images/(?P<id>\d\d_(?:h|dr|g))",
        label_pattern=_PARENTS + r"manual1/(?P<id>\d\d_(?:h|dr|g))",
        fov_pattern=_PARENTS + r"mask/(?P<id>\d\d_(?:h|dr|g))_mask",
        get_split=lambda identifier: "train" if int(identifier[:2]) <= 5 else "test",
        get_group=lambda identifier: identifier[3:],
    ),
    Layout(
        "DRIVE",
        image_pattern=_PARENTS + r"images/(?P<id>\d\d)_(?:training|test)",
        label_pattern=_PARENTS + r"1st_manual/(?P<id>\d\d)_manual1",
        fov_pattern=_PARENTS + r"mask/(?P<id>\d\d)_(?:training|test)_mask",
        get_split=lambda identifier: "train" if int(identifier) > 20 else "test",
    ),
    Layout(
        "FIVES",
        image_pattern=_PARENTS + r"(?P<part>train|test)/original/(?P<id>\d+_[adgn])",
        label_pattern=_PARENTS + r"(?P<part>train|test)/ground truth/(?P<id>\d+_[adgn])",
        get_split=_get_part,
        get_group=lambda identifier: identifier[-1],
        has_empty_labels=True,
    ),
    Layout(
        "STARE",
        image_pattern=_PARENTS + r"(?P<id>im\d{4})",
        label_pattern=_PARENTS + r"(?P<id>im\d{4})\.ah",
    ),
    # images/ beside masks/ or labels/.
    Layout(
        "",
        image_pattern=_ROOT_AND_PART + r"images/(?P<id>.+)",
        label_pattern=_ROOT_AND_PART + r"(?:masks|labels)/(?P<id>.+)",
        fov_pattern=_ROOT_AND_PART + r"fov/(?P<id>.+)",
        get_split=_get_part,
    ),
    # Each mask beside its photograph, with a suffix.
    Layout(
        "",
        image_pattern=f"(?!.*(?:{_LABEL_SUFFIX}|{_OTHER_MASK_SUFFIX})$){_ROOT_AND_PART}(?P<id>.+)",
        label_pattern=f"{_ROOT_AND_PART}(?P<id>.+){_LABEL_SUFFIX}",
        fov_pattern=f"{_ROOT_AND_PART}(?P<id>.+)_fov",
        get_split=_get_part,
    ),
)
