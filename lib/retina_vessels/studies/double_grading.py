"""Select the photographs that go to a second grader, and list their state."""

import random
from dataclasses import dataclass

from retina_vessels.errors import StudyError
from retina_vessels.studies.masking import LabelPair, get_label_pair, list_first_graders
from retina_vessels.studies.records import FINAL, Record
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.index import Index
from retina_vessels.studies.storage.record_store import RecordStore


@dataclass(frozen=True)
class DoubleGradingStatus:
    """A study's double grading.

    Attributes:
        fraction: of the finished labels, those that go to a second grader.
        awaiting_second: the records that have only their first label.
        pairs: the records that have both labels, with those.
        ungradable: the selected records that have a label, but were then marked ungradable.
    """

    fraction: float
    awaiting_second: list[Record]
    pairs: list[tuple[Record, LabelPair]]
    ungradable: list[Record]


class DoubleGrading:
    """Masked double grading. `RecordStore` selects among the labels that arrive later."""

    def __init__(self, directory: StudyDirectory, index: Index, records: RecordStore) -> None:
        self._directory, self._index, self._records = directory, index, records

    def get_status(self) -> DoubleGradingStatus:
        """Return the fraction, and the selected photographs at each stage."""
        self._directory.reload_settings()
        selected = [row.record for row in self._index.list_double_graded_rows()]
        records = [record for record in selected if not record.ungradable]
        return DoubleGradingStatus(
            self._directory.settings.double_grading_fraction,
            [record for record in records if list_first_graders(record)],
            [(record, pair) for record in records if (pair := get_label_pair(record))],
            [record for record in selected if record.ungradable and FINAL in record.labels],
        )

    def count_awaiting_second(self) -> int:
        """Count the photographs that have only their first label, without reading their records."""
        return self._index.count_awaiting_second()

    def set_fraction(self, fraction: float) -> None:
        """Set the fraction of the finished labels, present and future, that are graded twice.

        Present labels are selected or released at random. One with a second label stays selected.

        Raises:
            StudyError: `fraction` is not from 0 to 1.
        """
        if not 0 <= fraction <= 1:
            raise StudyError(f"expected a fraction from 0 to 1, got {fraction}")
        directory = self._directory
        with directory.locked():
            directory.reload_settings()
            changes = {"double_grading_fraction": fraction}
            directory.save_settings(directory.settings.model_copy(update=changes))
            labelled = [r for row in self._index.list_rows() if FINAL in (r := row.record).labels]
            deficit = round(fraction * len(labelled)) - sum(r.double_graded for r in labelled)
            if deficit > 0:
                candidates = [r for r in labelled if not r.double_graded and not r.ungradable]
            else:
                candidates = [record for record in labelled if list_first_graders(record)]
            for record in random.sample(candidates, min(abs(deficit), len(candidates))):
                with self._records.open_transaction(record.id) as transaction:
                    transaction.record.double_graded = deficit > 0
