"""Unsent edits on the grader's disk. A draft holds no pixel of the photograph."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if sys.platform != "win32":
    import fcntl

FORMAT_VERSION = 1
METADATA_MEMBER = "about.json"
_READ_ERRORS = (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Draft:
    """The content of a draft's ZIP file: JSON metadata and named binary members."""

    metadata: dict[str, Any] = field(default_factory=dict)
    members: dict[str, bytes] = field(default_factory=dict)


class DraftStore:
    """One grader's drafts. The key includes the image hash, since studies may share image ids."""

    def __init__(self, root_directory: Path, user_name: str) -> None:
        # Graders may share a computer.
        self._directory = root_directory / _hash_text(user_name)

    def save_draft(self, image_id: str, image_hash: str, draft: Draft) -> None:
        """Replace the image's draft atomically and durably. Raises OSError on failure."""
        path = self._get_path(image_id, image_hash)
        path.parent.mkdir(parents=True, exist_ok=True)
        metadata = {**draft.metadata, "format": FORMAT_VERSION, "id": image_id}
        temporary_path = path.with_suffix(".partial")
        with temporary_path.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(METADATA_MEMBER, json.dumps(metadata))
                for name, content in draft.members.items():
                    archive.writestr(name, content)
            file.flush()
            _sync_descriptor(file.fileno())
        temporary_path.replace(path)
        _sync_directory(path.parent)

    def load_draft(self, image_id: str, image_hash: str) -> Draft | None:
        """Return the image's draft, or None if it is absent or corrupt."""
        try:
            with zipfile.ZipFile(self._get_path(image_id, image_hash)) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            return Draft(json.loads(members.pop(METADATA_MEMBER)), members)
        except _READ_ERRORS:
            return None

    def delete_draft(self, image_id: str, image_hash: str) -> None:
        """Delete the image's draft, if any."""
        self._get_path(image_id, image_hash).unlink(missing_ok=True)

    def list_image_ids(self) -> list[str]:
        """Return the ids of the images with a readable draft, newest first."""
        entries = []
        for path in self._directory.glob("*.zip"):
            with contextlib.suppress(*_READ_ERRORS), zipfile.ZipFile(path) as archive:
                image_id = json.loads(archive.read(METADATA_MEMBER))["id"]
                entries.append((path.stat().st_mtime, image_id))
        return [image_id for _, image_id in sorted(entries, reverse=True)]

    def _get_path(self, image_id: str, image_hash: str) -> Path:
        return self._directory / f"{_hash_text(image_hash + image_id)}.zip"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        # On macOS, fsync leaves data in the drive's cache. Network volumes reject F_FULLFSYNC.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_directory(directory: Path) -> None:
    """Make a rename durable, where possible: Windows and some volumes cannot sync a directory."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)
