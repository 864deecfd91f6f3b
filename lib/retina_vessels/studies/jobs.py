"""The state of a study's one retraining job, shared between processes."""

import contextlib
import shutil
import uuid
from datetime import UTC, datetime
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from retina_vessels.errors import BusyError
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.utils.files import write_atomically
from retina_vessels.utils.stored_model import StoredModel

LOCK_TIMEOUT_SECONDS = 5


class Job(StoredModel):
    """A retraining job. `id`, `status` and the times have MONAI Label's names and values."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    status: Literal["RUNNING", "DONE", "ERROR", "STOPPED"] = "RUNNING"
    start_ts: datetime = Field(default_factory=lambda: datetime.now(UTC))
    end_ts: datetime | None = None
    model: str
    user_name: str
    # The number of labelled images at the start of the latest job of a vessel model.
    labels: int
    # From 0 to 1.
    progress: float = 0
    message: str = "Starting"
    # By image id, why its label was excluded.
    left_out: dict[str, str] = {}
    version: int | None = None
    promoted: bool = False


class Jobs:
    """A job is running while its lock is held. The OS releases the lock of a killed process."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._directory = directory
        self._root = directory.internal_directory / "retraining"
        self._stop_path = self._root / "stop"
        self._lock = self._create_lock()
        # This process's latest job. On a full disk, it is newer than job.json.
        self._local_job: Job | None = None
        self.scratch = self._root / "scratch"

    def get_latest(self) -> Job | None:
        """Return the latest job. One whose process has died has the status ERROR."""
        with self._directory.locked():
            jobs = filter(None, [self._local_job, self._read_job()])
            job = max(jobs, key=lambda job: job.start_ts, default=None)
            if job and job.status == "RUNNING" and not self._is_locked():
                message = "Retraining was cut off: the program that ran it ended"
                return job.model_copy(update={"status": "ERROR", "message": message})
        return job

    def get_running(self) -> Job | None:
        """Return the running job, if any."""
        return job if (job := self.get_latest()) and job.status == "RUNNING" else None

    def raise_if_busy(self) -> None:
        """Raise `BusyError` if a job is running."""
        if job := self.get_running():
            raise BusyError(
                f"{job.user_name} is retraining {job.model}, which is {job.progress:.0%} done: "
                "wait for it, or stop it"
            )

    def begin(self, job: Job) -> None:
        """Store `job`, acquire the job lock and create `scratch`, or raise `BusyError`."""
        with self._directory.locked():
            self.raise_if_busy()
            self._remove_temporary_files()
            self.scratch.mkdir(parents=True)
            self._write_job(job)
            self._lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
            self._local_job = job

    def update(self, job: Job) -> None:
        """Store the state of the running job. A failed write does not fail the job."""
        self._local_job = job
        with contextlib.suppress(OSError):
            self._write_job(job)

    def end(self, job: Job) -> None:
        """Store the final state of `job`, delete `scratch` and release the job lock."""
        with self._directory.locked():
            self._remove_temporary_files()
            self.update(job.model_copy(update={"end_ts": datetime.now(UTC)}))
            self._lock.release()

    def request_stop(self) -> None:
        """Ask the running job, in any process, to stop."""
        self._stop_path.touch()

    @property
    def should_stop(self) -> bool:
        """Whether `request_stop` was called for the running job."""
        return self._stop_path.exists()

    def _remove_temporary_files(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._stop_path.unlink(missing_ok=True)

    def _create_lock(self) -> FileLock:
        return FileLock(self._root / "lock", thread_local=False)

    def _is_locked(self) -> bool:
        if self._lock.is_locked:
            return True
        try:
            with self._create_lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _read_job(self) -> Job | None:
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return Job.model_validate_json((self._root / "job.json").read_bytes())
        return None

    def _write_job(self, job: Job) -> None:
        write_atomically(self._root / "job.json", job.model_dump_json().encode())
