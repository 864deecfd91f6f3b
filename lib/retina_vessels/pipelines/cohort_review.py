"""A reviewer's decisions on a cohort's results: review.csv, and which rows it applies to."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from retina_vessels.errors import DataError, ManifestError
from retina_vessels.io.csv import encode_csv, unescape_formula
from retina_vessels.studies.manifest_columns import normalize_cell
from retina_vessels.studies.manifest_tables import read_table
from retina_vessels.types import Mask

REVIEW_NAME = "review.csv"
ACCEPTED = "accepted"
REJECTED = "rejected"
# The decision was made on another photograph, mask or name than the row now has.
OUTDATED = "outdated"
REVIEW_COLUMNS = ("image", "review", "review_reason", "review_id")
_VERDICTS = {"": "", "accept": ACCEPTED, ACCEPTED: ACCEPTED, "reject": REJECTED, REJECTED: REJECTED}
_DIGEST_LENGTH = 12
# The leading letter stops a spreadsheet from reading an id as a number or a date.
_ID_PATTERN = re.compile(f"r[0-9a-f]{{{_DIGEST_LENGTH}}}-[0-9a-f]{{{_DIGEST_LENGTH}}}")


@dataclass(frozen=True)
class Decision:
    """One row of review.csv.

    Attributes:
        image: the image's name, for readers. A spreadsheet may alter it, so it is never matched.
        verdict: `ACCEPTED`, `REJECTED`, or empty for a decision that was withdrawn.
        reason: the reviewer's text.
        extra: the cells of any other columns, by title.
    """

    image: str
    verdict: str
    reason: str = ""
    extra: Mapping[str, str] = field(default_factory=dict)


def compute_result_digest(fingerprint: str, masks: Iterable[Mask], landmarks: object) -> str:
    """Hash what a reviewer judges: the pixels' `fingerprint`, the masks, and `landmarks`' repr."""
    digest = hashlib.sha256(ascii((fingerprint, landmarks)).encode())
    for mask in masks:
        digest.update(np.packbits(mask).data)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def make_review_id(name: str, result_digest: str) -> str:
    """Return the id under which a decision on this image name and result is stored."""
    name_digest = hashlib.sha256(ascii(unicodedata.normalize("NFC", name)).encode()).hexdigest()
    return f"r{result_digest}-{name_digest[:_DIGEST_LENGTH]}"


def read_decisions(path: Path) -> dict[str, Decision]:
    """Read a review file, as report.html or a spreadsheet saved it, by review id.

    Raises:
        DataError: it is missing or malformed, or has two different decisions for one id.
    """
    if not path.is_file():
        raise DataError(f"expected a review file saved from report.html, got {path}")
    try:
        header, rows = read_table(path, str(path))
        numbered_rows = list(rows)
    except ManifestError as error:
        raise DataError(f"the review file cannot be read: {error}") from error
    titles = [_normalize_title(title) for title in header]
    if any(titles.count(column) != 1 for column in REVIEW_COLUMNS):
        raise DataError(f"{path}: expected the columns {REVIEW_COLUMNS} once each, got {header}")
    decisions: dict[str, Decision] = {}
    for line_number, cells in numbered_rows:
        if not normalize_cell("".join(cells)) or list(map(_normalize_title, cells)) == titles:
            continue
        try:
            review_id, decision = _parse_row(dict(zip(titles, cells, strict=False)))
            if decisions.setdefault(review_id, decision).verdict != decision.verdict:
                raise ValueError(f"{decision.image!r} has another decision on an earlier line")
        except ValueError as error:
            raise DataError(f"{path}, line {line_number}: {error}") from error
    return decisions


def merge_decisions(
    earlier: Mapping[str, Decision], later: Mapping[str, Decision]
) -> dict[str, Decision]:
    """Return both sets of decisions. `later` wins, but keeps the other columns of `earlier`."""
    merged = dict(earlier)
    for review_id, decision in later.items():
        extra = {**merged.get(review_id, decision).extra, **decision.extra}
        merged[review_id] = Decision(decision.image, decision.verdict, decision.reason, extra)
    return merged


def encode_decisions(decisions: Mapping[str, Decision]) -> bytes:
    """Encode `decisions` as review.csv."""
    extra_titles = dict.fromkeys(title for each in decisions.values() for title in each.extra)
    rows = (
        dict(zip(REVIEW_COLUMNS, (each.image, each.verdict, each.reason, review_id), strict=True))
        | dict(each.extra)
        for review_id, each in decisions.items()
    )
    return encode_csv([*REVIEW_COLUMNS, *extra_titles], rows)


def find_outdated_decisions(
    decisions: Mapping[str, Decision], review_ids: Iterable[str]
) -> dict[str, Decision]:
    """Find the current results that have no decision, although an earlier form of them had one.

    An earlier form has the same name and another result, or the same result and a name that has
    left the cohort. Of several, the last in `decisions` counts.

    Returns:
        The earlier decision, by current review id.
    """
    parts = {review_id: review_id.split("-") for review_id in review_ids}
    current_names = {name_digest for _, name_digest in parts.values()}
    earlier = {}
    for review_id, decision in decisions.items():
        result_digest, name_digest = review_id.split("-")
        earlier[name_digest if name_digest in current_names else result_digest] = decision
    candidates = {
        review_id: earlier.get(name_digest) or earlier.get(result_digest)
        for review_id, (result_digest, name_digest) in parts.items()
        if review_id not in decisions
    }
    return {review_id: each for review_id, each in candidates.items() if each and each.verdict}


def count_unmatched_decisions(decisions: Mapping[str, Decision], review_ids: Iterable[str]) -> int:
    """Count the decisions that share neither their name nor their result with a current row."""
    digests = {digest for review_id in review_ids for digest in review_id.split("-")}
    return sum(
        bool(decision.verdict) and digests.isdisjoint(review_id.split("-"))
        for review_id, decision in decisions.items()
    )


def _normalize_title(title: str) -> str:
    """Return a title of `REVIEW_COLUMNS` in its own spelling, and any other one unchanged."""
    normalized = re.sub(r"[\s_-]+", "_", normalize_cell(title).casefold())
    return normalized if normalized in REVIEW_COLUMNS else title


def _parse_row(cells: dict[str, str]) -> tuple[str, Decision]:
    cells = {title: unescape_formula(cell) for title, cell in cells.items() if title}
    image, verdict, reason, review_id = (cells.pop(column, "") for column in REVIEW_COLUMNS)
    normalized_id = normalize_cell(review_id).casefold()
    if not _ID_PATTERN.fullmatch(normalized_id):
        raise ValueError(
            f"expected a review_id from report.html or measurements.csv, got {review_id!r}"
        )
    normalized_verdict = _VERDICTS.get(normalize_cell(verdict).casefold())
    if normalized_verdict is None:
        raise ValueError(f"expected review to be {ACCEPTED}, {REJECTED} or empty, got {verdict!r}")
    return normalized_id, Decision(image.strip(), normalized_verdict, reason.strip(), cells)
