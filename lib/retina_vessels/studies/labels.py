"""Save, read, delete and restore a study's labels."""

import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retina_vessels.errors import ConflictError, ImageError, StudyError
from retina_vessels.io import Photograph, encode_png, read_mask
from retina_vessels.io.label_codec import LabelFile, encode_label, read_label_file
from retina_vessels.labels import LabelSchema
from retina_vessels.studies.identifiers import validate_tag
from retina_vessels.studies.image_cache import PhotographCache
from retina_vessels.studies.label_schemas import is_tag_in_use, register_schema
from retina_vessels.studies.label_validation import (
    get_file_schema,
    validate_label_file,
    validate_points,
    validate_regions,
)
from retina_vessels.studies.masking import (
    check_adjudicated_versions,
    get_second_grader,
    is_second_grader,
    resolve_tag,
)
from retina_vessels.studies.opened_images import PREDICTION_SUFFIX, OpenedImage, OpenedImageStore
from retina_vessels.studies.records import (
    FINAL,
    LATE,
    ORIGINAL,
    PARTIAL,
    SECOND,
    LabelVersion,
    Outline,
    Prediction,
    Record,
    Region,
    rasterize_regions,
)
from retina_vessels.studies.scanner import StudyScanner
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.record_store import RecordStore, Transaction
from retina_vessels.types import Mask

logger = logging.getLogger(__name__)

# The fields that a restored version takes from the earlier one.
_CONTENT_FIELDS = {
    "tag",
    "file",
    "photograph",
    "classes",
    "points",
    "outlines",
    "reviewed_regions",
    "prediction",
}


class Labels:
    """The versioned labels of a study. Each photograph has one current label per tag."""

    def __init__(
        self,
        directory: StudyDirectory,
        records: RecordStore,
        photographs: PhotographCache,
        scanner: StudyScanner,
    ) -> None:
        self._directory, self._records = directory, records
        self._photographs, self._scanner = photographs, scanner
        self._opened_images = OpenedImageStore(directory)

    def save(
        self,
        image_id: str,
        file: Path,
        *,
        user_name: str,
        tag: str = FINAL,
        info: dict[str, Any] | None = None,
        name: str | None = None,
        image_hash: str | None = None,
        classes: Sequence[str] | None = None,
        points: Mapping[str, tuple[float, float]] | None = None,
        outlines: Mapping[str, Outline] | None = None,
        reviewed_regions: Iterable[tuple[int, int, int, int]] | None = None,
        schema: LabelSchema | None = None,
        adjudicated: tuple[int, int] | None = None,
    ) -> LabelVersion:
        """Validate a label file, and store it durably and unchanged as a new version.

        Args:
            image_id: the photograph's id or path.
            file: a label of the photograph's size, in the schema of `tag`.
            user_name: the grader.
            tag: `final` for a finished vessel mask, or another tag. A second grader's is stored
                under `final.second`.
            info: JSON values to store with the version.
            name: the file's name in error messages.
            image_hash: the fingerprint of the pixels that it was drawn on. By default, those that
                `user_name` last opened.
            classes: the classes that it annotates. By default, the schema's mask classes and the
                keys of `points`.
            points: (x, y) in pixels by point class.
            outlines: by key of `points`, the (x, y) vertices of the object at that point.
            reviewed_regions: (x, y, width, height) in pixels, if only these were checked. Such a
                label needs a tag other than that of finished labels. Under `final.partial`, the
                current label's other regions are merged into the file.
            schema: passed to `add_schema` with `tag`, once the label is known to be valid.
            adjudicated: if it is a lead's decision, the version numbers of the two labels.

        Raises:
            ImageError: the file is not a label of this photograph.
            StudyError: another argument is invalid.
            NotFoundError: `adjudicated` is given, but there is no second label.
            ConflictError: the label is kept in the history but not used, because the photograph
                was replaced or another second grader was faster. Or it is not stored, because it
                would replace a masked label, or the `adjudicated` labels have changed.
        """
        validate_tag(tag)
        found = self._scanner.refresh_record(image_id)
        photograph = self._photographs.load_image(found.path)
        self._directory.reload_settings()
        schema, points = schema or self.get_schema(tag), dict(points or {})
        suffix = validate_label_file(file, schema, photograph, name, classes)
        classes = classes or (*get_file_schema(schema).names, *points)
        annotated = [entry for entry in schema.classes if entry.name in classes]
        validate_points(points, [c.name for c in annotated if c.kind == "point"], photograph)
        regions = None
        if reviewed_regions is not None:
            regions = tuple(dict.fromkeys(map(Region._make, reviewed_regions)))
            validate_regions(regions, photograph)
            if tag in self._directory.settings.label_schemas:
                raise StudyError(
                    f"the tag {tag!r} is for finished labels: with reviewed_regions, use another, "
                    f"such as '{tag}.partial'"
                )
        elif tag == PARTIAL:
            raise StudyError(f"expected reviewed_regions with the tag {PARTIAL!r}, got none")
        with self._directory.locked():
            if schema != self.get_schema(tag):
                self.add_schema(tag, schema)
            opened = self._opened_images.read_entry(found.id, user_name)
            image_hash = image_hash or (opened.photograph if opened else photograph.fingerprint)
            with self._records.open_transaction(found.id) as transaction:
                record = transaction.record
                self._records.verify_identity(record)
                content = file.read_bytes()
                is_mergeable = tag == PARTIAL and image_hash == record.fingerprint
                if is_mergeable and (merged := self._merge_regions(record, file, regions or ())):
                    (content, regions), suffix = merged, ".png"
                if adjudicated:
                    check_adjudicated_versions(record, adjudicated)
                else:
                    was_masked = bool(opened and opened.is_masked)
                    tag = resolve_tag(record, tag, user_name, was_masked=was_masked)
                    record.double_graded |= tag == SECOND
                version = LabelVersion(
                    tag=tag,
                    adjudicates=adjudicated[1] if adjudicated else None,
                    file=transaction.add_file(content, suffix),
                    user_name=user_name,
                    photograph=image_hash,
                    classes=tuple(entry.name for entry in annotated),
                    points=points,
                    outlines=dict(outlines or {}),
                    reviewed_regions=regions,
                    info=info or {},
                )
                if tag.partition(".")[0] == FINAL:
                    version.prediction = self._find_prediction(transaction, user_name, image_hash)
                version = record.add_version(version)
            if tag in (FINAL, PARTIAL, SECOND):
                self._opened_images.delete_prediction(found.id, user_name)
        if version.photograph != record.fingerprint:
            raise ConflictError(
                f"{record.path} was replaced after you opened it. Your label is kept as version "
                f"{version.number}, but set aside: open and segment the photograph again"
            )
        if version.tag == LATE:
            raise ConflictError(
                f"the second grading of {record.path} was completed after you opened it. Your "
                f"label is kept as version {version.number}, but is not used: open it again"
            )
        return version

    def record_opened(
        self,
        image_id: str,
        photograph: Photograph,
        user_name: str,
        nrrd: bytes = b"",
        model: str = "",
        version: int = 0,
        style: str | None = None,
    ) -> None:
        """Record the pixels that `user_name` was shown, and any prediction (`nrrd`) with them.

        The label that they submit is tied to those pixels, and keeps that prediction.
        """
        is_masked = is_second_grader(self._records.get_record(image_id), user_name)
        entry = OpenedImage(photograph=photograph.fingerprint, is_masked=is_masked)
        if nrrd:
            name = hashlib.sha256(nrrd).hexdigest() + PREDICTION_SUFFIX
            entry.prediction = Prediction(
                file=name, model=model, version=version, style=style, photograph=entry.photograph
            )
        else:
            earlier = self._opened_images.read_entry(image_id, user_name)
            if earlier and earlier.photograph == entry.photograph:
                if earlier.is_masked == is_masked:
                    return
                entry.prediction = earlier.prediction
        try:
            self._opened_images.write_entry(image_id, user_name, entry, nrrd)
        except OSError as error:
            logger.warning("the prediction for %s is not stored: %s", image_id, error.strerror)

    def get_schema(self, tag: str) -> LabelSchema:
        """Return the schema of the labels under `tag`."""
        return self._directory.settings.get_schema(tag)

    def add_schema(self, tag: str, schema: LabelSchema) -> None:
        """Let the study store labels of `schema` under `tag` and `<tag>.<anything>`.

        Adding the same schema again does nothing. A tag's schema never changes, because its stored
        files would be read differently.

        Raises:
            StudyError: `tag` is not a lower-case identifier, or `schema` has no mask class.
            ConflictError: `tag` is in use with another schema.
        """
        register_schema(self._directory, tag, schema)

    def is_tag_in_use(self, tag: str) -> bool:
        """Return whether `tag` has a schema, or any label version in the study."""
        with self._directory.locked():
            return is_tag_in_use(self._directory, tag)

    def current(self, image_id: str, tag: str = FINAL) -> tuple[Record, LabelVersion]:
        """Return a photograph's record and its current label, or raise `NotFoundError`."""
        record = self._records.get_record(image_id)
        return record, record.get_current_version(tag)

    def read_content(self, record: Record, version: LabelVersion) -> bytes:
        """Return the label file as it was submitted."""
        return self._records.read_content(record, version)

    def get_path(self, record: Record, version: LabelVersion) -> Path:
        """Return the path of a current label in labels/."""
        return self._records.get_published_path(record, version)

    def get_stable_path(self, record: Record, version: LabelVersion) -> Path:
        """Return the label's copy in the history, which later submissions do not change."""
        path = self._records.get_history_path(record, version.file)
        return path if path.is_file() else self.get_path(record, version)

    def load_label(self, record: Record, version: LabelVersion) -> LabelFile:
        """Decode a label of any schema.

        Returns:
            Its `masks` are C×H×W bool, one for each mask class of the tag's schema. Those that
            are not in `version.classes` are empty and mean "not annotated".
        """
        schema = get_file_schema(self.get_schema(version.tag))
        is_of_current_pixels = (
            version.photograph == record.fingerprint
            and self._directory.locate(record.path).is_file()
        )
        photograph = self._photographs.load_image(record.path) if is_of_current_pixels else None
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, f"label{version.suffix}")
            path.write_bytes(self.read_content(record, version))
            if len(schema.classes) > 1:
                return read_label_file(path, schema, photograph)
            # It was validated on submission, by rules that may have been less strict.
            mask = read_mask(path, photograph, validate=False)
            return LabelFile(mask[None], np.zeros_like(mask), version.suffix)

    def mask(self, record: Record, version: LabelVersion) -> Mask:
        """Decode a label of one class as H×W bool. For several classes, use `load_label`."""
        masks = self.load_label(record, version).masks
        if len(masks) != 1:
            raise StudyError(f"expected a label of one class, got {len(masks)} in {version.tag!r}")
        return masks[0]

    def get_prediction_path(self, record: Record, version: LabelVersion) -> Path | None:
        """Return the file of the mask that the grader corrected, if it is known."""
        prediction = version.prediction
        if prediction and prediction.photograph == version.photograph:
            return self._records.get_history_path(record, prediction.file)
        return None

    def load_prediction(self, record: Record, version: LabelVersion) -> Mask | None:
        """Return the H×W mask that the grader corrected, if it is known and readable."""
        if path := self.get_prediction_path(record, version):
            with contextlib.suppress(ImageError):
                return read_mask(path, self._photographs.load_image(record.path), validate=False)
        return None

    def update_info(self, image_id: str, tag: str, info: dict[str, Any]) -> None:
        """Merge `info` into that of the current label."""
        with self._open_transaction(image_id) as transaction:
            transaction.record.get_current_version(tag).info.update(info)

    def delete(self, image_id: str, tag: str, *, user_name: str) -> None:
        """Delete the current label. It stays in the history, for `restore`."""
        with self._open_transaction(image_id) as transaction:
            if tag == FINAL and user_name == get_second_grader(transaction.record):
                # This user sees their own label under that tag.
                tag = SECOND
            transaction.record.add_deletion(
                transaction.record.get_current_version(tag).tag, user_name
            )

    def restore(self, image_id: str, number: int, *, user_name: str) -> LabelVersion:
        """Make version `number` current again, and return the new version that does so.

        Raises:
            ConflictError: it was drawn on other pixels than the photograph now has, or it would
                alter a double grading.
        """
        with self._open_transaction(image_id) as transaction:
            record = transaction.record
            version = record.get_version(number)
            if version.photograph != record.fingerprint:
                raise ConflictError(
                    f"version {number} was drawn on pixels that {record.path} no longer holds"
                )
            if version.tag == SECOND or user_name == get_second_grader(record):
                raise ConflictError(
                    f"version {number} is part of the double grading of {record.id}: "
                    "adjudicate it instead"
                )
            submission = record.get_first_submission(version)
            return record.add_version(
                LabelVersion(
                    **version.model_dump(include=_CONTENT_FIELDS),
                    user_name=user_name,
                    restores=submission.number,
                    info=version.info | {"restored_from": number, "drawn_by": submission.user_name},
                )
            )

    def mark_archived(self, image_id: str, number: int, uid: str | None) -> None:
        """Set `LabelVersion.archived` of version `number`, which may be a deletion."""
        with self._records.open_transaction(image_id) as transaction:
            transaction.record.versions[number - 1].archived = uid

    def import_archived(
        self, image_id: str, version: LabelVersion, label: LabelFile | None
    ) -> None:
        """Add `version` from the archive with the content `label` or, if None, as a withdrawal.

        It never overrides a newer version, or anything that a user did in this study.
        """
        with self._open_transaction(image_id) as transaction:
            record = transaction.record
            earlier = [other for other in record.versions if other.tag == version.tag]
            if record.ungradable or not all(
                other.fetched and other.created_at < version.created_at for other in earlier
            ):
                return
            photograph = self._photographs.load_image(record.path)
            changes: dict[str, Any] = {"photograph": photograph.fingerprint, "fetched": True}
            if label is None:
                changes |= {"file": None, "classes": ()}
            elif (actual := label.masks.shape[1:]) != (shape := photograph.pixels.shape[:2]):
                raise ImageError(f"expected a mask of shape {shape}, got {actual}")
            else:
                schema = get_file_schema(self.get_schema(version.tag))
                content = encode_label(label.masks, schema, label.unclassified)
                changes["file"] = transaction.add_file(content, ".png")
            self._records.verify_identity(record)
            record.add_version(version.model_copy(update=changes))

    def _open_transaction(self, image_id: str) -> contextlib.AbstractContextManager[Transaction]:
        return self._records.open_transaction(self._scanner.refresh_record(image_id).id)

    def _merge_regions(
        self, record: Record, file: Path, regions: tuple[Region, ...]
    ) -> tuple[bytes, tuple[Region, ...]] | None:
        """Return a PNG file and its regions, if the current partial label has other regions."""
        if not (earlier := record.partial_label):
            return None
        if not (earlier_regions := [r for r in earlier.reviewed_regions or () if r not in regions]):
            return None
        mask = read_mask(file, self._photographs.load_image(record.path))
        merged = np.where(rasterize_regions(regions, mask.shape), mask, self.mask(record, earlier))
        return encode_png(merged), (*earlier_regions, *regions)

    def _find_prediction(
        self, transaction: Transaction, user_name: str, fingerprint: str
    ) -> Prediction | None:
        """Return what this grader was last shown, or else what an earlier label started from."""
        labels = transaction.record.labels
        if shown := self._opened_images.attach_prediction(transaction, fingerprint, user_name):
            return shown
        if earlier := labels.get(FINAL) or labels.get(PARTIAL):
            return earlier.prediction
        if ORIGINAL in labels:
            return Prediction.from_label(labels[ORIGINAL])
        return self._opened_images.attach_prediction(transaction, fingerprint, None)
