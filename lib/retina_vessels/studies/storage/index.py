"""The SQLite index of a study's photographs and label files. It can be lost at any time."""

import json
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from retina_vessels.studies.masking import get_second_grader, list_first_graders
from retina_vessels.studies.records import ANATOMY, FINAL, Record
from retina_vessels.studies.storage.database import Database, Statement
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.image_files import ImageFinder
from retina_vessels.utils.files import normalize_name
from retina_vessels.utils.perceptual_hash import find_near_duplicates

_IS_LISTED = "signature != '' AND NOT removed"
IS_QUEUED = f"{_IS_LISTED} AND NOT labelled AND NOT ungradable AND problem IS NULL"
IS_GRADABLE = f"{_IS_LISTED} AND NOT ungradable AND problem IS NULL"
# Photographs that precede every order, labelled or not.
IS_REQUESTED = "(rejected OR first_graders IS NOT NULL)"
REGIONS_ORDER = "regions"
# The ORDER BY clause of each queue order.
ORDERS = {
    REGIONS_ORDER: "coverage_rank DESC, shuffle",
    "worst": "estimated_f1 IS NULL, estimated_f1, shuffle",
    "diverse": "diversity_rank DESC, uncertainty DESC, shuffle",
    "uncertainty": "uncertainty DESC, shuffle",
    "random": "shuffle",
    "first": "id",
}
_QUEUE_INDEXES = "".join(
    f"CREATE INDEX queue_{name} ON images (assigned_at, {order}) WHERE {IS_QUEUED};"
    for name, order in ORDERS.items()
)
_SCHEMA = f"""
CREATE TABLE images (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    path TEXT NOT NULL,
    signature TEXT NOT NULL DEFAULT '',  -- empty while the file is missing
    problem TEXT,
    assigned_at REAL NOT NULL DEFAULT 0,
    assignee TEXT,
    scorer TEXT,
    uncertainty REAL NOT NULL DEFAULT 0,
    diversity_rank INTEGER NOT NULL DEFAULT 0,
    feature_vector BLOB,
    shuffle INTEGER NOT NULL DEFAULT (random()),
    record TEXT,
    removed INTEGER NOT NULL DEFAULT 0,
    labelled INTEGER NOT NULL DEFAULT 0,
    ungradable INTEGER NOT NULL DEFAULT 0,
    unsent INTEGER NOT NULL DEFAULT 0,
    split TEXT,
    subject TEXT,
    perceptual_hash TEXT,
    problem_code TEXT,
    estimated_f1 REAL,
    coverage_rank INTEGER NOT NULL DEFAULT 0,
    rejected INTEGER NOT NULL DEFAULT 0,  -- by a cohort review, until it is labelled again
    partly_reviewed INTEGER NOT NULL DEFAULT 0,
    double_graded INTEGER NOT NULL DEFAULT 0,
    first_graders TEXT,  -- a JSON array of user names, while a second label is awaited
    second_grader TEXT  -- while the adjudication is awaited
);
CREATE INDEX by_key ON images (key);
CREATE INDEX by_path ON images (path);
CREATE INDEX by_split ON images (split, perceptual_hash) WHERE split IS NOT NULL;
CREATE INDEX by_subject ON images (subject);
{_QUEUE_INDEXES}
CREATE INDEX queue_requested ON images (assigned_at) WHERE {IS_REQUESTED};
CREATE TABLE label_files (
    path TEXT PRIMARY KEY, image TEXT NOT NULL, tag TEXT NOT NULL, signature TEXT NOT NULL
);
CREATE INDEX label_files_by_image ON label_files (image);
"""
_RECORD_COLUMNS = (
    "path, record, removed, labelled, split, subject, perceptual_hash, ungradable, unsent, "
    "partly_reviewed, double_graded, first_graders, second_grader"
)
_RECORD_VALUES = "?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15"
_STORE_RECORD = f"""
INSERT INTO images (id, key, {_RECORD_COLUMNS}) VALUES (?1, ?2, {_RECORD_VALUES})
ON CONFLICT (id) DO UPDATE SET ({_RECORD_COLUMNS}) = ({_RECORD_VALUES})
"""
_SELECT_ROWS = "SELECT id, path, signature, problem, record FROM images"


class ProblemCode(StrEnum):
    """The kinds of image problem that the study handles differently."""

    # The file could not be read. Each scan tries again.
    FILE_ACCESS = "file_access"


class Row(NamedTuple):
    """One photograph in the index.

    Attributes:
        id: its image id.
        path: its relative path.
        signature: its file's signature at the last scan; empty if the file is missing.
        problem: why it is excluded from the queue.
        stored_record: its record as JSON, if it has one.
    """

    id: str
    path: str
    signature: str
    problem: str | None
    stored_record: str | None

    @property
    def record(self) -> Record:
        """The parsed record, or an empty one."""
        if self.stored_record:
            return Record.model_validate_json(self.stored_record)
        return Record(id=self.id, path=self.path)


def get_label_file_name(image_id: str, tag: str, suffix: str) -> str:
    """Return the path of a current label, relative to labels/."""
    return f"{tag}/{image_id}{suffix}"


class Index(Database):
    """Queries and updates of the index. `finder` lists the photographs after a rebuild."""

    def __init__(self, directory: StudyDirectory, finder: ImageFinder) -> None:
        self._finder = finder
        with directory.locked():
            super().__init__(directory, _SCHEMA)
            # Index writes are not synced to disk, so a power failure may have undone the last ones.
            self._load_records()

    def find_row(self, image_id: str) -> Row | None:
        """Return the row with this id or, failing that, this path."""
        sql = f"{_SELECT_ROWS} WHERE id = ?1 OR path = ?1 ORDER BY id != ?1"
        return next(map(Row._make, self.fetch_rows(sql, image_id)), None)

    def find_similar_id(self, name: str) -> str | None:
        """Return the id that equals `name` except for case and Unicode normalization."""
        rows = self.fetch_rows("SELECT id FROM images WHERE key = ?", normalize_name(name))
        return rows[0][0] if rows else None

    def list_rows(self, *, listed_only: bool = True) -> list[Row]:
        """Return rows by id. Without `listed_only`, removed and missing photographs too."""
        return self._select_rows(_IS_LISTED if listed_only else "1")

    def list_unsent_rows(self) -> list[Row]:
        """Return the rows whose record awaits the archive."""
        return self._select_rows(f"unsent AND {_IS_LISTED}")

    def list_double_graded_rows(self) -> list[Row]:
        """Return the rows of the photographs that were selected for a second grader."""
        return self._select_rows(f"double_graded AND {_IS_LISTED}")

    def list_problem_rows(self, code: ProblemCode) -> list[Row]:
        """Return the rows whose problem has this code."""
        return self._select_rows("problem_code = ?", code)

    def list_files(self) -> list[tuple[str, str, str]]:
        """Return (id, path, signature) of every photograph, without reading its record."""
        return self.fetch_rows("SELECT id, path, signature FROM images")

    def list_replaced_ids(self) -> list[str]:
        """Return the ids of the records that have a `replaced_file`."""
        return self._select_ids("json_extract(record, '$.replaced_file') IS NOT NULL")

    def list_ids_without_split(self) -> list[str]:
        """Return the ids of the labelled photographs that have no split."""
        has_anatomy = f"id IN (SELECT image FROM label_files WHERE tag = '{ANATOMY}')"
        return self._select_ids(f"split IS NULL AND (labelled OR partly_reviewed OR {has_anatomy})")

    def get_label_files(self) -> dict[str, tuple[str, str]]:
        """Return (image id, signature when published) by path relative to labels/."""
        rows = self.fetch_rows("SELECT path, image, signature FROM label_files")
        return {row[0]: row[1:] for row in rows}

    def count_images(self) -> dict[str, Any]:
        """Return the counts that `Study.count_images` documents."""
        ((total, completed, partly_reviewed, flagged),) = self.fetch_rows(
            "SELECT count(*), total(labelled), total(partly_reviewed), count(problem) "
            f"FROM images WHERE {_IS_LISTED}"
        )
        tag_counts = self.fetch_rows(
            "SELECT tag, count(*) FROM label_files JOIN images ON image = id "
            "WHERE images.signature != '' GROUP BY tag"
        )
        return {
            "total": total,
            "completed": int(completed),
            "partly_reviewed": int(partly_reviewed),
            "flagged": flagged,
            "label_tags": dict(tag_counts),
        }

    def count_double_graded(self) -> tuple[int, int]:
        """Return the numbers of labelled photographs: all, and those for a second grader."""
        sql = f"SELECT count(*), total(double_graded) FROM images WHERE labelled AND {_IS_LISTED}"
        ((labelled_count, selected_count),) = self.fetch_rows(sql)
        return labelled_count, int(selected_count)

    def count_awaiting_second(self) -> int:
        """Count the photographs that await a second grader."""
        sql = f"SELECT count(first_graders) FROM images WHERE {IS_REQUESTED} AND {IS_GRADABLE}"
        return self.fetch_rows(sql)[0][0]

    def count_splits(self) -> dict[str, int]:
        """Return the number of photographs in each split."""
        sql = "SELECT split, count(*) FROM images WHERE split IS NOT NULL GROUP BY 1"
        return dict(self.fetch_rows(sql))

    def find_related_splits(self, record: Record, paths: Iterable[str]) -> set[str]:
        """Return the splits of copies of the photograph, of its DICOM patient, and of `paths`."""
        splits = set()
        if record.perceptual_hash:
            rows = self.fetch_rows(
                "SELECT perceptual_hash, split FROM images "
                "WHERE split IS NOT NULL AND perceptual_hash IS NOT NULL"
            )
            duplicates = find_near_duplicates(record.perceptual_hash, [row[0] for row in rows])
            splits = {rows[index][1] for index in duplicates}
        for column, value in (("subject", record.metadata.subject), *(("path", p) for p in paths)):
            rows = self.fetch_rows(f"SELECT split FROM images WHERE {column} = ?", value)
            splits |= {split for (split,) in rows if split}
        return splits

    def add_image(self, image_id: str, path: str, signature: str) -> None:
        """Insert one photograph under a given id."""
        self._insert_images([(image_id, path, signature)])

    def add_new_images(self, signatures: Mapping[str, str]) -> None:
        """Insert, with new ids, those photographs of {path: signature} that are not indexed."""
        files = self.list_files()
        new_paths = signatures.keys() - {path for _, path, _ in files}
        ids = self._finder.assign_ids(new_paths, (image_id for image_id, _, _ in files))
        self._insert_images((image_id, path, signatures[path]) for path, image_id in ids.items())

    def delete_image(self, image_id: str) -> None:
        """Delete the row of a photograph that has no stored record."""
        self.execute_transaction(("DELETE FROM images WHERE id = ?", [(image_id,)]))

    def set_signatures(self, signatures: Mapping[str, str]) -> None:
        """Set signatures by id. A changed file loses its problem and its scores."""
        rows = [(signature, image_id) for image_id, signature in signatures.items()]
        self.execute_transaction(
            (
                "UPDATE images SET signature = ?1, problem = NULL, problem_code = NULL, "
                "scorer = NULL, uncertainty = 0, diversity_rank = 0, feature_vector = NULL, "
                "estimated_f1 = NULL, coverage_rank = 0 WHERE id = ?2 AND signature != ?1",
                rows,
            ),
            ("DELETE FROM images WHERE id = ?2 AND ?1 = '' AND record IS NULL", rows),
        )

    def set_problem(self, image_id: str, problem: str | None, code: ProblemCode | None) -> None:
        """Set or clear a problem. Without `code`, a problem keeps the code that it has."""
        sql = (
            "UPDATE images SET problem = ?1, "
            "problem_code = iif(?1 IS NULL, NULL, coalesce(?3, problem_code)) "
            "WHERE id = ?2 AND problem IS NOT ?1"
        )
        self.execute_transaction((sql, [(problem, image_id, code)]))

    def release_image(self, image_id: str, is_finished: bool) -> None:
        """Clear a photograph's assignment and, if `is_finished`, its rejection."""
        sql = (
            "UPDATE images SET assignee = NULL, assigned_at = 0, rejected = rejected AND NOT ?2 "
            "WHERE id = ?1"
        )
        self.execute_transaction((sql, [(image_id, is_finished)]))

    def store_record(self, record: Record, label_signatures: Mapping[str, str]) -> None:
        """Store `record`, with the signature of each tag's file in labels/."""
        self.execute_transaction(*_build_record_statements([record], label_signatures))

    def _select_rows(self, condition: str, *parameters: Any) -> list[Row]:
        sql = f"{_SELECT_ROWS} WHERE {condition} ORDER BY id"
        return list(map(Row._make, self.fetch_rows(sql, *parameters)))

    def _select_ids(self, condition: str) -> list[str]:
        return [row[0] for row in self.fetch_rows(f"SELECT id FROM images WHERE {condition}")]

    def _insert_images(self, files: Iterable[tuple[str, str, str]]) -> None:
        sql = "INSERT OR IGNORE INTO images (key, id, path, signature) VALUES (?, ?, ?, ?)"
        self.execute_transaction((sql, [(normalize_name(file[0]), *file) for file in files]))

    def _populate_tables(self) -> None:
        records = self._load_records()
        signatures = self._finder.find_images()
        # With the record's own signature, the next scan notices a file that has changed.
        self.set_signatures(
            {r.id: r.signature or signatures[r.path] for r in records if r.path in signatures}
        )
        self.add_new_images(signatures)

    def _load_records(self) -> list[Record]:
        """Make the index agree with the record files, and return the records that it lacked."""
        indexed = dict(self.fetch_rows("SELECT id, record FROM images WHERE record IS NOT NULL"))
        records = self._directory.recover_records()
        stale = [r for r in records if indexed.pop(r.id, None) != r.model_dump_json()]
        for image_id in list(filter(self._directory.has_damaged_record, indexed)):
            self._directory.write_record(Record.model_validate_json(indexed.pop(image_id)))
        lost_ids = [(image_id,) for image_id in indexed]
        self.execute_transaction(
            ("DELETE FROM images WHERE id = ?", lost_ids),
            ("DELETE FROM label_files WHERE image = ?", lost_ids),
            (
                "DELETE FROM images WHERE path = ? AND record IS NULL AND id != ?",
                [(record.path, record.id) for record in stale],
            ),
            # Without signatures, the next scan checks these records' files in labels/.
            *_build_record_statements(stale, {}),
        )
        return stale


def _build_record_statements(
    records: list[Record], label_signatures: Mapping[str, str]
) -> list[Statement]:
    label_files = [
        (get_label_file_name(r.id, tag, version.suffix), r.id, tag, label_signatures.get(tag, ""))
        for r in records
        for tag, version in r.labels.items()
    ]
    return [
        (_STORE_RECORD, list(map(_get_record_columns, records))),
        ("DELETE FROM label_files WHERE image = ?", [(record.id,) for record in records]),
        ("INSERT OR REPLACE INTO label_files VALUES (?, ?, ?, ?)", label_files),
    ]


def _get_record_columns(record: Record) -> tuple[Any, ...]:
    return (
        record.id,
        normalize_name(record.id),
        record.path,
        record.model_dump_json(),
        record.removed,
        FINAL in record.labels,
        record.split,
        record.metadata.subject,
        record.perceptual_hash,
        bool(record.ungradable),
        record.awaits_archive,
        bool(record.partial_label),
        record.double_graded,
        json.dumps(names) if (names := list_first_graders(record)) else None,
        get_second_grader(record),
    )
