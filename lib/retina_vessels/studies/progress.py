"""The number of labels and ungradable marks by each grader."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from retina_vessels.studies.masking import get_label_pair
from retina_vessels.studies.records import FINAL, Record


@dataclass
class GraderProgress:
    """One grader's counts, and the time of their latest label or mark."""

    labels: int = 0
    partial_labels: int = 0
    ungradable: int = 0
    latest: datetime | None = None

    def update_latest(self, created_at: datetime) -> None:
        """Advance `latest` to `created_at`, if that is later."""
        self.latest = max(created_at, self.latest or created_at)


def compute_grader_progress(records: Iterable[Record]) -> dict[str, GraderProgress]:
    """Return the progress by user name. A restored label counts for the user who drew it.

    A photograph that was graded twice counts for both graders, and not for its adjudicator.
    """
    progress: dict[str, GraderProgress] = defaultdict(GraderProgress)
    for record in records:
        pair = get_label_pair(record)
        finished = [pair.first, pair.second] if pair else [record.labels.get(FINAL)]
        for label in filter(None, [*finished, record.partial_label]):
            submission = record.get_first_submission(label)
            if label.reviewed_regions:
                progress[submission.user_name].partial_labels += 1
            else:
                progress[submission.user_name].labels += 1
            progress[submission.user_name].update_latest(submission.created_at)
        if mark := record.ungradable:
            progress[mark.user_name].ungradable += 1
            progress[mark.user_name].update_latest(mark.created_at)
    return dict(progress)
