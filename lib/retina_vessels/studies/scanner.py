"""Bring a study's index and records up to date with its files."""

import contextlib

from retina_vessels.studies.importers.image_scanner import PhotographScanner
from retina_vessels.studies.importers.label_import import LabelImporter
from retina_vessels.studies.metadata import ManifestCache
from retina_vessels.studies.records import Record
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.index import Index, ProblemCode
from retina_vessels.studies.storage.record_store import RecordStore
from retina_vessels.utils.files import get_file_signature


class StudyScanner:
    """Runs the importers in order: photographs, manifests, labels."""

    def __init__(
        self,
        directory: StudyDirectory,
        index: Index,
        records: RecordStore,
        *,
        images: PhotographScanner,
        manifests: ManifestCache,
        labels: LabelImporter,
    ) -> None:
        self._directory, self._index, self._records = directory, index, records
        self._images, self._manifests, self._labels = images, manifests, labels

    def scan_files(self) -> None:
        """Import every change on disk."""
        self._directory.reload_settings()
        self._manifests.refresh(self._images.scan_images())
        self._labels.scan_labels()
        for row in self._index.list_problem_rows(ProblemCode.FILE_ACCESS):
            with contextlib.suppress(OSError), self._directory.locate(row.path).open("rb") as file:
                file.read(1)
                self._index.set_problem(row.id, None, None)
        for image_id in () if self._manifests.problem else self._index.list_ids_without_split():
            self._records.reconcile_record(image_id)

    def refresh_record(self, image_id: str, *, include_removed: bool = False) -> Record:
        """Return a record by id or path, after a scan if its file is new, missing or changed."""
        row = self._index.find_row(image_id)
        signature = get_file_signature(self._directory.locate(row.path)) if row else ""
        if not row or not signature or signature != row.signature:
            self.scan_files()
        return self._records.get_record(image_id, include_removed=include_removed)
