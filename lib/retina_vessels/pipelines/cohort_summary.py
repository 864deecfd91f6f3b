"""Count a cohort's rows for the methods paragraph, and list what its analyst must know."""

from collections import Counter

from retina_vessels.measurement.methods import (
    CohortSummary,
    PredictionSettings,
    format_photograph_count,
)
from retina_vessels.pipelines.cohort_checks import (
    MAX_FIELD_DIAMETER_UM,
    MIN_FIELD_DIAMETER_UM,
    check_eye,
    check_pixel_size,
)
from retina_vessels.pipelines.cohort_review import ACCEPTED, OUTDATED, REJECTED, REVIEW_NAME
from retina_vessels.pipelines.cohort_rows import CohortRows, Row, get_outcome

_SOURCE_NAMES = {"label": "graders' labels", "mask": "given masks", "model": "predictions"}
# Each check of a row, and the notice that counts its findings.
_CHECKS = {
    "an implausible pixel size: the field would be outside "
    f"{MIN_FIELD_DIAMETER_UM // 1000} to {MAX_FIELD_DIAMETER_UM // 1000} mm": check_pixel_size,
    "a detected eye that contradicts the listed one": check_eye,
    "a copy under another subject: see `duplicate_of`": lambda row: row["duplicate_of"],
    "an outdated review decision, which is not applied: the photograph, its name or its masks "
    "have changed": lambda row: row.get("review") == OUTDATED,
}


def summarize_cohort(rows: CohortRows) -> tuple[CohortSummary, list[str]]:
    """Return the counts of `rows`, and a notice for each finding about the table as a whole."""
    summary = CohortSummary()
    sources: Counter[str] = Counter()
    class_sources: Counter[str] = Counter()
    findings: Counter[str] = Counter()
    for row in rows.iter_report_rows():
        outcome = get_outcome(row)
        summary.outcomes[outcome] += 1
        if outcome != "failed":
            _count_row(summary, row)
        if outcome not in ("failed", REJECTED):
            sources[_SOURCE_NAMES[row["source"]]] += 1
            if class_source := row["artery_vein_source"]:
                class_sources[_SOURCE_NAMES[class_source]] += 1
            findings.update(notice for notice, check in _CHECKS.items() if check(row))
    notices = [
        f"The table mixes {' with '.join(f'{name} ({n})' for name, n in counts.items())} as its "
        f"{subject}, which can differ systematically: compare rows with the same `{column}`."
        for counts, subject, column in [
            (sources, "vessel masks", "source"),
            (class_sources, "arteries and veins", "artery_vein_source"),
        ]
        if len(counts) > 1
    ]
    notices += [f"{format_photograph_count(n)} with {notice}." for notice, n in findings.items()]
    if rows.unmatched_count:
        notices.append(
            f"Decisions in {REVIEW_NAME} that match no measured photograph: {rows.unmatched_count}."
        )
    return summary, notices


def _count_row(summary: CohortSummary, row: Row) -> None:
    """Add a measured `row` to the counts of `summary`."""
    summary.reviewed_count += row.get("review") in (ACCEPTED, REJECTED)
    if row.get("review") == REJECTED:
        summary.rejection_reasons[row["review_reason"] or ""] += 1
    if row["source"] == "model":
        settings = PredictionSettings._make(row[name] for name in PredictionSettings._fields)
        summary.predictions[settings] += 1
    else:
        summary.mask_sources[row["label_edits"] or row["source"], row["initial_model"]] += 1
    if size_source := row["pixel_size_source"]:
        summary.pixel_size_sources[size_source] += 1
    if row["artery_vein_source"] == "model":
        summary.artery_vein_versions[row["artery_vein_version"]] += 1
    summary.artery_vein_label_count += row["artery_vein_source"] == "label"
    summary.fov_mask_count += row["fov_source"] == "mask"
