"""Update the index for photographs that are added, changed, renamed or removed."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from retina_vessels.errors import StudyError
from retina_vessels.io import get_suffix
from retina_vessels.studies.records import Record
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.image_files import ImageFinder
from retina_vessels.studies.storage.index import Index
from retina_vessels.studies.storage.record_store import RecordStore
from retina_vessels.utils.files import compute_sha256, get_file_signature

# A record whose file is gone, and whose path another record's file has taken, gets a path in this
# directory. It does not exist, so the photograph is missing until its file reappears.
OVERWRITTEN_DIRECTORY = ".overwritten"


class PhotographScanner:
    """A record follows its file's content, whatever the permutation of file names.

    Each move is one atomic record write, and the plan is derived from the files at each scan, so
    the scan after a crash completes it.
    """

    def __init__(
        self, directory: StudyDirectory, index: Index, records: RecordStore, finder: ImageFinder
    ) -> None:
        self._directory, self._index = directory, index
        self._records, self._finder = records, finder
        self._has_scanned = False
        # (signature, SHA-256) by path. Uncompressed files all have the size of a missing one.
        self._hashes: dict[str, tuple[str, str]] = {}

    def scan_images(self) -> frozenset[str]:
        """Return the paths of all photographs. If nothing has changed, no lock is taken."""
        signatures = self._finder.find_images()
        indexed = {
            (path, signature) for _, path, signature in self._index.list_files() if signature
        }
        if indexed != signatures.items() or not self._has_scanned:
            with self._directory.locked():
                self._follow_moves(signatures)
            self._update_changed_files(signatures)
            with self._directory.locked():
                self._index.add_new_images(signatures)
        self._has_scanned = True
        return frozenset(signatures)

    def _update_changed_files(self, signatures: Mapping[str, str]) -> None:
        updates = {}
        for image_id, path, indexed_signature in self._index.list_files():
            if signatures.get(path, "") == indexed_signature:
                continue
            record = self._directory.read_record(image_id) or Record(id=image_id, path=path)
            # Read again: another process may have added or moved the file since the walk.
            signature = get_file_signature(self._directory.locate(record.path))
            has_changed = record.is_tracked and signature not in ("", record.signature)
            try:
                if has_changed or record.path != path:
                    self._records.reconcile_record(image_id)
                updates[image_id] = signature
            except (OSError, StudyError) as error:
                self._finder.warn_once(f"{path} cannot be checked against its label: {error}")
        if updates:
            with self._directory.locked():
                self._index.set_signatures(updates)

    def _follow_moves(self, signatures: Mapping[str, str]) -> None:
        ids_by_path = defaultdict(list)
        suspect_ids = set(self._index.list_replaced_ids())
        for image_id, path, signature in self._index.list_files():
            ids_by_path[path].append(image_id)
            if signatures.get(path) != signature:
                suspect_ids.add(image_id)
        records = filter(None, map(self._directory.read_record, sorted(suspect_ids)))
        detached = [record for record in records if self._is_detached(record)]
        moves = self._plan_moves(detached, signatures, ids_by_path)
        for path in moves.values():
            for image_id in set(ids_by_path[path]) - moves.keys():
                self._release_path(image_id)
        for image_id, path in moves.items():
            self._records.reconcile_record(image_id, path)
            self._index.set_signatures({image_id: signatures[path]})

    def _plan_moves(
        self,
        detached: list[Record],
        signatures: Mapping[str, str],
        ids_by_path: Mapping[str, list[str]],
    ) -> dict[str, str]:
        """Return the new path by id of each record in `detached` whose file is found."""
        by_hash = defaultdict(list)
        for record in detached:
            by_hash[(record.replaced_file or record).sha256].append(record)
        sizes = {_parse_size((record.replaced_file or record).signature) for record in detached}
        detached_ids = {record.id for record in detached}
        moves = {}
        for path in sorted(
            p for p, signature in signatures.items() if _parse_size(signature) in sizes
        ):
            # A move between disks is a copy and a deletion, so the copy may be indexed already.
            # It is available unless it has annotations of its own.
            owner_ids = set(ids_by_path.get(path, ())) - detached_ids
            owners = map(self._records.read_stored_record, owner_ids)
            if any(owner.is_annotated or owner.removed for owner in owners):
                continue
            if candidates := by_hash.get(self._hash_file(path)):
                # Of identical files, each keeps the record with its file name.
                candidates.sort(
                    key=lambda r: PurePosixPath(r.path).name != PurePosixPath(path).name
                )
                moves[candidates.pop(0).id] = path
        return moves

    def _release_path(self, image_id: str) -> None:
        record = self._records.read_stored_record(image_id)
        if record == Record(id=record.id, path=record.path):
            self._index.delete_image(image_id)
        else:
            path = f"{OVERWRITTEN_DIRECTORY}/{image_id}{get_suffix(record.path)}"
            self._records.reconcile_record(image_id, path)
            self._index.set_signatures({image_id: ""})

    def _is_detached(self, record: Record) -> bool:
        """Whether the file that the record's annotations belong to is not at its path."""
        expected = record.replaced_file or record
        signature = get_file_signature(self._directory.locate(record.path))
        return (
            record.is_tracked
            and signature != expected.signature
            and self._hash_file(record.path) != expected.sha256
        )

    def _hash_file(self, relative_path: str) -> str:
        path = self._directory.locate(relative_path)
        signature = get_file_signature(path)
        if self._hashes.get(relative_path, (None,))[0] != signature:
            try:
                self._hashes[relative_path] = signature, compute_sha256(path)
            except OSError:
                return ""
        return self._hashes[relative_path][1]


def _parse_size(signature: str) -> str:
    return signature.partition(":")[0]
