"""Measure many photographs into tables, a report and a methods paragraph."""

import contextlib
import csv
import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from retina_vessels.errors import DataError, ImageError
from retina_vessels.io.csv import iter_csv_lines
from retina_vessels.io.output_paths import mark_as_output
from retina_vessels.measurement.dictionary import (
    DICTIONARY_COLUMNS,
    SEGMENT_DEFINITIONS,
    SUBJECT_DEFINITIONS,
    iter_dictionary_rows,
)
from retina_vessels.measurement.dictionary_entry import ColumnDefinition
from retina_vessels.measurement.methods import render_methods
from retina_vessels.measurement.report import LAYERS_KEY, render_report
from retina_vessels.models.registry import get_weights_path
from retina_vessels.models.serialization import read_metadata
from retina_vessels.pipelines.cohort_cache import CACHE_DIRECTORY, ResultCache
from retina_vessels.pipelines.cohort_columns import COLUMNS, SEGMENT_COLUMNS, SUBJECT_COLUMNS
from retina_vessels.pipelines.cohort_inputs import CohortInput, CohortPlan
from retina_vessels.pipelines.cohort_review import (
    REVIEW_NAME,
    Decision,
    encode_decisions,
    merge_decisions,
    read_decisions,
)
from retina_vessels.pipelines.cohort_rows import CohortRows
from retina_vessels.pipelines.cohort_summary import summarize_cohort
from retina_vessels.pipelines.cohort_task import MeasureImageTask
from retina_vessels.studies.manifest_columns import name_extra_columns
from retina_vessels.utils.files import Content, write_files_atomically
from retina_vessels.utils.parallel import get_threads_per_item, map_unordered

TABLE_NAME = "measurements.csv"
SEGMENT_TABLE_NAME = "segments.csv"
# Not subjects.csv, which the output directory may hold as the user's own list.
SUBJECT_TABLE_NAME = "subject_measurements.csv"
DICTIONARY_NAME = "measurements_dictionary.csv"
METHODS_NAME = "measurements_methods.txt"
REPORT_NAME = "report.html"
# A run that would lose more of an existing table's usable rows needs `overwrite`.
MAX_LOST_ROW_FRACTION = 0.5


@dataclass(frozen=True)
class CohortResult:
    """The result of `CohortRun.write_outputs`.

    Attributes:
        counts: the rows by outcome, as in `CohortSummary.outcomes`.
        notices: the findings about the table as a whole.
        rejected_inputs: the photographs that a reviewer rejected, in the table's order.
    """

    counts: Counter[str]
    notices: list[str]
    rejected_inputs: list[CohortInput]


@contextlib.contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Reserve `output_directory` for one `CohortRun`. The lock ends with the process.

    Raises:
        DataError: another process is measuring into it.
    """
    mark_as_output(output_directory / CACHE_DIRECTORY)
    try:
        lock = FileLock(output_directory / CACHE_DIRECTORY / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise DataError(
            f"another `measure` run is writing to {output_directory}: wait until it ends, or "
            "give another --out"
        ) from error
    with lock:
        yield


class CohortRun:
    """One resumable run of `measure`. Use it inside `lock_output_directory`.

    Args:
        plan: what to measure.
        task: how to measure it.
        output_directory: receives the tables, the report and the cache.
        pixel_size_um: for the photographs whose pixel size is in no manifest or DICOM file.
        overwrite: replace an existing table even if most of its usable rows would be lost.
        review_files: decisions to merge into the output directory's review.csv; the last wins.

    Attributes:
        pending_inputs: the inputs that have no cached result.
        failures: the error of each failed input so far, by name.

    Raises:
        DataError: the plan lacks most photographs or masks of the existing table, or a review
            file is malformed.
    """

    def __init__(
        self,
        plan: CohortPlan,
        task: MeasureImageTask,
        output_directory: Path,
        pixel_size_um: float | None = None,
        *,
        overwrite: bool = False,
        review_files: Sequence[Path] = (),
    ) -> None:
        self._inputs, self._task, self._directory = plan.inputs, task, output_directory
        self._pixel_size_um, self._review_files = pixel_size_um, review_files
        reserved_columns = [*COLUMNS, *SUBJECT_COLUMNS, LAYERS_KEY]
        self._extra_columns = name_extra_columns(plan.extra_titles, reserved_columns)
        # A malformed review file is refused before anything is measured.
        self._read_decisions()
        self._cache = ResultCache(output_directory / CACHE_DIRECTORY)
        self._keys = {item.name: task.compute_cache_key(item) for item in plan.inputs}
        self._protected_names = (
            set() if overwrite else _read_usable_names(output_directory / TABLE_NAME)
        )
        self.failures = {item.name: item.error for item in plan.inputs if item.error}
        self._check_row_loss(self._keys.keys() - self.failures.keys(), self.failures)
        self.pending_inputs = [
            item
            for item in plan.inputs
            if not item.error and not self._cache.has_result(self._keys[item.name])
        ]

    def measure_pending(self, scheduler: str | None = None) -> Iterator[str]:
        """Measure `pending_inputs`, locally or on a Dask `scheduler`. Yield each finished name."""
        task = self._task.with_threads(get_threads_per_item(len(self.pending_inputs), scheduler))
        for item, result in map_unordered(task, self.pending_inputs, scheduler):
            if isinstance(result, ImageError):
                is_photograph = result.file_name == item.path.name
                self.failures[item.name] = result.reason if is_photograph else str(result)
            else:
                self._cache.write_result(self._keys[item.name], result)
            yield item.name

    def write_outputs(self) -> CohortResult:
        """Write the tables, the report, the data dictionary and the methods paragraph.

        Raises:
            DataError: most usable rows of the existing table are now failed or suspect.
        """
        model, decisions = self._task.model, self._read_decisions()
        rows = CohortRows(
            self._inputs,
            self._keys,
            self.failures,
            self._cache,
            decisions=decisions,
            model_values={
                "model": model.name,
                "model_version": model.version,
                "model_sha256": "+".join(model.digests),
            },
            extra_columns=self._extra_columns,
            pixel_size_um=self._pixel_size_um,
        )
        problems = self.failures | rows.label_problems
        usable_names = self._keys.keys() - problems.keys()
        self._check_row_loss(usable_names, problems)
        summary, notices = summarize_cohort(rows)
        summary.architectures = tuple(
            dict.fromkeys(
                read_metadata(get_weights_path(member)).config.network.architecture
                for member in model.members
            )
        )
        contents: dict[str, Content] = {
            **self._encode_tables(rows),
            METHODS_NAME: render_methods(summary, notices).encode(errors="replace"),
            REPORT_NAME: render_report(
                [*COLUMNS, *self._extra_columns.values()],
                rows.iter_report_rows(),
                decisions={key: (d.image, d.verdict, d.reason) for key, d in decisions.items()},
                notices=notices,
            ),
        }
        if self._review_files:
            contents[REVIEW_NAME] = encode_decisions(decisions)
        write_files_atomically({self._directory / name: data for name, data in contents.items()})
        self._cache.prune_results(self._keys.values(), [self._keys[name] for name in usable_names])
        return CohortResult(summary.outcomes, notices, rows.rejected_inputs)

    def _read_decisions(self) -> dict[str, Decision]:
        stored = self._directory / REVIEW_NAME
        paths = [*filter(Path.exists, [stored]), *self._review_files]
        return functools.reduce(merge_decisions, map(read_decisions, paths), {})

    def _encode_tables(self, rows: CohortRows) -> dict[str, Content]:
        """Return the content of the three tables and of their data dictionary, by file name."""
        copied = {
            column: ColumnDefinition("", f"Copied from the manifest's column {title!r}")
            for title, column in self._extra_columns.items()
        }
        tables = {
            # First, since it is the file that a spreadsheet on Windows most likely has locked.
            TABLE_NAME: ([*COLUMNS, *copied], copied, rows.iter_table_rows()),
            SEGMENT_TABLE_NAME: (SEGMENT_COLUMNS, SEGMENT_DEFINITIONS, rows.iter_segment_rows()),
            SUBJECT_TABLE_NAME: (
                [*SUBJECT_COLUMNS, *copied],
                SUBJECT_DEFINITIONS | copied,
                rows.iter_subject_rows(),
            ),
        }
        contents: dict[str, Content] = {}
        dictionary_rows: list[dict[str, str]] = []
        for name, (columns, definitions, table_rows) in tables.items():
            contents[name] = iter_csv_lines(columns, table_rows)
            dictionary_rows += iter_dictionary_rows(name, columns, definitions)
        return contents | {DICTIONARY_NAME: iter_csv_lines(DICTIONARY_COLUMNS, dictionary_rows)}

    def _check_row_loss(self, usable_names: Collection[str], problems: dict[str, str]) -> None:
        lost_names = self._protected_names - set(map(_strip_escape, usable_names))
        if len(lost_names) > MAX_LOST_ROW_FRACTION * len(self._protected_names):
            example = min(lost_names)
            raise DataError(
                f"{self._directory / TABLE_NAME} was not replaced, since {len(lost_names)} of its "
                f"{len(self._protected_names)} measured photographs would be lost ({example}: "
                f"{problems.get(example, 'not usable in this run')}). Check the paths and "
                "--masks, or give another --out, or --overwrite"
            )


def _read_usable_names(table: Path) -> set[str]:
    """Return the images of an existing table that have measures, and no suspect mask."""
    if not table.is_file():
        return set()
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {
            _strip_escape(row["image"])
            for row in csv.DictReader(file)
            if row.get("image") and row.get("vessel_density") and not row.get("suspect")
        }


def _strip_escape(name: str) -> str:
    """Remove the apostrophe that the table has before a name that looks like a formula."""
    return name.lstrip("'")
