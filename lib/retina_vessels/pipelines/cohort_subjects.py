"""The table with one row for each subject and visit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from retina_vessels.pipelines.cohort_cache import round_value
from retina_vessels.pipelines.cohort_checks import EYES_BY_LETTER

SUBJECT_KEY_COLUMNS = ("subject", "visit", "image_count", "included_count", "eyes", "sources")
# Pixel lengths are averaged only over fields whose diameters are within this ratio.
MAX_FIELD_DIAMETER_RATIO = 1.05

Row = Mapping[str, Any]


def summarize_visit(
    rows: Sequence[Row],
    included_rows: Sequence[Row],
    measure_columns: Iterable[str],
    extra_columns: Iterable[str],
) -> dict[str, Any]:
    """Combine the rows of one subject and visit.

    Args:
        rows: all of its rows in measurements.csv.
        included_rows: those whose measures count.
        measure_columns: each is averaged over an eye's photographs, and then over the eyes.
        extra_columns: each is copied if all of its filled cells in `rows` agree.
    """
    rows_by_eye = defaultdict(list)
    for row in included_rows:
        detected_eye = EYES_BY_LETTER.get(row.get("detected_eye") or "", "unknown")
        rows_by_eye[row["eye"] or detected_eye].append(row)
    diameters = [row["field_diameter_px"] for row in included_rows] or [1]
    has_one_scale = max(diameters) <= MAX_FIELD_DIAMETER_RATIO * min(diameters)
    summary = {
        "subject": rows[0]["subject"],
        "visit": rows[0]["visit"],
        "image_count": len(rows),
        "included_count": len(included_rows),
        "eyes": "; ".join(sorted(rows_by_eye)),
        "sources": "; ".join(sorted({row["source"] for row in included_rows})),
    }
    for column in measure_columns:
        if has_one_scale or not column.endswith("_px"):
            eye_means = (
                _compute_mean(row.get(column) for row in eye_rows)
                for eye_rows in rows_by_eye.values()
            )
            summary[column] = round_value(_compute_mean(eye_means))
    for column in extra_columns:
        values = {row[column] for row in rows if row.get(column)}
        summary[column] = values.pop() if len(values) == 1 else None
    return summary


def _compute_mean(values: Iterable[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return fmean(known_values) if known_values else None
