"""Synchronize a study with its archive. Either direction can be interrupted and repeated."""

import io
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import numpy as np
import pydicom
from pydicom.uid import SegmentationStorage, generate_uid

from retina_vessels.dicomweb.anatomy_segments import (
    MAX_SEGMENT_COUNT,
    build_segments,
    parse_segments,
)
from retina_vessels.dicomweb.client import ArchiveClient, Instance, is_valid_uid
from retina_vessels.dicomweb.listing import InstanceListing
from retina_vessels.dicomweb.withdrawal import decode_label_or_withdrawal, mark_as_withdrawal
from retina_vessels.errors import (
    ArchiveError,
    ImageError,
    NotFoundError,
    RefusedByArchiveError,
    StudyError,
)
from retina_vessels.io.decoded_image import check_size
from retina_vessels.io.formats.dicom_seg import DicomLabel, encode_dicom_seg
from retina_vessels.io.label_codec import LabelFile
from retina_vessels.labels import LabelClass
from retina_vessels.models.registry import ARTERY_VEIN_MODEL
from retina_vessels.studies import ANATOMY, FINAL, LabelVersion, Record, Study
from retina_vessels.studies.anatomy_labels import STARTED_FROM_MODEL, VesselClasses
from retina_vessels.studies.label_schemas import ANATOMY_SCHEMA
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.location import ARCHIVE_DIRECTORY
from retina_vessels.types import Mask
from retina_vessels.utils.files import write_atomically

logger = logging.getLogger(__name__)

# Fetching stops below this, so that a large archive leaves space for labels.
MIN_FREE_DISK_BYTES = 1_000_000_000


class ArchiveSync:
    """Fetches from and sends to a study's archive, in one thread.

    Its methods raise `ArchiveError` if the archive is unavailable. The failure of one object does
    not stop them.

    Attributes:
        errors: the message of each object that failed, by its path, image id or SOP Instance UID.
    """

    def __init__(self, study: Study) -> None:
        if not (url := study.directory.settings.archive):
            raise StudyError("the study has no archive: give its address as --photographs")
        self.study, self._client = study, ArchiveClient(url)
        self.errors: dict[str, str] = {}
        self._photographs = InstanceListing(self._client, self._client.filters)
        self._segmentations = InstanceListing(self._client, {"Modality": "SEG"})
        # The SOP Instance UIDs that later polls skip.
        self._processed_uids: set[str] = set()
        # The source photograph's UID for each Segmentation whose photograph was not in the study.
        self._missing_sources: dict[str, str] = {}

    def fetch_new(self) -> Iterator[str]:
        """Fetch new photographs, then their labels. Yield each photograph's path."""
        study_uids, has_fetched = set(), False
        for instance in self._photographs.iter_instances():
            if instance.sop_class == SegmentationStorage:
                continue
            study_uids.add(instance.study_uid)
            if instance.uid not in self._processed_uids:
                path = _get_relative_path(instance.uid)
                with self._collect_error(path, path):
                    if self._fetch_photograph(instance, path):
                        has_fetched = True
                        yield path
                    self._processed_uids.add(instance.uid)
        if has_fetched:
            self.study.scan()
        candidates = [
            instance
            for instance in self._segmentations.iter_instances()
            if instance.study_uid in study_uids and self._is_pending(instance)
        ]
        rows = self.study.rows(listed_only=False) if candidates else []
        self._processed_uids |= {v.archived for r in rows for v in r.record.versions if v.archived}
        for instance in candidates:
            if instance.uid not in self._processed_uids:
                with self._collect_error(instance.uid, f"the segmentation {instance.uid}"):
                    self._fetch_label(instance)

    def send_pending(self) -> Iterator[str]:
        """Send each label or withdrawal that the archive lacks. Yield each image id."""
        for record in self.study.list_unsent():
            with self._collect_error(record.id, f"the label of {record.path}"):
                current = self.study.refresh_record(record.id)
                sent = [self._send_version(current, v) for v in current.list_unsent_versions()]
                if any(sent):
                    yield record.id

    def _is_pending(self, segmentation: Instance) -> bool:
        """Whether it is unread, or was read before its photograph was in the study."""
        if segmentation.uid in self._processed_uids or segmentation.frame_count > MAX_SEGMENT_COUNT:
            return False
        source_uid = self._missing_sources.get(segmentation.uid)
        if source_uid is None:
            return True
        if source_uid not in self._processed_uids:
            return False
        with suppress(NotFoundError):
            return bool(self.study.get_record(_get_relative_path(source_uid)))
        return False

    def _fetch_photograph(self, instance: Instance, path: str) -> bool:
        """Return whether it was new to the study."""
        if not is_valid_uid(instance.uid):
            raise ImageError("its UID is not valid")
        root = self.study.directory.root
        if (root / path).exists():
            return False
        check_size(instance.columns, instance.rows, slices=instance.frame_count)
        if shutil.disk_usage(root).free < MIN_FREE_DISK_BYTES:
            raise ArchiveError(
                "fetching has stopped, because the disk is nearly full: free some space, or add a "
                "filter to the address"
            )
        content = io.BytesIO()
        pydicom.dcmwrite(content, self._client.retrieve_instance(instance))
        write_atomically(root / path, content.getvalue(), durable=True)
        return True

    def _fetch_label(self, instance: Instance) -> None:
        check_size(instance.columns, instance.rows)
        label, withdrawn_tag = decode_label_or_withdrawal(self._client.retrieve_instance(instance))
        if label:
            try:
                self._import_label(label, withdrawn_tag)
            except NotFoundError:
                self._missing_sources[instance.uid] = label.source
                return
        self._processed_uids.add(instance.uid)

    def _import_label(self, label: DicomLabel, withdrawn_tag: str | None) -> None:
        study = self.study
        record = study.refresh_record(_get_relative_path(label.source))
        version = LabelVersion(
            tag=withdrawn_tag or (ANATOMY if label.further_segments else FINAL),
            file=None,
            user_name=label.user_name,
            created_at=label.created_at,
            photograph=None,
            archived=label.uid,
        )
        if version.tag == ANATOMY:
            if not study.anatomy.is_tag_available():
                return
            study.labels.add_schema(ANATOMY, ANATOMY_SCHEMA)
        masks = label.mask[None]
        if label.further_segments:
            classes, landmarks = parse_segments(label.mask, label.further_segments)
            masks, version.classes = classes.masks, landmarks.label_classes
            version.points, version.outlines = landmarks.points, landmarks.outlines
        content = None if withdrawn_tag else LabelFile(masks, label.mask, ".png")
        study.labels.import_archived(record.id, version, content)

    def _send_version(self, record: Record, version: LabelVersion) -> bool:
        """Return whether anything had to be sent."""
        study = self.study
        is_other_schema = version.tag == ANATOMY and not study.anatomy.is_enabled()
        if is_other_schema or not (version.file or self._has_archived_label(record, version.tag)):
            study.labels.mark_archived(record.id, version.number, "")
            return False
        mask, further_segments = self._load_segments(record, version)
        uid = self._derive_uid(record, version)
        segmentation = encode_dicom_seg(
            mask,
            study.directory.locate(record.path),
            uid=uid,
            number=version.number,
            user_name=record.get_first_submission(version).user_name,
            created_at=_get_content_time(record, version),
            model=_get_model_name(version),
            further_segments=further_segments,
        )
        if not version.file:
            mark_as_withdrawal(segmentation, version.tag)
        self._client.store_instance(segmentation)
        study.labels.mark_archived(record.id, version.number, uid)
        return True

    def _load_segments(
        self, record: Record, version: LabelVersion
    ) -> tuple[Mask, dict[LabelClass, Mask]]:
        """Return the vessel mask and the further segments. A deletion has an empty mask only."""
        study = self.study
        if not version.file:
            return np.zeros(study.load_image(record).pixels.shape[:2], bool), {}
        if version.tag == FINAL:
            return study.labels.mask(record, version), {}
        classes = VesselClasses.from_file(study.labels.load_label(record, version))
        return classes.vessels, build_segments(classes, Landmarks.from_version(version))

    def _has_archived_label(self, record: Record, tag: str) -> bool:
        """A label whose receipt was lost is in the archive, but is not marked."""
        return any(
            version.archived or self._client.has_instance(self._derive_uid(record, version))
            for version in record.versions
            if version.tag == tag and version.file
        )

    def _derive_uid(self, record: Record, version: LabelVersion) -> str:
        """The UID is deterministic, so a version that is sent twice is still one instance."""
        secret = self.study.directory.settings.secret
        sources = [secret, record.id, version.created_at.isoformat()]
        # Files that are copied into labels/ together can have the same time.
        return generate_uid(entropy_srcs=sources if version.tag == FINAL else [*sources, ANATOMY])

    @contextmanager
    def _collect_error(self, key: str, description: str) -> Iterator[None]:
        try:
            yield
        except (RefusedByArchiveError, ImageError, NotFoundError, StudyError) as error:
            message = str(error)
        except (ArchiveError, OSError):
            raise
        except Exception as error:
            # pydicom and highdicom raise any type on a bad header, and quote its values.
            message = f"its DICOM header cannot be used ({type(error).__name__})"
        else:
            self.errors.pop(key, None)
            return
        if self.errors.get(key) != message:
            logger.warning("%s: %s", description, message)
        self.errors[key] = message


def _get_content_time(record: Record, version: LabelVersion) -> datetime:
    """Readers order by this time, and a file in labels/ may be dated before earlier versions."""
    earlier = (v for v in record.versions[: version.number - 1] if v.tag == version.tag)
    return max(
        [
            version.created_at,
            *(v.created_at + timedelta(microseconds=version.number) for v in earlier),
        ]
    )


def _get_model_name(version: LabelVersion) -> str:
    """Return the model whose result the grader corrected, or an empty string."""
    if version.tag == ANATOMY and STARTED_FROM_MODEL.items() <= version.info.items():
        return ARTERY_VEIN_MODEL
    return version.prediction.model if version.prediction else ""


def _get_relative_path(uid: str) -> str:
    return f"{ARCHIVE_DIRECTORY}/{uid}.dcm"
