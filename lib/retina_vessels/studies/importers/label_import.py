"""Import the files that users or upstream MONAI Label add to, or delete from, labels/."""

import contextlib
import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from retina_vessels.errors import ConflictError, ImageError, NotFoundError, StudyError
from retina_vessels.io import encode_nrrd, get_stem, read_mask
from retina_vessels.io.discovery import walk_images
from retina_vessels.io.formats.raster import apply_orientation
from retina_vessels.io.output_paths import (
    ARTERY_VEIN_SUFFIX,
    DISC_SUFFIX,
    OVERLAY_SUFFIX,
    PROBABILITY_SUFFIX,
)
from retina_vessels.io.pairing import ARTERY_VEIN_NAMING, VESSEL_NAMING, pair_masks
from retina_vessels.labels import VESSEL_SCHEMA
from retina_vessels.studies.identifiers import is_valid_tag
from retina_vessels.studies.image_cache import PhotographCache
from retina_vessels.studies.importers.monailabel_import import (
    UpstreamFile,
    UpstreamObject,
    is_upstream_directory,
    read_upstream_index,
)
from retina_vessels.studies.label_schemas import ANATOMY_SCHEMA, register_schema
from retina_vessels.studies.label_validation import get_file_schema, validate_label_file
from retina_vessels.studies.records import (
    ANATOMY,
    FINAL,
    ORIGINAL,
    LabelVersion,
    Prediction,
    Record,
)
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.image_files import collect_signatures
from retina_vessels.studies.storage.index import Index, Row
from retina_vessels.studies.storage.record_store import RecordStore, Transaction
from retina_vessels.utils.files import compute_sha256, get_file_signature, normalize_name

logger = logging.getLogger(__name__)

# The user name of versions that were made by changing files in labels/. It is stored.
IMPORT_USER_NAME = "labels folder"
# A file that was modified more recently may still be being copied.
MIN_FILE_AGE_SECONDS = 3
MIN_LOGGED_IMAGE_COUNT = 50


class _Rejection(NamedTuple):
    # Of the label file and of its photograph. It is checked again when either changes.
    signatures: tuple[str, str]
    reason: str


class LabelImporter:
    """Turns changes in labels/ into label versions.

    Attributes:
        problems: one message for each file in labels/ that was not imported at the last scan.
    """

    def __init__(
        self,
        directory: StudyDirectory,
        index: Index,
        records: RecordStore,
        photographs: PhotographCache,
    ) -> None:
        self._directory, self._index = directory, index
        self._records, self._photographs = records, photographs
        self._rejections: dict[Path, _Rejection] = {}
        self.problems: list[str] = []

    def scan_labels(self) -> None:
        """Import every label file that differs from the index."""
        root = self._directory.labels_directory
        found = collect_signatures(root, walk_images(root)) if root.is_dir() else {}
        indexed = self._index.get_label_files()
        changed: dict[str, list[Path]] = {indexed[n][0]: [] for n in indexed.keys() - found.keys()}
        names = [
            name
            for name, signature in found.items()
            if indexed.get(name, ("", None))[1] != signature
            and not name.lower().endswith((OVERLAY_SUFFIX, PROBABILITY_SUFFIX))
            and name.removesuffix(DISC_SUFFIX) + ARTERY_VEIN_SUFFIX not in found
        ]
        owners, current_signatures = self._find_owners(names), {}
        for name, owner in owners.items():
            if owner.signature:
                signatures = current_signatures[root / name] = found[name], owner.signature
                rejection = self._rejections.get(root / name)
                if not rejection or rejection.signatures != signatures:
                    changed.setdefault(owner.id, []).append(root / name)
        for name, (image_id, _) in indexed.items():
            if image_id in changed and root / name not in changed[image_id]:
                changed[image_id].append(root / name)
        if any(path.is_relative_to(root / ANATOMY) for path in chain(*changed.values())):
            # A study that already keeps vessel masks under that tag goes on doing so.
            with contextlib.suppress(ConflictError):
                register_schema(self._directory, ANATOMY, ANATOMY_SCHEMA)
        upstream_index = read_upstream_index(self._directory.root) if changed else {}
        if len(changed) >= MIN_LOGGED_IMAGE_COUNT:
            logger.info("checking the label files of %d photographs", len(changed))
        for image_id, paths in changed.items():
            try:
                self._import_files(image_id, paths, upstream_index.get(image_id))
            except (OSError, StudyError, NotFoundError) as error:
                logger.warning("the label files of %s cannot be imported yet: %s", image_id, error)
        self.problems = [
            f"labels/{name}: expected labels/<tag>/<name>, with the name of exactly one "
            "photograph and no other file for it"
            for name in names
            if name not in owners
        ] + [
            rejection.reason
            for path, rejection in self._rejections.copy().items()
            if current_signatures.get(path) == rejection.signatures
        ]

    def _find_owners(self, names: Iterable[str]) -> dict[str, Row]:
        """Pair files with photographs: by image id, or else by the photograph's current path."""
        owner_ids: dict[str, str] = {}
        unpaired: dict[str, dict[str, PurePosixPath]] = {}
        for name in names:
            tag, _, relative_name = name.partition("/")
            if (
                relative_name
                and is_valid_tag(tag)
                and name == name.encode(errors="replace").decode()
            ):
                path = PurePosixPath(relative_name)
                if image_id := self._index.find_similar_id(_remove_extension(path)):
                    owner_ids[name] = image_id
                else:
                    unpaired.setdefault(tag, {})[name] = path
        for tag, masks in unpaired.items():
            naming = ARTERY_VEIN_NAMING if tag == ANATOMY else VESSEL_NAMING
            files = self._index.list_files()
            images = {key: PurePosixPath(path) for key, path, signature in files if signature}
            pairing = pair_masks(images, masks, naming)
            owner_ids |= {name: key for key, name in pairing.masks.items()}
        return {name: row for name, key in owner_ids.items() if (row := self._index.find_row(key))}

    def _import_files(
        self, image_id: str, paths: list[Path], upstream: UpstreamObject | None
    ) -> None:
        root, imported_paths = self._directory.labels_directory, []
        with self._directory.locked():
            before = self._records.read_stored_record(image_id)
            tags = {path: path.relative_to(root).parts[0] for path in paths if path.is_file()}
            # A prediction comes first, for the final label to refer to. The newest file wins.
            ordered = sorted(tags, key=lambda p: (tags[p] != ORIGINAL, p.stat().st_mtime_ns))
            with self._records.open_transaction(image_id) as transaction:
                record = transaction.record
                for path in ordered:
                    current = before.labels.get(tags[path])
                    is_unchanged = current and current.sha256 == compute_sha256(path)
                    upstream_file = upstream.labels.get(tags[path]) if upstream else None
                    if is_unchanged or self._import_file(
                        transaction, tags[path], path, upstream_file
                    ):
                        imported_paths.append(path)
                self._import_deletions(before, record)
            published = [
                self._records.get_published_path(record, v) for v in record.labels.values()
            ]
            for path in filter(Path.is_file, imported_paths):
                if not any(map(path.samefile, published)):
                    self._records.move_to_history(record, path)

    def _import_deletions(self, before: Record, record: Record) -> None:
        for tag, version in before.labels.items():
            # If the tag's whole directory is missing, the study was partly copied, and the
            # transaction publishes the file again.
            if (
                not self._records.get_published_path(before, version).exists()
                and record.labels.get(tag) == version
                and (self._directory.labels_directory / tag).is_dir()
            ):
                record.add_deletion(tag, IMPORT_USER_NAME)

    def _import_file(
        self, transaction: Transaction, tag: str, path: Path, upstream_file: UpstreamFile | None
    ) -> bool:
        """Return whether the history now holds the file's content."""
        record, sha256 = transaction.record, compute_sha256(path)
        current = record.labels.get(tag)
        earlier = [v for v in record.versions if v.tag == tag and v.sha256 == sha256]
        if earlier and (current in earlier or self._is_stale_file(record, path, earlier[-1])):
            return True
        image_path = self._directory.locate(record.path)
        signatures = get_file_signature(path), get_file_signature(image_path)
        is_first = all(version.tag != tag for version in record.versions)
        created_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        try:
            self._check_not_outdated(record, tag, path, created_at)
            content, suffix = self._read_valid_file(record, tag, path, is_first=is_first)
        except ImageError as error:
            if current and time.time() - created_at.timestamp() <= MIN_FILE_AGE_SECONDS:
                raise StudyError(f"{error}, and may still be being copied") from error
            logger.warning("a label is not used: %s", error)
            self._rejections[path] = _Rejection(signatures, str(error))
            if current and path == self._records.get_published_path(record, current):
                record.refusal = f"{error}. The earlier label was restored"
            return False
        self._records.update_identity(record)
        info = upstream_file.info if upstream_file and is_first else {}
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            created_at = datetime.fromtimestamp(info["ts"], UTC)
        version = LabelVersion(
            tag=tag,
            file=transaction.add_file(content, suffix),
            user_name=str(info.get("client_id") or IMPORT_USER_NAME),
            created_at=created_at,
            photograph=record.fingerprint,
            classes=get_file_schema(self._directory.settings.get_schema(tag)).names,
            info=info,
        )
        if current:
            # A file holds neither points nor regions, so an edited one keeps them.
            version.classes = tuple(dict.fromkeys((*version.classes, *current.classes)))
            version.points, version.outlines = current.points, current.outlines
            version.reviewed_regions = current.reviewed_regions
        if tag == FINAL and (original := record.labels.get(ORIGINAL)):
            version.prediction = Prediction.from_label(original)
        record.add_version(version)
        return True

    def _check_not_outdated(
        self, record: Record, tag: str, path: Path, modified_at: datetime
    ) -> None:
        """Format 1 ignored files such as `a_vessels.png`, so one may predate a grader's label."""
        name = PurePosixPath(path.relative_to(self._directory.labels_directory / tag).as_posix())
        is_named_by_id = normalize_name(_remove_extension(name)) == normalize_name(record.id)
        latest = record.latest_versions.get(tag)
        if latest and not is_named_by_id and modified_at < latest.created_at:
            raise ImageError(
                f"labels/{tag}/{name}: it is older than version {latest.number} of the label; "
                f"to use it, rename it to {record.id} with its extension"
            )

    def _is_stale_file(self, record: Record, path: Path, version: LabelVersion) -> bool:
        """Whether a crash left behind the file of a version that is no longer current."""
        if record.removed or version.photograph != record.fingerprint:
            return True
        # On Windows, ctime is the creation time.
        written_ns = max(path.stat().st_ctime_ns, path.stat().st_mtime_ns)
        return written_ns <= self._directory.get_record_path(record.id).stat().st_mtime_ns

    def _read_valid_file(
        self, record: Record, tag: str, path: Path, *, is_first: bool
    ) -> tuple[bytes, str]:
        """Return the content to store, and its extension."""
        photograph = self._photographs.load_image(record.path)
        name = path.relative_to(self._directory.root).as_posix()
        schema = self._directory.settings.get_schema(tag)
        if (
            is_first
            and schema == VESSEL_SCHEMA
            and photograph.orientation != 1
            and path.suffix in (".gz", ".nii", ".nrrd")
            and is_upstream_directory(self._directory.root)
        ):
            # Slicer ignores EXIF, so graders on the upstream server drew on the unrotated pixels.
            is_transposed = photograph.orientation > 4
            pixels = photograph.pixels.swapaxes(0, 1) if is_transposed else photograph.pixels
            mask = read_mask(path, replace(photograph, pixels=pixels), name)
            return encode_nrrd(
                apply_orientation(mask, photograph.orientation), photograph.geometry
            ), ".nrrd"
        return path.read_bytes(), validate_label_file(path, schema, photograph, name)


def _remove_extension(path: PurePosixPath) -> str:
    return str(path.parent / get_stem(path))
