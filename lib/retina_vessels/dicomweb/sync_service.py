"""A server's background synchronization: it polls the archive, and sends labels at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from retina_vessels.dicomweb.sync import ArchiveSync
from retina_vessels.errors import ArchiveError
from retina_vessels.studies import Study

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 60
RETRY_INTERVAL_SECONDS = 5
# A small archive is complete when the server starts. A large one is fetched in the background.
FIRST_FETCH_TIMEOUT_SECONDS = 20
# How long a submission waits for the archive to confirm its label.
RECEIPT_TIMEOUT_SECONDS = 2
# How long `stop` waits for a request in progress. The threads are daemons, and end after it.
STOP_TIMEOUT_SECONDS = 5


class _PeriodicWorker:
    """Runs `task` in its own thread: at intervals, and on request."""

    def __init__(self, name: str, task: Callable[[], Iterator[str]]) -> None:
        self._task = task
        self.problem: str | None = None
        self._requested_count, self._completed_count = 1, 0
        self._is_stopped = False
        self._condition = threading.Condition()
        self.thread = threading.Thread(target=self._run_loop, name=name, daemon=True)

    def request_run(self) -> None:
        with self._condition:
            self._requested_count += 1
            self._condition.notify_all()

    def request_stop(self) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()

    def wait_for_run(self, timeout: float) -> None:
        with self._condition:
            count = self._requested_count
            self._condition.wait_for(
                lambda: self._is_stopped or self._completed_count >= count, timeout
            )

    def _run_loop(self) -> None:
        while not self._is_stopped:
            count = self._requested_count
            self._run_task()
            with self._condition:
                self._completed_count = count
                self._condition.notify_all()
                self._condition.wait_for(
                    lambda: self._is_stopped or self._requested_count > self._completed_count,
                    RETRY_INTERVAL_SECONDS if self.problem else POLL_INTERVAL_SECONDS,
                )

    def _run_task(self) -> None:
        problem = None
        try:
            for _ in self._task():
                self.problem = None
                if self._is_stopped:
                    break
        except (ArchiveError, OSError) as error:
            problem = str(error)
        except Exception:
            logger.exception("%s failed", self.thread.name)
            problem = "internal error; see the server's log"
        if problem and problem != self.problem:
            logger.warning("%s will be retried: %s", self.thread.name, problem)
        self.problem = problem


class ArchiveSyncService:
    """Sends and fetches in two threads, so that neither direction waits for the other."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._inbound, self._outbound = ArchiveSync(study), ArchiveSync(study)
        self._sender = _PeriodicWorker("sending to the archive", self._outbound.send_pending)
        self._fetcher = _PeriodicWorker("fetching from the archive", self._inbound.fetch_new)

    def start(self) -> None:
        """Start the threads, and wait up to `FIRST_FETCH_TIMEOUT_SECONDS` for the first fetch."""
        self._sender.thread.start()
        self._fetcher.thread.start()
        self._fetcher.wait_for_run(FIRST_FETCH_TIMEOUT_SECONDS)

    def stop(self) -> None:
        """Stop the threads after their current object. Unsent labels are sent at the next start."""
        workers = self._sender, self._fetcher
        for worker in workers:
            worker.request_stop()
        for worker in workers:
            if worker.thread.is_alive():
                worker.thread.join(STOP_TIMEOUT_SECONDS)

    def deliver_label(self, image_id: str) -> dict[str, Any]:
        """Send this image's label or withdrawal now.

        Returns:
            Fields for the reply to the grader: none if nothing is due, else `archived`, with a
            `warning` if that is false.
        """
        if not self._study.get_record(image_id).awaits_archive:
            return {}
        self._sender.request_run()
        self._sender.wait_for_run(0 if self._sender.problem else RECEIPT_TIMEOUT_SECONDS)
        if not (record := self._study.get_record(image_id)).awaits_archive:
            return {"archived": True}
        reason = self._sender.problem or self._outbound.errors.get(record.id)
        return {
            "archived": False,
            "warning": "The label is safe on the server, and will be sent to the archive when "
            f"that is possible: {reason or 'the archive has not answered yet'}",
        }

    def get_state(self) -> dict[str, Any]:
        """Return `problem`, why the archive is unavailable, and `faults`, the failed objects."""
        return {
            "problem": self._sender.problem or self._fetcher.problem,
            "faults": len(self._inbound.errors) + len(self._outbound.errors),
        }
