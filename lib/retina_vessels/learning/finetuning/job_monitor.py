"""Run one job's worker process, store its progress, and publish its result."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
from collections import deque
from typing import IO, Any

from retina_vessels.errors import RetinaVesselsError
from retina_vessels.learning.finetuning.data_selection import format_excluded_labels
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.studies import Study
from retina_vessels.studies.jobs import Job
from retina_vessels.studies.model_store import ModelVersion

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
MAX_OUTPUT_LINES = 200
# -P keeps the working directory, which may be a study with untrusted files, off the import path.
_WORKER_COMMAND = [sys.executable, "-P", "-m", "retina_vessels.learning.finetuning.worker"]


class JobMonitor(threading.Thread):
    """The thread that owns a job from `Jobs.begin` to `Jobs.end`. The worker never publishes."""

    def __init__(self, study: Study, job: Job, request: FineTuneRequest) -> None:
        super().__init__(name="retraining", daemon=True)
        self._study = study
        self._job = job
        self._request = request
        self._stop_event = threading.Event()
        self._response: dict[str, Any] = {}
        self._output_tail: deque[str] = deque(maxlen=MAX_OUTPUT_LINES)

    def run(self) -> None:
        """Run the worker, and end the job whatever the outcome."""
        outcome = _format_failure("of an internal error")
        try:
            self._run_worker()
            outcome = self._process_response()
        except (OSError, RetinaVesselsError) as error:
            outcome = _format_failure(f"its result cannot be stored: {error}")
        finally:
            self._study.jobs.end(self._job.model_copy(update=outcome))

    def request_stop(self) -> None:
        """Ask this job, and no later one, to stop."""
        self._stop_event.set()

    def _should_stop(self) -> bool:
        return self._stop_event.is_set() or self._study.jobs.should_stop

    def _run_worker(self) -> None:
        with subprocess.Popen(
            _WORKER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
        ) as worker:
            assert worker.stdin
            reader = threading.Thread(
                target=self._read_output, args=[worker.stdout], name="retraining", daemon=True
            )
            reader.start()
            try:
                # Unbuffered. A worker that has already died is reported from its output.
                with contextlib.suppress(BrokenPipeError):
                    os.write(worker.stdin.fileno(), f"{self._request.model_dump_json()}\n".encode())
                while reader.is_alive() and not self._should_stop():
                    reader.join(POLL_INTERVAL_SECONDS)
            finally:
                worker.kill()
                reader.join()

    def _read_output(self, lines: IO[bytes]) -> None:
        """Read until the worker has responded or ended."""
        for line in lines:
            if not line.startswith(b'{"') or not line.rstrip().endswith(b"}"):
                self._output_tail.append(line.decode(errors="replace").rstrip())
            elif (fields := json.loads(line)).keys() & {"result", "error"}:
                self._response = fields
                return
            elif (job := self._job.model_copy(update=fields)) != self._job:
                self._job = job
                self._study.jobs.update(job)

    def _process_response(self) -> dict[str, Any]:
        """Return the job's final fields."""
        if self._should_stop():
            return {"status": "STOPPED", "message": "Retraining was stopped. Nothing has changed"}
        if "result" in self._response:
            return self._publish_version(ModelVersion.model_validate(self._response["result"]))
        if "error" in self._response:
            return _format_failure(self._response["error"])
        logger.error("the retraining process ended with:\n%s", "\n".join(self._output_tail))
        if any(line.startswith("Traceback") for line in self._output_tail):
            return _format_failure(f"retraining failed: {self._output_tail[-1]}")
        return _format_failure("its process was killed, perhaps for lack of memory")

    def _publish_version(self, candidate: ModelVersion) -> dict[str, Any]:
        version = self._study.models.publish(candidate, self._request.weights_path)
        state = "now serves" if version.promoted else "is kept, but does not serve"
        return {
            "status": "DONE",
            "progress": 1,
            "version": version.version,
            "promoted": version.promoted,
            "message": f"Version {version.version} of {version.model} {state}: "
            f"{version.reason}{format_excluded_labels(version.left_out)}",
        }


def _format_failure(reason: str) -> dict[str, Any]:
    return {"status": "ERROR", "message": f"The model is unchanged, because {reason}"}
