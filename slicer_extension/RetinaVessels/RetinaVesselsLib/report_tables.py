"""The model's improvement and the graders' agreement, as Qt rich text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any

MAX_VERSION_COUNT = 8
MAX_BAR_LENGTH = 10
# The gain of a full bar is at least this, so that a negligible gain looks negligible.
MIN_FULL_BAR_GAIN = 0.02
_METRIC_TITLES = {"f1": "F1 gain", "corrected_f1": "Gain at edits"}


def format_improvement(progress: dict[str, Any]) -> str:
    """Format the reply of GET /versions/{model}/progress, with a bar for each recent version."""
    versions = progress["versions"][-MAX_VERSION_COUNT:]
    if not versions:
        return ""
    full_gain = max(MIN_FULL_BAR_GAIN, *(row["gain"] for row in versions))
    rows = [
        (
            f"{row['version']}{_describe_role(row)}",
            row["image_count"],
            row["region_count"],
            f"{row['gain']:+.3f}",
            "█" * round(MAX_BAR_LENGTH * row["gain"] / full_gain),
        )
        for row in versions
    ]
    titles = "Version", "Images", "Regions", _METRIC_TITLES[progress["metric"]], ""
    return _format_table(titles, rows) + f"<p>{html.escape(progress['message'])}</p>"


def format_agreement(report: dict[str, Any]) -> str:
    """Format the reply of GET /double-grading/agreement, by grader and by measure."""
    if not report["pairs"]:
        return "No image has two labels yet."
    graders = [
        (row["name"], row["pair_count"], f"{row['mean_f1']:.3f}") for row in report["graders"]
    ]
    measures = [
        (
            row["name"],
            f"{row['icc']:.2f}",
            "–" if row["bias"] is None else f"{row['bias']:+.3g}",
        )
        for row in report["measures"]
        if row["icc"] is not None
    ]
    return _format_table(("Grader", "Pairs", "Mean F1"), graders) + (
        _format_table(("Measure", "ICC", "Second − first"), measures)
        if measures
        else "<p>The agreement by measure needs at least 3 pairs.</p>"
    )


def _describe_role(row: dict[str, Any]) -> str:
    return ", serving" if row["serving"] else "" if row["promoted"] else ", not promoted"


def _format_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Every cell is escaped: a grader's name is text that a user chose."""

    def format_row(tag: str, cells: Sequence[Any]) -> str:
        template = f'<{tag} align="left" style="padding-right: 10px">{{}}</{tag}>'
        return f"<tr>{''.join(template.format(html.escape(str(cell))) for cell in cells)}</tr>"

    body = "".join(format_row("td", row) for row in rows)
    return f"<table>{format_row('th', titles)}{body}</table>"
