"""Write an export over an earlier one, without destroying anything that the study lacks."""

import contextlib
import csv
import hashlib
import io
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from retina_vessels.errors import ConflictError, RetinaVesselsError
from retina_vessels.pipelines.export_layout import (
    HASH_COLUMNS,
    assign_file_names,
    encode_version,
    format_timestamp,
    get_index_name,
    list_columns,
)
from retina_vessels.studies import Study
from retina_vessels.utils.files import normalize_name, write_atomically


class ExportDirectory:
    """The files of one tag's export. Only unedited exports of the study are replaced or deleted.

    A file is one if the earlier index has its hash. An interrupted export, or an index without
    hashes, leaves files that are instead compared with the study's label versions.

    Attributes:
        removed: the outdated files that were deleted.
        retained: the outdated files that were not deleted, because they were edited.

    Raises:
        ConflictError: without `overwrite`, the index file has columns that no export writes.
    """

    def __init__(self, study: Study, tag: str, root: Path, overwrite: bool) -> None:
        self._study, self._tag, self._root, self._overwrite = study, tag, root, overwrite
        self._records = {row.id: row.record for row in study.rows(listed_only=False)}
        self._exported_hashes: dict[str, str] = {}
        # By file name, the ids of the photographs whose label it may be.
        self._candidate_ids: dict[str, set[str]] = defaultdict(set)
        self._written_paths: dict[str, Path] = {}
        self._conflicts: set[str] = set()
        self.removed: list[str] = []
        self.retained: list[str] = []
        for image_id, names in assign_file_names(study, tag).items():
            for name in names.values():
                self._candidate_ids[name].add(image_id)
        for row in self._read_earlier_index():
            for column in HASH_COLUMNS:
                self._add_earlier_file(row, column)

    def write_file(self, name: str, content: bytes) -> None:
        """Write a label, or the index, which ends the export and removes outdated files.

        Raises:
            ConflictError: without `overwrite`, another file has that label's name.
        """
        path = self._root / name
        if name == get_index_name(self._tag):
            # Before the earlier index is replaced, so that an interruption forgets no file.
            self._remove_outdated_files()
        elif path.is_file() and path.read_bytes() == content:
            self._written_paths[normalize_name(name)] = path
            return
        elif path.exists() and not self._overwrite and not self._is_unedited_export(name):
            self._conflicts.add(name)
            raise ConflictError(
                f"{path} was edited, or is not from this study's export: move it, or pass "
                "--overwrite"
            )
        write_atomically(path, content)
        self._written_paths[normalize_name(name)] = path

    def _read_earlier_index(self) -> list[dict[str, str]]:
        path = self._root / get_index_name(self._tag)
        if not path.is_file():
            return []
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
        with contextlib.suppress(csv.Error):
            reader = csv.DictReader(io.StringIO(text, newline=""), restval="")
            titles = set(reader.fieldnames or ())
            if {"id", "mask", "when"} <= titles <= set(list_columns(self._study, self._tag)):
                return list(reader)
        if not self._overwrite:
            raise ConflictError(
                f"{path} was edited, or is not an export's index: move it, or pass --overwrite"
            )
        return []

    def _add_earlier_file(self, row: dict[str, str], column: str) -> None:
        # The CSV writer puts an apostrophe before text that starts like a formula.
        image_id, name = row["id"], row.get(column, "")
        image_id = image_id if image_id in self._records else image_id.removeprefix("'")
        name = name if (self._root / name).exists() else name.removeprefix("'")
        record = self._records.get(image_id)
        if not record or not name or Path(name).is_absolute() or ".." in Path(name).parts:
            return
        self._candidate_ids[name].add(image_id)
        # Another study may have the same ids.
        if row["when"] in map(format_timestamp, record.versions):
            self._exported_hashes[name] = row.get(HASH_COLUMNS[column], "")

    def _remove_outdated_files(self) -> None:
        for name in sorted(self._candidate_ids.keys() - self._conflicts):
            path, written_path = self._root / name, self._written_paths.get(normalize_name(name))
            if not path.is_file() or (written_path and path.samefile(written_path)):
                continue
            if self._is_unedited_export(name):
                path.unlink()
                self.removed.append(name)
            elif name in self._exported_hashes:
                self.retained.append(name)

    def _is_unedited_export(self, name: str) -> bool:
        content = (self._root / name).read_bytes()
        if hashlib.sha256(content).hexdigest() == self._exported_hashes.get(name):
            return True
        for record in filter(None, map(self._records.get, self._candidate_ids[name])):
            for version in (v for v in reversed(record.versions) if v.tag == self._tag and v.file):
                with contextlib.suppress(RetinaVesselsError):
                    label = self._study.labels.load_label(record, version)
                    files = encode_version(self._study, version, label).values()
                    if any(_have_equal_pixels(content, file) for file in files):
                        return True
        return False


def _have_equal_pixels(first: bytes, second: bytes) -> bool:
    """PNG encoders differ between releases, so the bytes are not compared."""
    if not first:
        return False
    images = [
        cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED) for png in (first, second)
    ]
    return np.array_equal(np.asarray(images[0]), np.asarray(images[1]))
