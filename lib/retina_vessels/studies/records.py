"""The stored state of one photograph: the content of its record.json."""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from retina_vessels.errors import NotFoundError
from retina_vessels.labels import VESSEL_SCHEMA
from retina_vessels.studies.location import ARCHIVE_DIRECTORY
from retina_vessels.types import Mask
from retina_vessels.utils.stored_model import StoredModel

FORMAT_VERSION = 2
# MONAI Label's tags for a person's finished label and for a stored prediction.
FINAL = "final"
ORIGINAL = "original"
# The tags of a vessel label that holds only in its `reviewed_regions`, and of a second grader's.
PARTIAL = "final.partial"
SECOND = "final.second"
# The tag of a masked grader's label that arrived after another's. It is kept, but not used.
LATE = "final.late"
# The tag of a person's arteries, veins, optic disc and fovea.
ANATOMY = "anatomy"
# A label under one of these assigns its photograph to a split, and is sent to the archive.
SUBMITTED_TAGS = FINAL, ANATOMY

Split = Literal["training", "validation"]
# The (x, y) vertices of a polygon through pixel centres.
Outline = tuple[tuple[int, int], ...]


class VersionState(StrEnum):
    """The state of a label version. The values appear in `history` and in HTTP replies."""

    CURRENT = "current"
    EARLIER = "earlier"
    DELETION = "deletion"
    # Drawn on pixels that the photograph's file no longer holds.
    SET_ASIDE = "set aside"


class Region(NamedTuple):
    """A rectangle in the photograph's pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns."""
        return np.s_[self.y : self.y + self.height, self.x : self.x + self.width]


def rasterize_regions(regions: Iterable[Region], shape: tuple[int, ...]) -> Mask:
    """Return the union of `regions` as a mask of the (height, width) that starts `shape`."""
    mask = np.zeros(shape[:2], bool)
    for region in regions:
        mask[region.slices] = True
    return mask


class ImageMetadata(BaseModel, frozen=True):
    """A photograph's subject, eye (`left` or `right`), visit, and pixel size in micrometres."""

    subject: str | None = None
    eye: str | None = None
    visit: str | None = None
    pixel_size_um: float | None = None

    def merge_over(self, other: "ImageMetadata") -> "ImageMetadata":
        """Return this metadata, with its empty fields filled from `other`."""
        return other.model_copy(update=self.model_dump(exclude_none=True))


class Prediction(BaseModel):
    """The model output that a grader corrected."""

    file: str
    model: str
    version: int = 0
    style: str | None = None
    # `Photograph.fingerprint` of the input.
    photograph: str

    @classmethod
    def from_label(cls, stored: "LabelVersion") -> "Prediction":
        """Refer to a prediction that is stored as a label version."""
        model = str(stored.info.get("model", "unknown"))
        return cls(file=str(stored.file), model=model, photograph=str(stored.photograph))


class UngradableMark(StoredModel):
    """A grader's statement that a photograph cannot be graded."""

    user_name: str
    # `Photograph.fingerprint` when it was marked.
    photograph: str | None
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class FileIdentity(BaseModel):
    """What identifies a photograph's file under any name, and the mark that it carried."""

    signature: str
    sha256: str
    ungradable: UngradableMark | None = None


class LabelVersion(StoredModel):
    """One entry of a photograph's label history: a label, or its deletion."""

    number: int = 0
    tag: str
    # `<SHA-256><extension>` in the record's directory. None for a deletion.
    file: str | None
    user_name: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # `Photograph.fingerprint` of the pixels that it was drawn on.
    photograph: str | None
    # The classes of the tag's schema that it annotates. The others are unknown, not absent.
    classes: tuple[str, ...] = VESSEL_SCHEMA.names
    # (x, y) in pixels by point class. An annotated point class without an entry is not visible.
    points: dict[str, tuple[float, float]] = {}
    # By point class, the extent of the object at that point.
    outlines: dict[str, Outline] = {}
    # The only regions that a person checked. None for the whole photograph.
    reviewed_regions: tuple[Region, ...] | None = None
    prediction: Prediction | None = None
    # The number of the submitted version, if this one only makes it current again.
    restores: int | None = None
    # The number of the second label, if this version is a lead's decision between the two.
    adjudicates: int | None = None
    # The SOP Instance UID in the archive. Empty for a deletion that had nothing to withdraw.
    archived: str | None = None
    # Whether it was read from the archive rather than submitted to this study.
    fetched: bool = False
    info: dict[str, Any] = {}

    @property
    def sha256(self) -> str:
        """The hash of the label file; empty for a deletion."""
        return (self.file or "").partition(".")[0]

    @property
    def suffix(self) -> str:
        """The extension of the label file; empty for a deletion."""
        return (self.file or "").removeprefix(self.sha256)


class Record(StoredModel):
    """One photograph's path, identity, split and label history."""

    format: int = FORMAT_VERSION
    id: str
    # Relative to the directory of photographs, with forward slashes.
    path: str
    # These four identify the photograph's file and pixels, once the record is stored.
    signature: str = ""
    sha256: str = ""
    fingerprint: str | None = None
    perceptual_hash: str | None = None
    # The annotated file, while `path` holds other pixels. The record follows it if it reappears.
    replaced_file: FileIdentity | None = None
    removed: bool = False
    # Cleared by a final label, or by different pixels.
    ungradable: UngradableMark | None = None
    # Why a file that was copied over its label was rejected. Cleared by the next final label.
    refusal: str | None = None
    split: Split | None = None
    # Whether it was selected for a second, masked grader.
    double_graded: bool = False
    metadata: ImageMetadata = ImageMetadata()
    info: dict[str, Any] = {}
    versions: list[LabelVersion] = []

    @property
    def latest_versions(self) -> dict[str, LabelVersion]:
        """The newest version of each tag for the current pixels, which may be a deletion."""
        return {v.tag: v for v in self.versions if v.photograph == self.fingerprint}

    @property
    def labels(self) -> dict[str, LabelVersion]:
        """The current label of each tag. Empty while the photograph is removed."""
        if self.removed:
            return {}
        return {tag: version for tag, version in self.latest_versions.items() if version.file}

    @property
    def partial_label(self) -> LabelVersion | None:
        """The current label of reviewed regions, unless there is a finished one."""
        labels = self.labels
        label = labels.get(PARTIAL)
        return label if label and label.reviewed_regions and FINAL not in labels else None

    @property
    def is_tracked(self) -> bool:
        """Whether the record identifies its file, and so follows changes and renames."""
        return bool(self.sha256)

    @property
    def is_annotated(self) -> bool:
        """Whether it has a label version or an ungradable mark for the current pixels."""
        return bool(self.latest_versions or self.ungradable)

    @property
    def awaits_archive(self) -> bool:
        """Whether the archive lacks the newest vessel or anatomy label, or its deletion."""
        return bool(self.list_unsent_versions())

    def list_unsent_versions(self) -> list[LabelVersion]:
        """Return the newest version of each of `SUBMITTED_TAGS` that the archive lacks."""
        if not self.path.startswith(f"{ARCHIVE_DIRECTORY}/"):
            return []
        versions = map(self.latest_versions.get, SUBMITTED_TAGS)
        return [version for version in versions if version and version.archived is None]

    def get_first_submission(self, version: LabelVersion) -> LabelVersion:
        """Return the version that `version` restores, or else `version` itself."""
        return self.versions[version.restores - 1] if version.restores else version

    def get_version(self, number: int) -> LabelVersion:
        """Return the label with this 1-based version number.

        Raises:
            NotFoundError: there is no such version, or it is a deletion.
        """
        if not 1 <= number <= len(self.versions) or not self.versions[number - 1].file:
            raise NotFoundError(f"{self.id!r} has no label of version {number}")
        return self.versions[number - 1]

    def get_current_version(self, tag: str) -> LabelVersion:
        """Return the current label of `tag`, or raise `NotFoundError`."""
        if tag not in self.labels:
            raise NotFoundError(f"{self.id!r} has no label with the tag {tag!r}")
        return self.labels[tag]

    def get_version_state(self, version: LabelVersion) -> VersionState:
        """Return the state of one of this record's versions."""
        if not version.file:
            return VersionState.DELETION
        if version.photograph != self.fingerprint:
            return VersionState.SET_ASIDE
        is_current = self.labels.get(version.tag) is version
        return VersionState.CURRENT if is_current else VersionState.EARLIER

    def add_version(self, version: LabelVersion) -> LabelVersion:
        """Append a copy of `version` with the next number, and return that copy."""
        if version.tag == FINAL and version.file and version.photograph == self.fingerprint:
            self.ungradable = self.refusal = self.replaced_file = None
        self.versions.append(version.model_copy(update={"number": len(self.versions) + 1}))
        return self.versions[-1]

    def add_deletion(self, tag: str, user_name: str) -> LabelVersion:
        """Append a version that deletes the current label of `tag`."""
        return self.add_version(
            LabelVersion(
                tag=tag, file=None, user_name=user_name, photograph=self.fingerprint, classes=()
            )
        )
