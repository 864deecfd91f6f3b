"""Map a manifest's column titles to metadata fields, and parse the cells of those columns."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from retina_vessels.studies.records import ImageMetadata

IMAGE_FIELD = "image"
# Wide enough for any fundus camera, and narrow enough to catch millimetres typed as micrometres.
MIN_PIXEL_SIZE_UM = 0.2
MAX_PIXEL_SIZE_UM = 200

_IMAGE = r"(fundus|retina|retinal)?(image|img|file|photo|photograph|picture)"
_SUBJECT = r"(study)?(subject|subj|patient|pat|pt|participant|person|individual|volunteer)"
_NUMBER = r"(id|identifier|no|nr|num|number|code)"
_UNIT = r"(um|μm|mm|microns?|(micro|milli)met(er|re)s?)"
_PIXEL = r"(pixel|pix|px)"
# Patterns of normalized titles, from the most specific to the least. Of several columns for one
# field the most specific is used, and the others are carried through.
_TITLE_PATTERNS = {
    IMAGE_FIELD: (
        r"(image|file|photo|photograph)(name|id|path|file)?",
        rf"{_IMAGE}s?(file)?(names?|path)?|(relative|full)?path",
        rf"{_IMAGE}{_NUMBER}",
        r"name",
    ),
    "subject": (
        r"(subject|patient|participant)(id)?",
        rf"{_SUBJECT}{_NUMBER}?|{_NUMBER}{_SUBJECT}|u?subjid|[pse]id",
        rf"(study|case|record){_NUMBER}|case|mrn|{_SUBJECT}name",
        r"id",
    ),
    "eye": (
        r"eye|laterality",
        r"(eye|image)?(side|laterality)|(study|which)eye|(eye|side)?(lr|rl|odos|osod|leftright)",
    ),
    "visit": (
        r"visit(id|date)?",
        rf"(visit|timepoint|session|wave|followup)({_NUMBER}|name|label)?",
        r"(exam|examination|study|acquisition|image|photo)?date",
    ),
    "pixel_size_um": (
        r"pixel(size|spacing).*",
        rf"(scale|resolution|calibration)?(in)?{_UNIT}(per)?{_PIXEL}|mpp|umpp"
        rf"|{_PIXEL}(size|spacing|pitch|scale|width|resolution)(in)?({_UNIT}((per)?{_PIXEL})?)?"
        rf"|(scale|resolution|spacing)(in)?{_UNIT}",
    ),
}
_EYES = {
    **dict.fromkeys(("r", "right", "righteye", "od", "re"), "right"),
    **dict.fromkeys(("l", "left", "lefteye", "os", "le"), "left"),
}
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "?", "unknown"}
_MICROMETRES_PER_UNIT = {"": 1, "um": 1, "μm": 1, "micron": 1, "microns": 1, "mm": 1000}


def normalize_cell(cell: str) -> str:
    """Return `cell` without padding, no-break spaces, zero-width spaces or full-width digits."""
    return re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFKC", cell)).strip()


def find_field_columns(titles: Sequence[str]) -> dict[str, list[int]]:
    """Return, for each field that has any, the indices of its most specific column titles."""
    normalized = [re.sub(r"[\W_]", "", normalize_cell(title).casefold()) for title in titles]
    columns: dict[str, list[int]] = {}
    for field, patterns in _TITLE_PATTERNS.items():
        for pattern in patterns:
            if indices := [i for i, title in enumerate(normalized) if re.fullmatch(pattern, title)]:
                columns[field] = indices
                break
    return columns


def name_extra_columns(titles: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """Choose the output name of each column that is carried through to a table.

    Args:
        titles: the manifest's titles.
        reserved: the table's own column names.

    Returns:
        Each title, to itself or, if it equals a reserved name in any case, to `manifest_<title>`.
    """
    titles = list(titles)
    reserved_names = {name.casefold() for name in reserved}
    used_names = reserved_names | {title.casefold() for title in titles}
    names = {}
    for title in titles:
        name = title
        if title.casefold() in reserved_names:
            while name.casefold() in used_names:
                name = f"manifest_{name}"
            used_names.add(name.casefold())
        names[title] = name
    return names


def parse_metadata(cells: Mapping[str, str], pixel_size_title: str) -> ImageMetadata:
    """Parse one row's cells, given by field. `pixel_size_title` may state the unit.

    Raises:
        ValueError: the eye or the pixel size is invalid.
    """
    # pandas writes subject 11 as 11.0 when its column has an empty cell.
    normalized = {
        field: re.sub(r"^(\d+)\.0$", r"\1", normalize_cell(cell)) for field, cell in cells.items()
    }
    values = {f: value for f, value in normalized.items() if value.lower() not in _MISSING_VALUES}
    eye = _EYES.get(re.sub(r"[.\s]", "", values.get("eye", "").lower()))
    if "eye" in values and not eye:
        raise ValueError(f"expected the eye as L, R, left, right, OS or OD, got {values['eye']!r}")
    size = values.get("pixel_size_um")
    unit = "mm" if re.search("mm|millimet", normalize_cell(pixel_size_title).lower()) else ""
    return ImageMetadata(
        subject=values.get("subject"),
        eye=eye,
        visit=values.get("visit"),
        pixel_size_um=parse_pixel_size_um(size, unit) if size else None,
    )


def parse_pixel_size_um(text: str, default_unit: str = "") -> float:
    """Parse a pixel size such as `6.5`, `6,5 µm` or `0.0065 mm` into micrometres.

    Raises:
        ValueError: `text` is no length, or is outside the range of fundus cameras.
    """
    # No pixel is a thousand micrometres wide, so a comma can only be the decimal mark.
    match = re.fullmatch(
        rf"'?\+?(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(\w*)(?:\s*/\s*{_PIXEL})?", text.casefold()
    )
    if not match or match[2] not in _MICROMETRES_PER_UNIT:
        raise ValueError(f"expected the pixel size as a number of micrometres, got {text!r}")
    factor = _MICROMETRES_PER_UNIT[match[2] or default_unit]
    size = round(float(match[1].replace(",", ".")) * factor, 6)
    if not MIN_PIXEL_SIZE_UM <= size <= MAX_PIXEL_SIZE_UM:
        raise ValueError(
            f"expected a pixel size of {MIN_PIXEL_SIZE_UM} to {MAX_PIXEL_SIZE_UM} µm, got "
            f"{text!r} ({size:g} µm): write its unit, µm or mm"
        )
    return size
