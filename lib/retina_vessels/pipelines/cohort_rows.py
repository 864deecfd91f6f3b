"""Build the rows of a cohort's tables from its cached results, manifests and review."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from retina_vessels.measurement.geometry import SegmentMeasures
from retina_vessels.measurement.image_measurement import STATUS_OK, add_micrometre_columns
from retina_vessels.measurement.report import LAYERS_KEY
from retina_vessels.pipelines.cohort_cache import (
    CACHE_DIRECTORY,
    CacheKey,
    ResultCache,
    round_value,
)
from retina_vessels.pipelines.cohort_checks import check_eye, check_pixel_size, find_misfiled_copies
from retina_vessels.pipelines.cohort_columns import MEASURE_COLUMNS, SUBJECT_MEASURE_COLUMNS
from retina_vessels.pipelines.cohort_inputs import CohortInput
from retina_vessels.pipelines.cohort_review import (
    ACCEPTED,
    OUTDATED,
    REJECTED,
    Decision,
    count_unmatched_decisions,
    find_outdated_decisions,
    make_review_id,
)
from retina_vessels.pipelines.cohort_subjects import summarize_visit
from retina_vessels.studies.records import ImageMetadata

OUTDATED_REJECTION_FLAG = "an earlier result was rejected: review it again"
# The outcomes whose measures count.
INCLUDED_OUTCOMES = ("ok", ACCEPTED)

Row = dict[str, Any]


class CohortRows:
    """The rows of a finished run. They are built on demand, so that memory use stays small.

    Args:
        inputs: the rows, in order.
        keys: the cache key of each measured input, by name. The others are in `failures`.
        failures: the error of each failed input, by name.
        cache: holds the results.
        decisions: the reviewers' decisions, by review id.
        model_values: the columns that name the model, for rows whose source it is.
        extra_columns: the column of each copied manifest title.
        pixel_size_um: for the photographs whose pixel size is in no manifest or DICOM file.

    Attributes:
        label_problems: the `suspect` column's filled cells, by name.
        rejected_inputs: the photographs whose current results a reviewer rejected.
        unmatched_count: the decisions that belong to no row, and that outdate none.
    """

    def __init__(
        self,
        inputs: Sequence[CohortInput],
        keys: Mapping[str, CacheKey],
        failures: Mapping[str, str],
        cache: ResultCache,
        *,
        decisions: Mapping[str, Decision],
        model_values: Mapping[str, str],
        extra_columns: Mapping[str, str],
        pixel_size_um: float | None,
    ) -> None:
        self._inputs, self._keys, self._failures, self._cache = inputs, keys, failures, cache
        self._decisions, self._model_values = decisions, model_values
        self._extra_columns = extra_columns
        self._default_metadata = ImageMetadata(pixel_size_um=pixel_size_um)
        self._visits: dict[tuple[str, str | None], list[CohortInput]] = defaultdict(list)
        self.label_problems: dict[str, str] = {}
        self.rejected_inputs: list[CohortInput] = []
        review_ids, names, hashes, subjects = [], [], [], []
        for item in inputs:
            metadata = item.entry.metadata
            if item.name not in failures:
                summary = cache.read_summary(keys[item.name])
                metadata = metadata.merge_over(ImageMetadata(**summary.dicom_metadata))
                review_ids.append(make_review_id(item.name, summary.digest))
                if (decision := decisions.get(review_ids[-1])) and decision.verdict == REJECTED:
                    self.rejected_inputs.append(item)
                if problem := summary.values["suspect"]:
                    self.label_problems[item.name] = problem
                if metadata.subject:
                    names.append(item.name)
                    hashes.append(summary.perceptual_hash)
                    subjects.append(metadata.subject)
            if metadata.subject:
                self._visits[metadata.subject, metadata.visit].append(item)
        self._copies = {
            names[i]: names[j] for i, j in find_misfiled_copies(hashes, subjects).items()
        }
        self._outdated = find_outdated_decisions(decisions, review_ids)
        self.unmatched_count = count_unmatched_decisions(decisions, review_ids)

    def iter_report_rows(self) -> Iterator[Row]:
        """Yield each row with its flags and measures, even if it is rejected."""
        return map(self._build_row, self._inputs)

    def iter_table_rows(self) -> Iterator[Row]:
        """Yield the rows of measurements.csv, in which a rejected photograph has no measures."""
        for row in self.iter_report_rows():
            row["included"] = get_outcome(row) in INCLUDED_OUTCOMES
            if row.get("review") == REJECTED:
                row |= dict.fromkeys(MEASURE_COLUMNS)
                row["status"] = ": ".join(filter(None, [REJECTED, row["review_reason"]]))
            yield row

    def iter_segment_rows(self) -> Iterator[Row]:
        """Yield the rows of segments.csv, for all but the failed and rejected photographs."""
        names = [field.name for field in fields(SegmentMeasures)]
        for image_row in self.iter_report_rows():
            if get_outcome(image_row) in ("failed", REJECTED):
                continue
            name, pixel_size_um = image_row["image"], image_row["pixel_size_um"]
            for number, values in enumerate(self._cache.read_segments(self._keys[name]), start=1):
                row = add_micrometre_columns(dict(zip(names, values, strict=True)), pixel_size_um)
                # The cached values are rounded already.
                row |= {column: round_value(row[column]) for column in row.keys() - names}
                yield row | {"image": name, "segment": number}

    def iter_subject_rows(self) -> Iterator[Row]:
        """Yield a row for each subject and visit, in the order of their first photographs."""
        for items in self._visits.values():
            rows = list(map(self._build_row, items))
            included_rows = [row for row in rows if get_outcome(row) in INCLUDED_OUTCOMES]
            yield summarize_visit(
                rows, included_rows, SUBJECT_MEASURE_COLUMNS, self._extra_columns.values()
            )

    def _build_row(self, item: CohortInput) -> Row:
        row: Row = {self._extra_columns[k]: v for k, v in item.entry.extra.items()}
        row |= {"image": item.name, "source": item.source, "label_version": item.label_version}
        if item.source == "model":
            row |= self._model_values
        if item.name in self._failures:
            status = f"failed: {self._failures[item.name]}"
            return row | item.entry.metadata.model_dump() | {"status": status}
        key = self._keys[item.name]
        summary = self._cache.read_summary(key)
        row |= self._merge_metadata(item.entry.metadata, ImageMetadata(**summary.dicom_metadata))
        values = add_micrometre_columns(summary.values, row["pixel_size_um"])
        row |= {name: round_value(value) for name, value in values.items()}
        row |= {
            "initial_model": item.initial_model,
            "duplicate_of": self._copies.get(item.name),
            LAYERS_KEY: summary.layers | {"url": f"{CACHE_DIRECTORY}/{key.stem}"},
        }
        row["review_id"] = review_id = make_review_id(item.name, summary.digest)
        flags = [check_pixel_size(row), check_eye(row)]
        if row["duplicate_of"]:
            flags.append("also filed under another subject")
        if decision := self._decisions.get(review_id):
            row |= {"review": decision.verdict or None, "review_reason": decision.reason or None}
        elif decision := self._outdated.get(review_id):
            reason = ": ".join(filter(None, [f"was {decision.verdict}", decision.reason]))
            row |= {"review": OUTDATED, "review_reason": reason}
            flags.append(OUTDATED_REJECTION_FLAG if decision.verdict == REJECTED else None)
        if any(flags):
            own_flags = None if row["status"] == STATUS_OK else row["status"]
            row["status"] = "; ".join(filter(None, [own_flags, *flags]))
        return row

    def _merge_metadata(self, listed: ImageMetadata, dicom: ImageMetadata) -> Row:
        metadata = listed.merge_over(dicom).merge_over(self._default_metadata)
        # DICOM is first, because `listed` repeats its values for a study's labelled photograph.
        sources = {"dicom": dicom, "manifest": listed, "option": self._default_metadata}
        size = metadata.pixel_size_um
        source = next(name for name, each in sources.items() if each.pixel_size_um == size)
        return metadata.model_dump() | {"pixel_size_source": source if size else None}


def get_outcome(row: Row) -> str:
    """Return `failed`, `rejected`, `ok` or, for a flagged report row, `accepted` or `doubtful`."""
    if LAYERS_KEY not in row:
        return "failed"
    if row.get("review") == REJECTED:
        return REJECTED
    if row["status"] == STATUS_OK:
        return "ok"
    return ACCEPTED if row.get("review") == ACCEPTED else "doubtful"
