"""`Study`: the interface of a study directory for the server, the command line and Python."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retina_vessels.errors import ConflictError, FileAccessError, ImageError, StudyError
from retina_vessels.io import Photograph, get_suffix, read_photograph
from retina_vessels.io.output_paths import is_output_directory, is_output_name
from retina_vessels.models.registry import ARTERY_VEIN_MODEL, RETRAINABLE_MODELS
from retina_vessels.studies.accounts import Accounts
from retina_vessels.studies.anatomy_labels import AnatomyLabels
from retina_vessels.studies.double_grading import DoubleGrading
from retina_vessels.studies.identifiers import validate_upload_id
from retina_vessels.studies.image_cache import PhotographCache
from retina_vessels.studies.importers.image_scanner import PhotographScanner
from retina_vessels.studies.importers.label_import import LabelImporter
from retina_vessels.studies.jobs import Jobs
from retina_vessels.studies.labels import Labels
from retina_vessels.studies.location import StudyLocation
from retina_vessels.studies.manifest import ManifestMatch
from retina_vessels.studies.metadata import ManifestCache, extract_dicom_metadata
from retina_vessels.studies.model_store import ModelStore
from retina_vessels.studies.queue import Queue
from retina_vessels.studies.records import (
    FINAL,
    ImageMetadata,
    Record,
    Split,
    UngradableMark,
    VersionState,
)
from retina_vessels.studies.scanner import StudyScanner
from retina_vessels.studies.splits import SplitAssigner
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.image_files import ImageFinder
from retina_vessels.studies.storage.index import Index, ProblemCode, Row
from retina_vessels.studies.storage.queue_table import QueueTable
from retina_vessels.studies.storage.record_store import RecordStore
from retina_vessels.utils.files import get_file_signature, write_atomically


class Study:
    """A study directory. Several threads and processes may have it open at once.

    Args:
        root: the study directory, which is created if needed, or an archive's DICOMweb URL.
        photographs: a second, read-only directory of photographs, or a DICOMweb URL. It is stored
            in the study's settings.

    Attributes:
        directory: the paths, settings and write lock.
        labels: the versioned labels.
        anatomy: those labels that hold arteries, veins, the disc and the fovea.
        queue: the grading queue.
        double_grading: the photographs that go to a second grader.
        accounts: the users.
        models: the retrained models.
        jobs: the retraining job.

    Raises:
        StudyError: the directory cannot be opened as a study.
    """

    def __init__(self, root: StudyLocation, photographs: StudyLocation | None = None) -> None:
        self.directory = directory = StudyDirectory(root, photographs)
        finder = ImageFinder(directory)
        self._index = index = Index(directory, finder)
        self._photographs = PhotographCache(directory)
        self._manifests = ManifestCache(directory)
        self._splits = SplitAssigner(index, self._manifests)
        self._records = records = RecordStore(directory, index, self._splits, self._photographs)
        self._label_importer = LabelImporter(directory, index, records, self._photographs)
        self._scanner = StudyScanner(
            directory,
            index,
            records,
            images=PhotographScanner(directory, index, records, finder),
            manifests=self._manifests,
            labels=self._label_importer,
        )
        self.queue = Queue(QueueTable(index))
        self.labels = Labels(directory, records, self._photographs, self._scanner)
        self.anatomy = AnatomyLabels(self.labels)
        self.double_grading = DoubleGrading(directory, index, records)
        self.accounts = Accounts(directory)
        self.models = ModelStore(directory)
        self.jobs = Jobs(directory)
        self.scan()

    def scan(self) -> None:
        """Import every change to the photographs, manifests and label files on disk."""
        self._scanner.scan_files()

    def get_record(self, image_id: str, *, include_removed: bool = False) -> Record:
        """Return a photograph's record by id or path, as of the last scan.

        Nothing is written. If the file's pixels have changed since, the record has no labels.

        Raises:
            NotFoundError: there is no such photograph or, without `include_removed`, it is
                deleted or missing.
        """
        return self._records.get_record(image_id, include_removed=include_removed)

    def refresh_record(self, image_id: str, *, include_removed: bool = False) -> Record:
        """Like `get_record`, after a scan if the photograph's file is new, missing or changed."""
        return self._scanner.refresh_record(image_id, include_removed=include_removed)

    def load_image(self, record: Record, *, remember: bool = True) -> Photograph:
        """Decode a photograph, and cache it if `remember` is set.

        Raises:
            ImageError: it cannot be read. It is then also excluded from the queue.
        """
        signature = get_file_signature(self.directory.locate(record.path))
        try:
            return self._photographs.load_image(record.path, remember=remember)
        except ImageError as error:
            code = ProblemCode.FILE_ACCESS if isinstance(error, FileAccessError) else None
            with self.directory.locked():
                # A file whose signature has changed is still being copied.
                if signature == get_file_signature(self.directory.locate(record.path)):
                    self._index.set_problem(record.id, str(error), code)
            raise

    def get_metadata(self, record: Record, photograph: Photograph | None = None) -> ImageMetadata:
        """Return subject, eye, visit and pixel size. Unlabelled DICOM files need `photograph`."""
        if photograph:
            metadata = extract_dicom_metadata(photograph, self.directory.settings.secret)
            record = record.model_copy(update={"metadata": metadata})
        return self._manifests.get_metadata(record)

    @property
    def manifest(self) -> ManifestMatch:
        """The manifests' rows by `Record.path`, as of the last scan."""
        return self._manifests.match

    @property
    def manifest_problem(self) -> str | None:
        """Why the manifests are not used, if one is invalid."""
        return self._manifests.problem

    def rows(self, *, listed_only: bool = True) -> list[Row]:
        """Return the photographs by id. Without `listed_only`, deleted and missing ones too."""
        return self._index.list_rows(listed_only=listed_only)

    def list_labelled_records(self, tag: str = FINAL) -> list[Record]:
        """Return the records that have a current label under `tag`, by id."""
        return [record for row in self.rows() if tag in (record := row.record).labels]

    def list_model_names(self) -> list[str]:
        """Return the models that the study can retrain: `artery_vein` once it stores anatomy."""
        has_anatomy = self.anatomy.is_enabled()
        return [name for name in RETRAINABLE_MODELS if has_anatomy or name != ARTERY_VEIN_MODEL]

    def list_unsent(self) -> list[Record]:
        """Return the records whose newest label, or its deletion, the archive lacks."""
        rows = self._index.list_unsent_rows() if self.directory.settings.archive else []
        return [row.record for row in rows]

    def count_images(self) -> dict[str, Any]:
        """Return `total`, `completed`, `partly_reviewed`, `flagged`, and `label_tags` by tag."""
        return self._index.count_images()

    def iter_split_assignments(self) -> Iterator[Split]:
        """Yield, without end, the splits that the next photographs of new subjects would get."""
        return self._splits.iter_split_assignments()

    def list_image_problems(self) -> list[str]:
        """Return one message for each ungradable or unusable photograph and rejected label."""
        messages: list[str] = []
        for row in self.rows():
            record = row.record
            mark = f"{row.path}: marked ungradable" if record.ungradable else None
            messages += filter(None, (mark, row.problem, record.refusal))
        return messages

    def list_file_problems(self) -> list[str]:
        """Return one message for each problem with a manifest or with a file in labels/."""
        absent = [f"{path}: a manifest lists it, but it is absent" for path in self.manifest.absent]
        return [*filter(None, [self.manifest_problem]), *absent, *self._label_importer.problems]

    def list_unused_labels(self) -> list[str]:
        """Return one message for each photograph that is deleted, or whose label is not in use."""
        messages = []
        for row in self.rows(listed_only=False):
            record = row.record
            states = map(record.get_version_state, record.versions)
            if record.removed:
                messages.append(f"{row.path}: it was deleted; `restore` brings it back")
            elif not row.signature and record.labels:
                messages.append(f"{row.path}: it is missing; its label is kept")
            elif not record.labels and VersionState.SET_ASIDE in states:
                messages.append(f"{row.path}: it has changed, so its label is set aside")
        return messages

    def assign_next_image(self, order: str, user_name: str = "") -> str | None:
        """Assign an unlabelled photograph and return its id. An empty queue causes a scan."""
        if image_id := self.queue.assign_next(order, user_name):
            return image_id
        self.scan()
        return self.queue.assign_next(order, user_name)

    def set_image_problem(self, image_id: str, problem: str | None) -> None:
        """Exclude a photograph from the queue until its file changes. None clears the problem."""
        self._index.set_problem(image_id, problem, None)

    def update_info(self, image_id: str, info: dict[str, Any]) -> None:
        """Merge `info` into the photograph's `Record.info`."""
        with self._records.open_transaction(self.refresh_record(image_id).id) as transaction:
            transaction.record.info.update(info)

    def add_photograph(
        self,
        image_id: str,
        file: Path,
        info: dict[str, Any],
        name: str | None = None,
        *,
        may_restore: bool = True,
    ) -> str:
        """Copy a photograph into the study, and return its id. Repeating an upload is harmless.

        Args:
            image_id: the new id, which is also the relative path.
            file: the photograph.
            info: JSON values for `Record.info`.
            name: the file's name in error messages.
            may_restore: whether uploading a deleted photograph again restores it.

        Raises:
            ConflictError: `image_id` belongs to another photograph.
            StudyError: `image_id` is not a valid path in the study.
        """
        validate_upload_id(image_id)
        photograph = read_photograph(file, name, self_contained=True)
        relative_path = image_id if get_suffix(image_id) else image_id + photograph.suffix
        if self.directory.locate(relative_path).exists():
            self.scan()
        with self.directory.locked():
            if existing := self._index.find_row(
                self._index.find_similar_id(image_id) or relative_path
            ):
                self._check_same_pixels(existing, photograph)
                image_id = existing.id
            else:
                path = self._resolve_upload_path(relative_path)
                write_atomically(path, file.read_bytes(), durable=True)
                self._index.add_image(image_id, relative_path, get_file_signature(path))
            with self._records.open_transaction(image_id) as transaction:
                record = transaction.record
                if record.removed and not may_restore:
                    raise ConflictError(f"{image_id!r} was deleted, and only a lead may restore it")
                record.removed = False
                record.info.update(info)
            signature = get_file_signature(self.directory.locate(record.path))
            self._index.set_signatures({image_id: signature})
        return image_id

    def set_removed(self, image_id: str, removed: bool) -> None:
        """Hide a photograph and its labels, or show them again. No file is deleted."""
        record = self.refresh_record(image_id, include_removed=not removed)
        with self._records.open_transaction(record.id) as transaction:
            transaction.record.removed = removed

    def set_ungradable(self, image_id: str, user_name: str | None) -> None:
        """Mark a photograph ungradable, which excludes it from the queue. None clears the mark."""
        with self._records.open_transaction(self.refresh_record(image_id).id) as transaction:
            record = transaction.record
            self._records.update_identity(record)
            record.ungradable = None
            if user_name:
                record.ungradable = UngradableMark(
                    user_name=user_name, photograph=record.fingerprint
                )

    def _check_same_pixels(self, row: Row, photograph: Photograph) -> None:
        is_present = self.directory.locate(row.path).is_file()
        if not is_present or self.load_image(row.record).fingerprint != photograph.fingerprint:
            raise ConflictError(f"the study already has another image named {row.id!r}")

    def _resolve_upload_path(self, relative_path: str) -> Path:
        path = self.directory.root / relative_path
        parents = path.parents[: relative_path.count("/")]
        is_blocked = any(p.is_file() or p.is_symlink() or is_output_directory(p) for p in parents)
        if is_blocked or path.exists() or path.is_symlink() or is_output_name(path.name):
            raise StudyError(
                f"an upload cannot be stored as {relative_path!r}: choose another name"
            )
        return path
