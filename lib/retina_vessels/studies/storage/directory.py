"""The layout of a study directory, its settings and record files, and its write lock."""

import contextlib
import hashlib
import logging
import re
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from retina_vessels.errors import StudyError
from retina_vessels.io.output_paths import LABELS_DIRECTORY, STUDY_DIRECTORY
from retina_vessels.studies.location import StudyLocation, parse_archive_url, resolve_study_root
from retina_vessels.studies.records import FORMAT_VERSION, Record
from retina_vessels.studies.settings import Settings
from retina_vessels.studies.storage.migrations import upgrade_records
from retina_vessels.utils.files import PARTIAL_SUFFIX, write_atomically

logger = logging.getLogger(__name__)

LOCK_POLL_SECONDS = 0.002
OWNER_ONLY_MODE = stat.S_IRUSR | stat.S_IWUSR


class StudyDirectory:
    """Creates or opens a study directory, and upgrades an older format.

    Args:
        studies: the study directory, or an archive's DICOMweb URL.
        photographs: a second, read-only directory of photographs, or a DICOMweb URL.

    Raises:
        StudyError: the directory is not writable, or its settings are damaged or too new.
    """

    def __init__(self, studies: StudyLocation, photographs: StudyLocation | None = None) -> None:
        self.root = resolve_study_root(studies).resolve()
        archive_url = parse_archive_url(photographs)
        second_root = Path(photographs) if photographs and not archive_url else None
        self.labels_directory = self.root / LABELS_DIRECTORY
        self.internal_directory = self.root / STUDY_DIRECTORY
        self.settings_path = self.internal_directory / "study.json"
        self.users_path = self.internal_directory / "users.json"
        self._thread_lock = threading.RLock()
        self._process_lock = FileLock(self.internal_directory / "lock")
        try:
            self.internal_directory.mkdir(parents=True, exist_ok=True)
            with self.locked():
                self.settings = self._open_settings(
                    second_root, archive_url or parse_archive_url(studies)
                )
                self._restrict_permissions()
                self._remove_partial_files()
        except OSError as error:
            raise StudyError(
                f"{self.root} cannot be written ({error.strerror}). For photographs on a read-only "
                "share, give a directory of your own as --studies, and the share as --photographs"
            ) from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the re-entrant write lock. The OS releases it if the process is killed."""
        with self._thread_lock, self._process_lock.acquire(poll_interval=LOCK_POLL_SECONDS):
            yield

    @property
    def photograph_roots(self) -> list[Path]:
        """The directories that hold photographs, in order of precedence."""
        return [self.root, *filter(None, [self.settings.photographs])]

    def locate(self, relative_path: str) -> Path:
        """Return a photograph's absolute path: the first that exists, or else in the study."""
        paths = [root / relative_path for root in self.photograph_roots]
        return next(filter(Path.is_file, paths), paths[0])

    def get_history_directory(self, image_id: str) -> Path:
        """Return the directory of a photograph's record, label versions and predictions."""
        readable_id = re.sub(r"[^A-Za-z0-9]+", "-", image_id)[-40:]
        digest = hashlib.sha256(image_id.encode()).hexdigest()[:16]
        return self.internal_directory / "history" / f"{readable_id}_{digest}"

    def get_record_path(self, image_id: str) -> Path:
        """Return the path of a photograph's record.json."""
        return self.get_history_directory(image_id) / "record.json"

    def read_record(self, image_id: str) -> Record | None:
        """Return a photograph's stored record, or None if it is absent or damaged."""
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return Record.model_validate_json(self.get_record_path(image_id).read_bytes())
        return None

    def write_record(self, record: Record) -> None:
        """Store `record` durably."""
        write_atomically(self.get_record_path(record.id), encode_record(record), durable=True)

    def recover_record(self, image_id: str) -> Record | None:
        """Like `read_record`, but rename a damaged file, so that no write destroys it."""
        return _read_or_quarantine(self.get_record_path(image_id))

    def recover_records(self) -> Iterator[Record]:
        """Apply `recover_record` to every stored record."""
        paths = self.internal_directory.glob("history/*/record.json")
        return filter(None, map(_read_or_quarantine, paths))

    def has_damaged_record(self, image_id: str) -> bool:
        """Whether `recover_record` has renamed a record of this photograph."""
        return any(self.get_history_directory(image_id).glob("record.damaged-*"))

    def reload_settings(self) -> None:
        """Read the settings again, since another process may have changed them."""
        with contextlib.suppress(OSError, ValidationError):
            self.settings = Settings.model_validate_json(self.settings_path.read_bytes())

    def save_settings(self, settings: Settings) -> None:
        """Store `settings`, readable by the owner only."""
        content = settings.model_dump_json(indent=1).encode()
        write_atomically(self.settings_path, content, durable=True, owner_only=True)
        self.settings = settings

    def _restrict_permissions(self) -> None:
        """Format 1 used the umask, and a copy or a restored backup may do so too."""
        for path in filter(Path.exists, (self.settings_path, self.users_path)):
            if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                try:
                    path.chmod(OWNER_ONLY_MODE)
                except OSError as error:
                    logger.warning("%s stays readable by other users: %s", path, error.strerror)

    def _remove_partial_files(self) -> None:
        """Delete the temporary files of killed writers. Live ones would hold the lock."""
        pattern = f".*{PARTIAL_SUFFIX}"
        history_files = self.internal_directory.glob(f"history/*/{pattern}")
        for path in (*self.labels_directory.rglob(pattern), *history_files):
            path.unlink()

    def _read_settings(self) -> Settings | None:
        path = self.settings_path
        try:
            return Settings.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise StudyError(
                f"{path} is readable by its owner only: run this command as that user"
            ) from error
        except ValidationError as error:
            raise StudyError(
                f"{path} is damaged: restore it from a backup, or delete it"
            ) from error

    def _open_settings(self, photographs: Path | None, archive_url: str | None) -> Settings:
        stored = self._read_settings()
        settings = stored.model_copy() if stored else Settings(name=self.root.name)
        if settings.format > FORMAT_VERSION:
            raise StudyError(
                f"{self.root} was written by a newer release (format {settings.format}, expected "
                f"at most {FORMAT_VERSION}): upgrade to open it"
            )
        if settings.format < FORMAT_VERSION:
            for record in upgrade_records(list(self.recover_records())):
                self.write_record(record)
            settings.format = FORMAT_VERSION
        if photographs and photographs.resolve() != self.root:
            if not photographs.is_dir():
                raise StudyError(f"{photographs} is not a directory")
            if photographs.resolve().is_relative_to(self.root):
                raise StudyError(f"{photographs} is inside the study, and so part of it already")
            settings.photographs = photographs.resolve()
        # The URL without its stored filter must not start a fetch of the whole archive.
        if archive_url and not (settings.archive or "").startswith(f"{archive_url}?"):
            settings.archive = archive_url
        if settings != stored:
            self.save_settings(settings)
        return settings


def encode_record(record: Record) -> bytes:
    """Return the content of a record.json."""
    return record.model_dump_json(indent=1).encode()


def _read_or_quarantine(path: Path) -> Record | None:
    try:
        return Record.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        # The index has a copy. Without it, the current label is imported again from labels/.
        renamed = path.replace(path.with_name(f"record.damaged-{secrets.token_hex(4)}.json"))
        logger.error("a photograph's record was damaged, and is kept as %s", renamed)
        return None
