"""The tables and curves of an evaluation."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from retina_vessels.evaluation.evaluator import (
    MIN_BOOTSTRAP_SUBJECTS,
    ClassEvaluation,
    compute_confidence_intervals,
    compute_pooled_metrics,
    group_evaluations,
)
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.io.csv import write_csv

logger = logging.getLogger(__name__)


def build_pooled_rows(evaluations: Sequence[ClassEvaluation], style: str) -> list[dict[str, Any]]:
    """Return a row for each data set, class and metric, with its value and 95% interval.

    For a single subject, `low` and `high` are None and a warning is logged.
    """
    rows = []
    for (dataset, class_name), group in group_evaluations(evaluations).items():
        if not (intervals := compute_confidence_intervals(group)):
            logger.warning(
                "%s has no 95%% interval for %s: that needs at least %d subjects, and it has one",
                *(dataset, class_name, MIN_BOOTSTRAP_SUBJECTS),
            )
        for name, value in compute_pooled_metrics(group).items():
            low, high = intervals.get(name, (None, None))
            row = {"dataset": dataset, "metric": name, "value": value, "low": low, "high": high}
            rows.append(row | _get_settings_columns(group[0], style))
    return rows


def write_report(
    output_directory: Path,
    evaluations: Sequence[ClassEvaluation],
    pooled_rows: Sequence[dict[str, Any]],
    style: str,
) -> None:
    """Write pooled.csv, by_image.csv, roc.png and pr.png."""
    write_csv(output_directory / "pooled.csv", pooled_rows)
    image_rows = [
        {
            "dataset": evaluation.sample.dataset,
            "image": evaluation.sample.name,
            **compute_pooled_metrics([evaluation]),
            **_get_settings_columns(evaluation, style),
        }
        for evaluation in evaluations
    ]
    write_csv(output_directory / "by_image.csv", image_rows)
    for kind, compute_curve, x_label, y_label in (
        ("roc", ProbabilityHistogram.compute_roc_curve, "1 − specificity", "sensitivity"),
        ("pr", ProbabilityHistogram.compute_pr_curve, "sensitivity", "precision"),
    ):
        figure = Figure(figsize=(5, 5), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1.01))
        for (dataset, class_name), group in group_evaluations(evaluations).items():
            histogram = ProbabilityHistogram.from_sum(item.histogram for item in group)
            area = histogram.compute_metrics(group[0].threshold)[f"{kind}_auc"]
            # Matplotlib would parse text between two dollar signs as a formula.
            label = f"area {area:.3f}: {dataset}, {class_name}".replace("$", r"\$")
            axes.plot(*compute_curve(histogram), label=label)
        axes.legend(loc="lower center")
        axes.grid(alpha=0.3)
        figure.savefig(output_directory / f"{kind}.png", dpi=130)


def _get_settings_columns(evaluation: ClassEvaluation, style: str) -> dict[str, Any]:
    return {"class": evaluation.class_name, "style": style, "threshold": evaluation.threshold}
