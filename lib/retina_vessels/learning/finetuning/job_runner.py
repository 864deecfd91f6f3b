"""Start, await and stop a study's retraining job."""

import time
from collections.abc import Callable

from retina_vessels.errors import NotFoundError
from retina_vessels.learning.finetuning import data_selection
from retina_vessels.learning.finetuning.job_monitor import POLL_INTERVAL_SECONDS, JobMonitor
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.studies import FINAL, Study
from retina_vessels.studies.jobs import Job

STOP_TIMEOUT_SECONDS = 10


class Retrainer:
    """Fine-tunes a study's models on its labels, one job at a time, in a worker process.

    Args:
        study: the study.
        device: `auto`, `cpu`, `cpu:float32`, `cuda` or `cuda:N`.

    Example:
        >>> Retrainer(Study("studies")).run().message
    """

    def __init__(self, study: Study, device: str = "auto") -> None:
        self.study = study
        self.device = device
        self._monitor: JobMonitor | None = None

    def start(
        self, model: str = DEFAULT_MODEL, *, user_name: str = "", steps: int | None = None
    ) -> Job:
        """Start a job, and return it while it runs. The study first selects its style if it can.

        Args:
            model: a vessel model or `artery_vein`, whose serving version is the starting point.
            user_name: recorded with the job and the version.
            steps: replaces the recipe's step count and removes its time limit.

        Raises:
            BusyError: a job is running, in this process or another.
            DataError: there are too few labels.
        """
        # Imported here, since stopping a job does not need PyTorch.
        from retina_vessels.learning.style_selection import select_style_from_study

        study = self.study
        study.models.get_serving_version(model)
        study.jobs.raise_if_busy()
        study.scan()
        tag, label_count = (
            data_selection.get_label_tag(model),
            data_selection.count_vessel_labels(study),
        )
        if tag == FINAL:
            select_style_from_study(study)
        else:
            # This job must not postpone the automatic retraining of the vessel model.
            label_count = latest.labels if (latest := study.jobs.get_latest()) else 0
        records = data_selection.list_submitted_records(study, tag)
        masked = data_selection.find_masked_labels(records)
        usable = [record for record in records if record.id not in masked]
        data_selection.check_label_counts(study, usable, masked, tag)
        job = Job(model=model, user_name=user_name or "unknown", labels=label_count)
        request = FineTuneRequest(
            study_directory=study.directory.root,
            scratch_directory=study.jobs.scratch,
            model=model,
            user_name=job.user_name,
            device=self.device,
            steps=steps,
        )
        study.jobs.begin(job)
        monitor = JobMonitor(study, job, request)
        monitor.start()
        self._monitor = monitor
        return job

    def wait(self, on_progress: Callable[[Job], None] = lambda _: None) -> Job:
        """Call `on_progress` periodically until no job is running, and return the latest job."""
        monitor = self._monitor
        while job := self.study.jobs.get_running():
            on_progress(job)
            time.sleep(POLL_INTERVAL_SECONDS)
        if monitor:
            monitor.join()
        return self.get_latest_job()

    def run(
        self, model: str = DEFAULT_MODEL, *, user_name: str = "", steps: int | None = None
    ) -> Job:
        """Call `start` with these arguments, and return the finished job."""
        self.start(model, user_name=user_name, steps=steps)
        return self.wait()

    def stop(self) -> Job | None:
        """Stop the running job, whichever process started it. Return None if there is none."""
        jobs = self.study.jobs
        with self.study.directory.locked():
            if not (job := jobs.get_running()):
                return None
            jobs.request_stop()
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while (running := jobs.get_running()) and running.id == job.id:
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_INTERVAL_SECONDS)
        return self.get_latest_job()

    def close(self) -> None:
        """Stop a job that this instance started, and wait for its process and threads to end."""
        if monitor := self._monitor:
            monitor.request_stop()
            monitor.join(STOP_TIMEOUT_SECONDS)

    def get_latest_job(self) -> Job:
        """Return the running or last job. Raises `NotFoundError` if there has been none."""
        if not (job := self.study.jobs.get_latest()):
            raise NotFoundError("this study has never been retrained")
        return job
