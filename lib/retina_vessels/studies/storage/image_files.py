"""List the photograph files of a study, and choose the ids of new ones."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from retina_vessels.io.discovery import walk_images
from retina_vessels.io.output_paths import is_output_entry
from retina_vessels.studies.identifiers import choose_image_id
from retina_vessels.studies.importers.monailabel_import import read_upstream_index
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import get_file_signature, normalize_name

logger = logging.getLogger(__name__)


def collect_signatures(root: Path, entries: Iterable[os.DirEntry[str]]) -> dict[str, str]:
    """Return each file's signature by its path relative to `root`, with forward slashes."""
    start = len(str(root / "_")) - 1
    return {entry.path[start:].replace(os.sep, "/"): get_file_signature(entry) for entry in entries}


class ImageFinder:
    """Walks a study's directories of photographs. Each skipped file is logged once."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory
        self._logged_messages: set[str] = set()

    def find_images(self) -> dict[str, str]:
        """Return the signature of each photograph by its relative path."""
        signatures: dict[str, str] = {}
        for root in filter(Path.is_dir, self._directory.photograph_roots):
            entries = walk_images(root, is_output_entry, self.warn_once)
            for path, signature in collect_signatures(root, entries).items():
                if path in signatures:
                    self.warn_once(f"{root / path} is skipped: the study has a file of that name")
                elif not path.isascii() and path != path.encode(errors="replace").decode():
                    self.warn_once(f"{path!a} is skipped: its name is not valid text; rename it")
                elif signature:
                    signatures[path] = signature
        return signatures

    def assign_ids(self, paths: Iterable[str], existing_ids: Iterable[str]) -> dict[str, str]:
        """Return an unused image id for each of `paths`."""
        used_ids = set(map(normalize_name, existing_ids))
        # Of a.jpg and a.png, the one that upstream MONAI Label called `a` owns the labels of `a`.
        upstream_index = read_upstream_index(self._directory.root)
        upstream_paths = {name + entry.image.ext for name, entry in upstream_index.items()}
        ids = {}
        for path in sorted(paths, key=lambda path: (path not in upstream_paths, path)):
            ids[path] = choose_image_id(path, lambda name: normalize_name(name) in used_ids)
            used_ids.add(normalize_name(ids[path]))
        return ids

    def warn_once(self, message: str) -> None:
        """Log `message`, unless an earlier scan has."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            logger.warning("%s", message)
