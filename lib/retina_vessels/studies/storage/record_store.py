"""The only code that changes a photograph's record and its files in labels/."""

import hashlib
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from retina_vessels.errors import ImageError, NotFoundError, StudyError
from retina_vessels.io import get_suffix
from retina_vessels.studies.image_cache import PhotographCache
from retina_vessels.studies.metadata import extract_dicom_metadata
from retina_vessels.studies.records import (
    FINAL,
    PARTIAL,
    SECOND,
    SUBMITTED_TAGS,
    FileIdentity,
    LabelVersion,
    Record,
)
from retina_vessels.studies.splits import SplitAssigner
from retina_vessels.studies.storage.directory import StudyDirectory, encode_record
from retina_vessels.studies.storage.index import Index, get_label_file_name
from retina_vessels.utils.files import compute_sha256, get_file_signature, write_files_atomically
from retina_vessels.utils.perceptual_hash import compute_perceptual_hash

logger = logging.getLogger(__name__)


@dataclass
class Transaction:
    """A record being changed, and new files for its history directory by name."""

    record: Record
    files: dict[str, bytes] = field(default_factory=dict)

    def add_file(self, content: bytes, suffix: str) -> str:
        """Add a file and return its name, which is its hash, so that none is ever overwritten."""
        name = hashlib.sha256(content).hexdigest() + suffix
        self.files[name] = content
        return name


class RecordStore:
    """Writes a transaction in this order: history, labels/, the record, the index.

    A crash at any step leaves every acknowledged label intact. The next scan finds that labels/
    disagrees with the record or the index, and reconciles them.
    """

    def __init__(
        self,
        directory: StudyDirectory,
        index: Index,
        splits: SplitAssigner,
        photographs: PhotographCache,
    ) -> None:
        self._directory, self._index = directory, index
        self._splits, self._photographs = splits, photographs

    def read_stored_record(self, image_id: str) -> Record:
        """Return a record by id or path as it is stored, or raise `NotFoundError`."""
        if not (row := self._index.find_row(image_id)):
            raise NotFoundError(f"the study has no image {image_id!r}")
        return self._directory.read_record(row.id) or row.record

    def get_record(self, image_id: str, *, include_removed: bool = False) -> Record:
        """Return a record, updated in memory for the file's current content."""
        record = self.read_stored_record(image_id)
        is_present = self._directory.locate(record.path).is_file()
        if (record.removed or not is_present) and not include_removed:
            state = "was deleted, and can be restored" if is_present else "is missing from disk"
            raise NotFoundError(f"the image {record.id!r} {state}")
        if record.is_tracked:
            self.update_identity(record)
        return record

    @contextmanager
    def open_transaction(self, image_id: str, new_path: str | None = None) -> Iterator[Transaction]:
        """Lock the study and yield a record to change. It is stored unless the block raises.

        Args:
            image_id: the record's id.
            new_path: the photograph's path, if it has moved.
        """
        with self._directory.locked():
            before = self._directory.recover_record(image_id) or self.read_stored_record(image_id)
            transaction = Transaction(record := before.model_copy(deep=True))
            record.path = new_path or record.path
            if record.is_tracked:
                self.update_identity(record)
            if before.labels and not record.labels:
                logger.warning("%s has changed, so its label is set aside", record.path)
            yield transaction
            if record != before and not record.is_tracked:
                self.update_identity(record)
            if not record.split and (record.labels.keys() & SUBMITTED_TAGS or record.partial_label):
                record.split = self._splits.choose_split(record)
            if FINAL in record.labels and all(version.tag != FINAL for version in before.versions):
                record.double_graded = self._draw_double_grading()
            self._commit_transaction(before, transaction)

    def reconcile_record(self, image_id: str, new_path: str | None = None) -> Record:
        """Run an empty transaction, which updates the record's identity, split and label files."""
        with self.open_transaction(image_id, new_path) as transaction:
            return transaction.record

    def update_identity(self, record: Record) -> None:
        """Update `record` in memory for its file. Labels drawn on other pixels are set aside."""
        path = self._directory.locate(record.path)
        signature = get_file_signature(path)
        if not signature or signature == record.signature:
            return
        sha256 = compute_sha256(path)
        if sha256 != record.sha256:
            self._update_fingerprint(record)
        record.signature, record.sha256 = signature, sha256

    def verify_identity(self, record: Record) -> None:
        """Like `update_identity`, and also decode a file that has not changed.

        A newer decoder may give other pixels for the same bytes. The labels then stay current.
        """
        self.update_identity(record)
        stored, actual = record.fingerprint, self._photographs.load_image(record.path).fingerprint
        is_unchanged = record.signature == get_file_signature(self._directory.locate(record.path))
        if actual != stored and is_unchanged:
            predictions = (version.prediction for version in record.versions)
            for item in (*record.versions, *predictions, record.ungradable):
                if item and item.photograph == stored:
                    item.photograph = actual
            self._update_fingerprint(record)

    def get_published_path(self, record: Record, version: LabelVersion) -> Path:
        """Return the path in labels/ that `version` has while it is current."""
        name = get_label_file_name(record.id, version.tag, version.suffix)
        return self._directory.labels_directory / name

    def get_history_path(self, record: Record, file_name: str | None) -> Path:
        """Return the path of a label or prediction file in the record's history directory."""
        return self._directory.get_history_directory(record.id) / str(file_name)

    def read_content(self, record: Record, version: LabelVersion) -> bytes:
        """Return a label file from whichever of its two copies is intact, or raise `StudyError`."""
        paths = (
            self.get_history_path(record, version.file),
            self.get_published_path(record, version),
        )
        for path in filter(Path.is_file, paths):
            if hashlib.sha256(content := path.read_bytes()).hexdigest() == version.sha256:
                return content
        raise StudyError(f"version {version.number} of {record.id!r} is missing or damaged on disk")

    def move_to_history(self, record: Record, path: Path) -> None:
        """Move a file out of labels/ into the record's history directory."""
        target = self.get_history_path(record, f"{compute_sha256(path)}{get_suffix(path)}")
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)

    def _draw_double_grading(self) -> bool:
        """Draw for a new label, so that the selected count stays within 1 of the fraction's."""
        self._directory.reload_settings()
        if not (fraction := self._directory.settings.double_grading_fraction):
            return False
        labelled_count, selected_count = self._index.count_double_graded()
        return random.random() < fraction * (labelled_count + 1) - selected_count

    def _update_fingerprint(self, record: Record) -> None:
        replaced_file = record.replaced_file
        if record.is_annotated and not replaced_file:
            replaced_file = FileIdentity(
                signature=record.signature, sha256=record.sha256, ungradable=record.ungradable
            )
        try:
            photograph = self._photographs.load_image(record.path)
            record.fingerprint = photograph.fingerprint
            record.perceptual_hash = compute_perceptual_hash(photograph.pixels)
            record.metadata = extract_dicom_metadata(photograph, self._directory.settings.secret)
        except ImageError:
            record.fingerprint = record.perceptual_hash = None
        # An unreadable file may be the same photograph, partly copied, so it keeps the mark.
        if record.fingerprint:
            marks = record.ungradable, replaced_file.ungradable if replaced_file else None
            matching = (mark for mark in marks if mark and mark.photograph == record.fingerprint)
            record.ungradable = next(matching, None)
        has_returned = record.fingerprint and record.is_annotated
        record.replaced_file = None if has_returned else replaced_file

    def _commit_transaction(self, before: Record, transaction: Transaction) -> None:
        record, files = transaction.record, transaction.files
        published = {self.get_published_path(record, v): v for v in record.labels.values()}
        outdated = {self.get_published_path(before, v) for v in before.labels.values()}
        writes = {self.get_history_path(record, name): content for name, content in files.items()}
        for path, version in published.items():
            sha256 = compute_sha256(path) if path.is_file() else None
            if sha256 == version.sha256:
                continue
            writes[path] = files.get(str(version.file)) or self.read_content(record, version)
            if sha256 and all(sha256 != known.sha256 for known in record.versions):
                # The file was copied in since the last scan, so it is kept in the history first.
                backup_path = self.get_history_path(record, f"{sha256}{version.suffix}")
                writes = {backup_path: path.read_bytes()} | writes
        record_path = self._directory.get_record_path(record.id)
        if record != before or (record.versions and not record_path.exists()):
            writes[record_path] = encode_record(record)
        write_files_atomically(writes, durable=True)
        for path in filter(Path.is_file, outdated - published.keys()):
            self.move_to_history(record, path)
        self._index.store_record(
            record, {version.tag: get_file_signature(path) for path, version in published.items()}
        )
        new_tags = {tag for tag, v in record.labels.items() if v.number > len(before.versions)}
        if new_tags & {FINAL, SECOND} or (PARTIAL in new_tags and record.partial_label):
            self._index.release_image(record.id, is_finished=FINAL in new_tags)
