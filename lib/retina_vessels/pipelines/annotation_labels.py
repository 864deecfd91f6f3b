"""Submit, restore and delete a grader's label, and report what the grader must know."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retina_vessels.dicomweb.sync_service import ArchiveSyncService
from retina_vessels.errors import RetinaVesselsError, StudyError
from retina_vessels.io import Photograph
from retina_vessels.labels import VESSEL_SCHEMA
from retina_vessels.learning.region_labels import check_regions
from retina_vessels.learning.style_selection import select_style_from_label, select_style_from_study
from retina_vessels.pipelines.annotation import Annotator, load_study_image
from retina_vessels.pipelines.annotation_anatomy import AnatomyAnnotator
from retina_vessels.pipelines.annotation_segments import has_class_segments, read_anatomy_segments
from retina_vessels.pipelines.double_grading import Choice, adjudicate_image
from retina_vessels.quality.class_check import find_class_problem
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.studies import ANATOMY, FINAL, LabelVersion
from retina_vessels.studies.anatomy_labels import STARTED_FROM_MODEL, VesselClasses
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.model_store import PRETRAINED_VERSION
from retina_vessels.studies.records import PARTIAL, SECOND, SUBMITTED_TAGS, Region

logger = logging.getLogger(__name__)

ANATOMY_NOTICE = (
    "It is stored as the photograph's anatomy, and the vessel label is unchanged. To submit a "
    "vessel label, mark only the vessel segment"
)
SECOND_LABEL_NOTICE = "It is stored as the photograph's second label, for a lead to adjudicate"


@dataclass
class LabelReceipt:
    """The outcome of storing a label. The label is on disk, whatever the other fields say.

    Attributes:
        version: the number of the new version in the image's history.
        tag: the tag under which it is stored.
        warnings: problems other than `suspect`, as sentences for the grader.
        suspect: why the label does not seem to fit its photograph, or None.
        notice: information that is no problem, or None.
        archived: whether the DICOMweb archive has the label; None if the image is not from one.
    """

    version: int
    tag: str
    warnings: list[str]
    suspect: str | None = None
    notice: str | None = None
    archived: bool | None = None


class LabelService:
    """Stores labels, checks them, and sends them to the study's archive if it has one."""

    def __init__(
        self,
        annotator: Annotator,
        anatomy: AnatomyAnnotator,
        archive: ArchiveSyncService | None = None,
    ) -> None:
        self._study = annotator.study
        self._models = annotator.models
        self._anatomy = anatomy
        self._archive = archive
        self._submitting_threads: set[int] = set()

    def prepare_label_check(self, photograph: Photograph) -> None:
        """Cache the check's reference, so that submitting the label later runs no network."""
        # `submit_label` tries again, and reports a failure.
        with contextlib.suppress(RetinaVesselsError, OSError):
            self._models.load_reference(photograph)

    def submit_label(
        self,
        image_id: str,
        path: Path,
        *,
        user_name: str,
        tag: str = FINAL,
        info: dict[str, Any] | None = None,
        file_name: str | None = None,
        image_hash: str | None = None,
        base_version: int | None = None,
        segments: Sequence[tuple[str, int]] = (),
        reviewed_regions: Sequence[Region] | None = None,
    ) -> LabelReceipt:
        """Store the mask file at `path` as a label. A suspect label is stored too.

        Args:
            image_id: the photograph that was labelled.
            path: the mask file.
            user_name: the grader.
            tag: the label's tag.
            info: notes to store with the label.
            file_name: the file's name in error messages.
            image_hash: the fingerprint of the photograph that the grader opened.
            base_version: the label version that the grader opened, or 0 for none.
            segments: the (name, value) of each segment in the file. If arteries or veins are
                marked, it is stored as an anatomy label, and the vessel label does not change.
            reviewed_regions: the only regions that the grader checked. It is then stored as a
                partial label, with the regions that were reviewed before.

        Raises:
            StudyError: `reviewed_regions` is given for anything but a vessel label.
        """
        record = self._study.refresh_record(image_id)
        options: dict[str, Any] = {"user_name": user_name, "info": info, "image_hash": image_hash}
        anatomy = None
        if tag in SUBMITTED_TAGS and has_class_segments(segments):
            photograph = self._study.load_image(record)
            anatomy = read_anatomy_segments(path, segments, photograph, file_name)
        if reviewed_regions is not None and (anatomy or tag not in (FINAL, PARTIAL)):
            actual_tag = ANATOMY if anatomy else tag
            raise StudyError(f"reviewed_regions: expected a vessel label, got {actual_tag!r}")
        with self._track_submission():
            if reviewed_regions is not None:
                options |= {"tag": PARTIAL, "name": file_name, "reviewed_regions": reviewed_regions}
                version = self._study.labels.save(image_id, path, **options)
            elif anatomy:
                options["info"] = (info or {}) | STARTED_FROM_MODEL
                version = self._study.anatomy.save_classes(record, *anatomy, **options)
            elif tag == ANATOMY and self._study.anatomy.is_tag_available():
                version = self._study.anatomy.save_file(record, path, name=file_name, **options)
            else:
                version = self._study.labels.save(
                    image_id, path, tag=tag, name=file_name, **options
                )
            receipt = self._process_new_version(image_id, version, base_version)
        if reviewed_regions:
            receipt.warnings += self._list_region_warnings(
                image_id, version, reviewed_regions, base_version
            )
        elif version.tag == SECOND:
            receipt.notice = SECOND_LABEL_NOTICE
        elif anatomy and tag != ANATOMY:
            receipt.notice = ANATOMY_NOTICE
        return receipt

    def submit_adjudication(
        self,
        image_id: str,
        decision: Path | Choice,
        *,
        user_name: str,
        file_name: str | None = None,
        image_hash: str | None = None,
        versions: tuple[int | None, int | None] = (None, None),
    ) -> LabelReceipt:
        """Store a lead's decision between two labels. See `adjudicate_image`."""
        version = adjudicate_image(
            self._study,
            image_id,
            decision,
            user_name,
            file_name=file_name,
            image_hash=image_hash,
            versions=versions,
        )
        return self._process_new_version(image_id, version)

    def submit_anatomy(
        self,
        image_id: str,
        classes: VesselClasses,
        landmarks: Landmarks,
        *,
        user_name: str,
        image_hash: str | None = None,
        base_version: int | None = None,
    ) -> LabelReceipt:
        """Store an anatomy label. The keyword arguments are those of `submit_label`."""
        record = self._study.refresh_record(image_id)
        version = self._study.anatomy.save_classes(
            record,
            classes,
            landmarks,
            user_name=user_name,
            info=dict(STARTED_FROM_MODEL),
            image_hash=image_hash,
        )
        return self._process_new_version(image_id, version, base_version)

    def select_style_from_imports(self) -> None:
        """Select the study's style from labels that arrived as files or from the archive."""
        # A label that is being submitted is left to its request, whose receipt has the notice.
        if not self._submitting_threads:
            select_style_from_study(self._study, self._models.load_reference)

    def restore_label(self, image_id: str, version_number: int, *, user_name: str) -> LabelReceipt:
        """Make an earlier version the current label again, as a new version."""
        version = self._study.labels.restore(image_id, version_number, user_name=user_name)
        return self._process_new_version(image_id, version)

    def delete_label(self, image_id: str, tag: str, *, user_name: str) -> str | None:
        """Withdraw a label, which stays in the history. Return any warning for the user."""
        self._study.labels.delete(image_id, tag, user_name=user_name)
        return self._send_to_archive(image_id, tag).get("warning")

    @contextlib.contextmanager
    def _track_submission(self) -> Iterator[None]:
        self._submitting_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._submitting_threads.discard(threading.get_ident())

    def _process_new_version(
        self, image_id: str, version: LabelVersion, base_version: int | None = None
    ) -> LabelReceipt:
        receipt = LabelReceipt(version.number, version.tag, [])
        if base_version is not None and version.tag != PARTIAL:
            receipt.warnings += self._list_overwrite_warnings(image_id, version, base_version)
        try:
            if self._study.labels.get_schema(version.tag) == VESSEL_SCHEMA:
                self._check_vessel_label(image_id, version, receipt)
            elif version.tag == ANATOMY and self._study.anatomy.is_enabled():
                receipt.suspect = self._find_anatomy_problem(image_id, version)
        except (RetinaVesselsError, OSError) as error:
            # An error response would tell the grader that the stored label was lost.
            logger.warning("Version %d of %s was not checked: %s", version.number, image_id, error)
            receipt.warnings.append(f"The label is stored, but could not be checked: {error}")
        delivery = self._send_to_archive(image_id, version.tag)
        receipt.archived = delivery.get("archived")
        receipt.warnings += filter(None, [delivery.get("warning")])
        return receipt

    def _find_anatomy_problem(self, image_id: str, version: LabelVersion) -> str | None:
        image = load_study_image(self._study, image_id)
        photograph = image.photograph
        classes = VesselClasses.from_file(self._study.labels.load_label(image.record, version))
        if problem := find_label_problem(classes.vessels, self._models.load_reference(photograph)):
            return problem
        reference = self._anatomy.predict_anatomy(photograph, classes.vessels, PRETRAINED_VERSION)
        return find_class_problem(classes.masks, reference.masks)

    def _check_vessel_label(
        self, image_id: str, version: LabelVersion, receipt: LabelReceipt
    ) -> None:
        image = load_study_image(self._study, image_id)
        mask = self._study.labels.mask(image.record, version)
        reference = self._models.load_reference(image.photograph)
        if version.reviewed_regions:
            receipt.suspect = check_regions(mask, reference, version.reviewed_regions)[1]
            return
        receipt.suspect = find_label_problem(mask, reference)
        if version.tag == FINAL and not receipt.suspect:
            receipt.notice = select_style_from_label(
                self._study, image.record, version, mask, reference
            )

    def _send_to_archive(self, image_id: str, tag: str) -> dict[str, Any]:
        if not self._archive or tag not in SUBMITTED_TAGS:
            return {}
        return self._archive.deliver_label(image_id)

    def _list_region_warnings(
        self,
        image_id: str,
        version: LabelVersion,
        regions: Sequence[Region],
        base_version: int | None,
    ) -> list[str]:
        record = self._study.get_record(image_id)
        if FINAL in record.labels:
            return ["The photograph has a finished label, so these regions are kept but not used"]
        is_overwritten = base_version is not None and any(
            other.user_name != version.user_name
            and set(regions) & set(other.reviewed_regions or ())
            for other in record.versions[max(base_version, 0) : version.number - 1]
        )
        return self._list_overwrite_warnings(image_id, version, base_version or 0) * is_overwritten

    def _list_overwrite_warnings(
        self, image_id: str, version: LabelVersion, base_version: int
    ) -> list[str]:
        history = self._study.get_record(image_id).versions
        overwritten = [
            other
            for other in history[max(base_version, 0) : version.number - 1]
            if other.tag == version.tag and other.file and other.user_name != version.user_name
        ]
        return [
            f"It replaces a label that {other.user_name} submitted meanwhile, which is kept as "
            f"version {other.number}"
            for other in overwritten[-1:]
        ]
