"""The models, as MONAI Label training tasks."""

from typing import Any

from monailabel.interfaces.tasks.train import TrainTask

from retina_vessels.errors import ModelError, NotFoundError, StudyError
from retina_vessels.learning import Retrainer
from retina_vessels.server.monailabel.datastore import StudyDatastore, parse_client_id
from retina_vessels.studies.jobs import Job

# The upstream plug-in's progress bar counts epochs. A job has none, so it reports percent.
PROGRESS_STEP_COUNT = 100


class RetrainingTask(TrainTask):
    """Fine-tunes the model `name` on the study's labels."""

    def __init__(self, name: str, retrainer: Retrainer) -> None:
        super().__init__(f"Fine-tune {name} on the submitted labels, and serve it if it is better")
        self.name, self._retrainer = name, retrainer

    def stats(self) -> dict[str, Any]:
        """Return the running job's statistics: the upstream plug-in reads the first task's only."""
        study = self._retrainer.study
        job = study.jobs.get_running()
        model = job.model if job else self.name
        try:
            version = study.models.get_serving_version(model)
            f1 = study.models.read_version(model, version).metrics["f1"] if version else 0
        except (ModelError, NotFoundError):
            return {}
        stats = {"model": model, "version": version, "best_metric": f1}
        return stats | (
            {"epoch": int(PROGRESS_STEP_COUNT * job.progress), "total_epochs": PROGRESS_STEP_COUNT}
            if job
            else {}
        )

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, Any]:
        """Retrain, and return the finished job's status. This is MONAI Label's Python API."""
        job = self._retrainer.run(self.name, user_name=parse_client_id(request.get("client_id")))
        if job.status == "ERROR":
            raise StudyError(job.message)
        return format_job_status(job)


def format_job_status(job: Job) -> dict[str, Any]:
    """Return the job's fields, plus the keys of an upstream task status."""
    fields = job.model_dump(mode="json")
    return fields | {"request": {"model": job.model}, "details": [job.message]}
