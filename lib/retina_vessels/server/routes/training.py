"""Retraining jobs, and the model versions that they produce."""

from typing import Annotated

from fastapi import APIRouter, Body

from retina_vessels.errors import NotFoundError
from retina_vessels.learning.improvement import Improvement, summarize_improvement
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.server.monailabel.train_tasks import format_job_status
from retina_vessels.server.routes.dependencies import CallerDep, ServicesDep
from retina_vessels.server.schemas import (
    EmptyResponse,
    JobResponse,
    ModelVersionEntry,
    ServingVersion,
    TrainRequest,
)
from retina_vessels.studies.jobs import Job

router = APIRouter()

TrainBody = Annotated[TrainRequest | None, Body()]


@router.get("/train/")
def get_job(services: ServicesDep, check_if_running: bool = False) -> JobResponse:
    """Return the latest job. With `check_if_running`, answer 404 unless it is running."""
    job = services.retrainer.get_latest_job()
    if check_if_running and job.status != "RUNNING":
        raise NotFoundError("no retraining is running")
    return _format_job(job)


@router.post("/train/")
def retrain_default_model(
    services: ServicesDep, caller: CallerDep, params: TrainBody = None, run_sync: bool = False
) -> JobResponse:
    """Start retraining the default model."""
    return retrain_model(services, caller, DEFAULT_MODEL, params, run_sync)


@router.post("/train/{model}")
def retrain_model(
    services: ServicesDep,
    caller: CallerDep,
    model: str,
    params: TrainBody = None,
    run_sync: bool = False,
) -> JobResponse:
    """Start retraining, and return the job at once or, with `run_sync`, when it has ended."""
    params = params or TrainRequest()
    start_job = services.retrainer.run if run_sync else services.retrainer.start
    user_name = caller.resolve_name(params.client_id)
    return _format_job(start_job(model, user_name=user_name, steps=params.steps))


@router.delete("/train/")
def stop_job(services: ServicesDep) -> JobResponse | EmptyResponse:
    """Stop the running job and return it, or return {} if none is running."""
    job = services.retrainer.stop()
    return _format_job(job) if job else EmptyResponse()


@router.get("/versions/")
def list_versions(services: ServicesDep, model: str | None = None) -> list[ModelVersionEntry]:
    """List every version of one model, or of all models, oldest first."""
    return [
        ModelVersionEntry.model_validate(row)
        for name in (services.study.list_model_names() if model is None else [model])
        for row in services.study.models.describe_versions(name)
    ]


@router.get("/versions/{model}/progress")
def get_improvement(services: ServicesDep, model: str) -> Improvement:
    """Return the gain of each retrained version, and whether more labels have stopped helping."""
    return summarize_improvement(services.study.models, model)


@router.put("/versions/{model}")
def select_version(services: ServicesDep, model: str, version: int) -> ServingVersion:
    """Serve this version. The pretrained model is version 0."""
    services.study.models.select_version(model, version)
    return ServingVersion(model=model, version=version)


@router.post("/versions/{model}/rollback")
def roll_back_version(services: ServicesDep, model: str) -> ServingVersion:
    """Serve the version that served before the current one."""
    return ServingVersion(model=model, version=services.study.models.roll_back(model))


def _format_job(job: Job) -> JobResponse:
    return JobResponse.model_validate(format_job_status(job))
