"""The subject, eye, visit and pixel size of a study's photographs, from manifests and DICOM."""

import hmac
import logging
from collections import defaultdict
from pathlib import Path, PurePosixPath

from retina_vessels.errors import ManifestError
from retina_vessels.io import Photograph
from retina_vessels.studies.manifest import (
    MANIFEST_NAMES,
    ManifestMatch,
    find_manifests,
    load_manifests,
)
from retina_vessels.studies.records import ImageMetadata, Record
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import get_file_signature, normalize_name

logger = logging.getLogger(__name__)


def extract_dicom_metadata(photograph: Photograph, secret: str) -> ImageMetadata:
    """Return the metadata in a DICOM photograph's header, with a pseudonym as the subject.

    The pseudonym is keyed with `secret`: patient IDs are short enough to invert a plain hash.
    """
    acquisition = photograph.acquisition
    digest = acquisition.patient_id and hmac.digest(
        secret.encode(), acquisition.patient_id.encode(), "sha256"
    )
    return ImageMetadata(
        subject=digest.hex()[:12] if digest else None,
        eye=acquisition.eye,
        visit=acquisition.visit,
        pixel_size_um=acquisition.pixel_size_um,
    )


class ManifestCache:
    """A study's manifests as of the last scan.

    Attributes:
        match: their rows, matched to the photographs. Empty while there is a `problem`.
        problem: why a manifest cannot be used.
    """

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory
        self._signatures: dict[Path, str] = {}
        self._manifests: dict[str, Path] = {}
        self._image_paths: frozenset[str] | None = None
        self._paths_by_subject: dict[str, list[str]] = {}
        self.match = ManifestMatch()
        self.problem: str | None = None

    def refresh(self, image_paths: frozenset[str]) -> None:
        """Read the manifests again if any of them, or the set of photographs, has changed."""
        manifests: dict[str, Path] = {}
        for root in reversed(self._directory.photograph_roots):
            manifests |= find_manifests(root)
        signatures = {path: get_file_signature(path) for path in manifests.values()}
        if (signatures, image_paths) == (self._signatures, self._image_paths):
            return
        try:
            match, problem = load_manifests(manifests, image_paths), None
        except (ManifestError, OSError) as error:
            match, problem = ManifestMatch(), str(error)
            logger.error("manifests are not used until this is corrected: %s", error)
        if absent := list(match.absent)[:5]:
            logger.warning("a manifest lists photographs that are absent: %s", ", ".join(absent))
        paths_by_subject = defaultdict(list)
        for path, entry in match.entries.items():
            if entry.metadata.subject:
                paths_by_subject[normalize_name(entry.metadata.subject)].append(path)
        self.match, self.problem, self._paths_by_subject = match, problem, paths_by_subject
        self._manifests, self._signatures, self._image_paths = manifests, signatures, image_paths

    def get_metadata(self, record: Record) -> ImageMetadata:
        """Return the manifests' metadata, with empty fields filled from the record's DICOM file."""
        entry = self.match.entries.get(record.path)
        return entry.metadata.merge_over(record.metadata) if entry else record.metadata

    def list_subject_paths(self, image_path: str) -> list[str]:
        """Return the paths of all photographs listed with the same subject as `image_path`."""
        entry = self.match.entries.get(image_path)
        subject = entry.metadata.subject if entry else None
        return self._paths_by_subject.get(normalize_name(subject or ""), [])

    def is_current(self, image_path: str) -> bool:
        """Whether every manifest that may list `image_path` is valid and matched as it is now."""
        if self.problem or self._image_paths is None:
            return False
        if self._manifests and image_path not in self._image_paths:
            return False
        has_new_manifest = any(
            self._directory.locate(f"{directory}/{spelling}").is_file()
            for directory in map(str, PurePosixPath(image_path).parents)
            if directory not in self._manifests
            for name in MANIFEST_NAMES
            for spelling in (name, name.capitalize(), name.upper())
        )
        return not has_new_manifest and all(
            get_file_signature(path) == signature for path, signature in self._signatures.items()
        )
