"""MONAI Label's `Datastore` interface, on a study."""

import io
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from monailabel.interfaces.datastore import Datastore

from retina_vessels.io import get_stem, get_suffix
from retina_vessels.pipelines.annotation_images import ClientImage, write_dataset_zip
from retina_vessels.studies import FINAL, LabelVersion, Record, Study
from retina_vessels.studies.masking import is_second_grader, mask_record

UNKNOWN_GRADER = "unknown"
MAX_CLIENT_ID_CHARACTERS = 200


def parse_client_id(client_id: object) -> str:
    """Return the grader's name that a client claims, as valid UTF-8 of bounded length."""
    name = str(client_id or UNKNOWN_GRADER)[:MAX_CLIENT_ID_CHARACTERS]
    return name.encode(errors="replace").decode()


def _normalize_tag(tag: Any) -> str:
    """MONAI Label passes its default tags as enum members."""
    return str(getattr(tag, "value", tag) or FINAL)


class StudyDatastore(Datastore):
    """The method names are MONAI Label's. A label's id is its image's id, as upstream."""

    def __init__(self, study: Study) -> None:
        self.study = study

    def name(self) -> str:
        """Return the study's name."""
        return self.study.directory.settings.name

    def set_name(self, name: str) -> None:
        """Store the study's name."""
        self._update_settings(name=name)

    def description(self) -> str:
        """Return the study's description."""
        return self.study.directory.settings.description

    def set_description(self, description: str) -> None:
        """Store the study's description."""
        self._update_settings(description=description)

    def refresh(self) -> None:
        """Scan the study directory for changes."""
        self.study.scan()

    def status(self) -> dict[str, Any]:
        """Return the image and label counts."""
        return self.study.count_images()

    def json(self, user_name: str | None = None) -> dict[str, Any]:
        """Return every image with the labels that the user may see, in the upstream format."""
        objects = {}
        for row in self.study.rows():
            record = mask_record(row.record, user_name)
            info = self._format_image_info(record) | (
                {"problem": row.problem} if row.problem else {}
            )
            labels = {
                tag: {"ext": version.suffix, "info": _format_label_info(record, version)}
                for tag, version in record.labels.items()
            }
            objects[row.id] = {
                "image": {"ext": get_suffix(row.path), "info": info},
                "labels": labels,
            }
        return {
            "name": self.name(),
            "description": self.description(),
            "images_dir": ".",
            "labels_dir": self.study.directory.labels_directory.name,
            "objects": objects,
        }

    def datalist(self, user_name: str | None = None) -> list[dict[str, Any]]:
        """Return the image and label paths of every final label that the user may see."""
        return [
            {
                "image": str(self.study.directory.locate(record.path)),
                "label": str(self.study.labels.get_path(record, record.labels[FINAL])),
            }
            for record in self.study.list_labelled_records()
            if not is_second_grader(record, user_name)
        ]

    def list_images(self) -> list[str]:
        """Return the ids of all images."""
        return [row.id for row in self.study.rows()]

    def get_labeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        """Return the ids of the images that have a label with `label_tag`."""
        return [
            row.id for row in self.study.rows() if _normalize_tag(label_tag) in row.record.labels
        ]

    def get_unlabeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        """Return the ids of the images that have no label with `label_tag`."""
        return [
            row.id
            for row in self.study.rows()
            if _normalize_tag(label_tag) not in row.record.labels
        ]

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        """Return the image file as clients receive it."""
        return io.BytesIO(ClientImage.from_study(self.study, image_id).content)

    def get_image_uri(self, image_id: str) -> str:
        """Return the path of the original image file."""
        return str(self.study.directory.locate(self.study.refresh_record(image_id).path))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        """Return the image's notes, metadata and file name."""
        return self._format_image_info(self.study.refresh_record(image_id))

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """Merge `info` into the image's notes."""
        self.study.update_info(image_id, info)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """Copy an image file into the study, and return its id."""
        file = Path(image_filename)
        return self.study.add_photograph(image_id or get_stem(file), file, image_info or {})

    def remove_image(self, image_id: str) -> None:
        """Hide the image and its labels. No file is deleted."""
        self.study.set_removed(image_id, removed=True)

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        """Return {tag: label id} for the image's current labels."""
        record = self.study.refresh_record(image_id)
        return dict.fromkeys(record.labels, record.id)

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        """Return the id of the label with `tag`, or "" if there is none."""
        return self.get_labels_by_image_id(image_id).get(_normalize_tag(tag), "")

    def find_label(
        self, image_id: str, tag: str, user_name: str | None = None
    ) -> tuple[Record, LabelVersion]:
        """Return the record and its current label as the user may see them."""
        record = mask_record(self.study.refresh_record(image_id), user_name)
        return record, record.get_current_version(_normalize_tag(tag))

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO:
        """Return the current label file as it was submitted."""
        labels = self.study.labels
        return io.BytesIO(labels.read_content(*self.find_label(label_id, label_tag)))

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        """Return the path of the current label file."""
        labels = self.study.labels
        return str(labels.get_path(*self.find_label(label_id, label_tag)))

    def get_label_info(
        self, label_id: str, label_tag: str, user_name: str | None = None
    ) -> dict[str, Any]:
        """Return the current label's notes, author, time and version."""
        return _format_label_info(*self.find_label(label_id, label_tag, user_name))

    def update_label_info(
        self, label_id: str, label_tag: str, info: dict[str, Any], user_name: str | None = None
    ) -> None:
        """Merge `info` into the current label's notes."""
        number = self.find_label(label_id, label_tag, user_name)[1].number
        stored_tag = self.study.get_record(label_id).get_version(number).tag
        self.study.labels.update_info(label_id, stored_tag, info)

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        """Store a mask file as a new label version, and return the label's id."""
        info = label_info or {}
        self.study.labels.save(
            image_id,
            Path(label_filename),
            tag=_normalize_tag(label_tag),
            user_name=parse_client_id(info.get("client_id")),
            info=info,
        )
        return image_id

    def remove_label(self, label_id: str, label_tag: str) -> None:
        """Withdraw the current label, which stays in the history."""
        self.study.labels.delete(label_id, _normalize_tag(label_tag), user_name=UNKNOWN_GRADER)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """Write the labelled images and masks to a temporary ZIP file, and return its path."""
        with tempfile.NamedTemporaryFile(suffix=".zip", delete=False) as file:
            write_dataset_zip(self.study, file, limit_cases)
        return file.name

    def _format_image_info(self, record: Record) -> dict[str, Any]:
        metadata = self.study.get_metadata(record).model_dump(exclude_none=True)
        file_info = {"name": PurePosixPath(record.path).name, "file": record.path}
        if record.ungradable:
            file_info["ungradable"] = record.ungradable.user_name
        return (
            record.info | metadata | file_info | ({"split": record.split} if record.split else {})
        )

    def _update_settings(self, **changes: str) -> None:
        self.study.directory.save_settings(self.study.directory.settings.model_copy(update=changes))


def _format_label_info(record: Record, version: LabelVersion) -> dict[str, Any]:
    regions = {"reviewed_regions": version.reviewed_regions} if version.reviewed_regions else {}
    return (
        version.info
        | regions
        | {
            "name": PurePosixPath(record.id + version.suffix).name,
            "ts": int(version.created_at.timestamp()),
            "who": version.user_name,
            "version": version.number,
        }
    )
