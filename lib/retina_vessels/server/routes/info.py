"""The server's description of itself."""

from fastapi import APIRouter

from retina_vessels import __version__
from retina_vessels.server.monailabel.infer_tasks import LABELS
from retina_vessels.server.routes.dependencies import ServicesDep
from retina_vessels.server.schemas import InfoResponse, RootResponse
from retina_vessels.server.services import APP_DESCRIPTION, APP_NAME

router = APIRouter()


@router.get("/")
def get_root() -> RootResponse:
    """Name the app and its OpenAPI document."""
    return RootResponse(name=APP_NAME, version=__version__, api="/openapi.json")


@router.get("/info/", response_model_exclude_unset=True)
def get_info(services: ServicesDep) -> InfoResponse:
    """List the models, trainers and strategies, and count the study's images."""
    trainers = {name: services.train_tasks[name] for name in services.study.list_model_names()}
    info = {
        "name": APP_NAME,
        "description": APP_DESCRIPTION,
        "version": __version__,
        "labels": list(LABELS),
        "models": {
            name: task.info() for name, task in services.infer_tasks.items() if task.is_valid()
        },
        "trainers": {name: task.info() for name, task in trainers.items()},
        "strategies": {name: strategy.info() for name, strategy in services.strategies.items()},
        "scoring": {},
        "train_stats": {name: task.stats() for name, task in trainers.items()},
        "datastore": services.datastore.status(),
    }
    if services.archive:
        info["archive"] = services.archive.get_state() | {
            "unsent": len(services.study.list_unsent())
        }
    return InfoResponse.model_validate(info)
