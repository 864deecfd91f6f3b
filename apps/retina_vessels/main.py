"""The MONAI Label app: monailabel start_server --app apps/retina_vessels --studies DIR"""

import atexit
import logging
from typing import Any

import monailabel.app
from monailabel.interfaces.app import MONAILabelApp

from retina_vessels import __version__
from retina_vessels.errors import ConfigError
from retina_vessels.server.app_factory import create_app
from retina_vessels.server.monailabel.datastore import StudyDatastore
from retina_vessels.server.monailabel.infer_tasks import LABELS, VesselTask
from retina_vessels.server.monailabel.strategies import QueueStrategy
from retina_vessels.server.monailabel.train_tasks import RetrainingTask
from retina_vessels.server.services import APP_DESCRIPTION, APP_NAME, Services
from retina_vessels.studies import Study
from retina_vessels.utils.process_setup import limit_malloc_arenas, silence_decoder_warnings

logger = logging.getLogger(__name__)


class RetinaVesselsApp(MONAILabelApp):
    """Takes `--conf photographs DIR`, `--conf device NAME` and `--conf retrain_every N`."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        retrain_every = conf.get("retrain_every", "0")
        if not retrain_every.isdecimal():
            raise ConfigError(
                f"--conf retrain_every: expected a number of labels, got {retrain_every!r}"
            )
        limit_malloc_arenas()
        silence_decoder_warnings()
        study = Study(studies, conf.get("photographs"))
        self.services = Services(study, conf.get("device", "auto"), int(retrain_every))
        super().__init__(
            app_dir, studies, conf, APP_NAME, APP_DESCRIPTION, __version__, list(LABELS)
        )
        # uvicorn is already running MONAI Label's FastAPI object, which passes every request to
        # this attribute. Replacing it takes all upstream routes and the open CORS policy away.
        monailabel.app.app.middleware_stack = create_app(self.services)
        logger.info("CORS is disabled. Remote clients require HTTPS and an account token.")

    def init_datastore(self) -> StudyDatastore:
        """Return the study's datastore."""
        return self.services.datastore

    def init_infers(self) -> dict[str, VesselTask]:
        """Return the segmentation models and the tracing tool."""
        return self.services.infer_tasks

    def init_trainers(self) -> dict[str, RetrainingTask]:
        """Return a retraining task for each model."""
        return self.services.train_tasks

    def init_strategies(self) -> dict[str, QueueStrategy]:
        """Return the active learning strategies."""
        return self.services.strategies

    def on_init_complete(self) -> None:
        """Start the background threads. MONAI Label has no shutdown hook, hence `atexit`."""
        self.services.start()
        atexit.register(self.services.stop)

    def async_scoring(self, method: Any, params: Any = None) -> None:
        """Do nothing: upstream starts a process per request, and our scorer runs continuously."""

    def _load_sessions(self, load: bool = False) -> Any:
        """Do nothing: upstream sessions keep uploads outside the study."""
