"""`retina-vessels double-grade`, and the part of `status` that reports on double grading."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from retina_vessels.cli.console import print_message, print_table
from retina_vessels.cli.options import DEFAULT_STUDY_LOCATION, Studies, open_study

if TYPE_CHECKING:
    from retina_vessels.studies import Study


def double_grade(
    fraction: Annotated[float, Argument(help="From 0 to 1. With 0, no second label is awaited.")],
    studies: Studies = DEFAULT_STUDY_LOCATION,
) -> None:
    """Send a fraction of the finished labels to a second grader, who does not see the first."""
    study = open_study(studies)
    study.double_grading.set_fraction(fraction)
    _print_counts(study)


def print_double_grading(study: "Study") -> None:
    """Print the counts and the agreement, if the study uses double grading."""
    status = study.double_grading.get_status()
    if status.fraction or status.pairs:
        _print_counts(study)
    for record in status.ungradable:
        print_message(
            f"{record.path}: it was to be graded twice, and has a label, but is marked ungradable"
        )
    if not status.pairs:
        return
    from retina_vessels.pipelines.grader_agreement import compute_grader_agreement

    report = compute_grader_agreement(study)
    print_table(
        ["grader", "graded twice", "mean F1 with the other grader"],
        [(grader.name, grader.pair_count, f"{grader.mean_f1:.3f}") for grader in report.graders],
    )
    print_table(
        ["measure", "pairs", "ICC", "bias", "lower limit", "upper limit"],
        [
            (
                row.name,
                row.pair_count,
                *(
                    "" if value is None else f"{value:.3g}"
                    for value in (row.icc, row.bias, row.lower_limit, row.upper_limit)
                ),
            )
            for row in report.measures
        ],
    )
    for pair in sorted(report.pairs, key=lambda pair: pair.f1):
        if not pair.adjudicated:
            print_message(
                f"{pair.image}: awaits adjudication; F1 {pair.f1:.3f} between {pair.first_by} "
                f"and {pair.second_by}"
            )


def _print_counts(study: "Study") -> None:
    status = study.double_grading.get_status()
    adjudicated_count = sum(pair.is_adjudicated for _, pair in status.pairs)
    print_message(
        f"Double grading of {100 * status.fraction:g}%: {len(status.awaiting_second)} await a "
        f"second grader, {len(status.pairs) - adjudicated_count} await adjudication, "
        f"{adjudicated_count} adjudicated"
    )
