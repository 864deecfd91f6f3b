"""Atomic and durable file writes, file hashes and file name comparison."""

import contextlib
import errno
import hashlib
import os
import sys
import time
import unicodedata
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

if sys.platform != "win32":
    import fcntl

PARTIAL_SUFFIX = ".partial"
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MAX_REPLACE_ATTEMPTS = 20
REPLACE_RETRY_SECONDS = 0.05
_UNSUPPORTED_ERRNOS = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)
# A file's bytes, whole or in chunks.
Content = bytes | Iterable[bytes]


def write_atomically(
    path: Path, content: Content, *, durable: bool = False, owner_only: bool = False
) -> None:
    """Replace `path` so that neither a reader nor a crash sees a partial file.

    Args:
        path: the target. Missing parent directories are created.
        content: the bytes to write.
        durable: flush to stable storage, so that the file survives a power failure.
        owner_only: create the file with mode 0600. Windows ignores this.
    """
    write_files_atomically({path: content}, durable=durable, owner_only=owner_only)


def write_files_atomically(
    contents: Mapping[Path, Content], *, durable: bool = False, owner_only: bool = False
) -> None:
    """Write all temporary files, then rename them in order, so that a full disk changes no target.

    `write_atomically` describes the options.
    """
    partials = {path: path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}") for path in contents}
    changed_directories = {path.parent for path in contents}
    mode = 0o600 if owner_only else 0o666
    try:
        for path, partial in partials.items():
            changed_directories |= {
                directory.parent for directory in path.parents if not directory.exists()
            }
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                content = contents[path]
                file.writelines([content] if isinstance(content, bytes) else content)
                if durable:
                    file.flush()
                    sync_descriptor(file.fileno())
        for path, partial in partials.items():
            _replace_file(partial, path)
    finally:
        for partial in filter(Path.exists, partials.values()):
            partial.unlink()
    for directory in changed_directories if durable else ():
        sync_directory(directory)


def _replace_file(source: Path, target: Path) -> None:
    """Retry the rename: on Windows it fails while any process has `target` open."""
    for _ in range(MAX_REPLACE_ATTEMPTS):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(REPLACE_RETRY_SECONDS)
    raise PermissionError(errno.EACCES, f"{target} cannot be replaced: is it open in a program?")


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file or directory to stable storage.

    On macOS, fsync stops at the drive's cache, so F_FULLFSYNC is used where the file system
    supports it.
    """
    if sys.platform != "win32" and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
    os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    """Make renames in `directory` durable. Windows has no equivalent call."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_signature(file: Path | os.DirEntry[str]) -> str:
    """Return size and timestamps as a change marker, or an empty string for a missing file."""
    try:
        status = file.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def normalize_name(name: str | PurePath) -> str:
    """Return a key that is equal for names that Windows or macOS treats as one file."""
    return unicodedata.normalize("NFC", str(name)).casefold()
