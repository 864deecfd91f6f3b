"""The objects that serve one study, and the lifecycle of their threads."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

import anyio

from retina_vessels.dicomweb.sync_service import ArchiveSyncService
from retina_vessels.errors import ModelError, NotFoundError
from retina_vessels.learning import Retrainer
from retina_vessels.models.registry import ARTERY_VEIN_MODEL, MODEL_NAMES, RETRAINABLE_MODELS
from retina_vessels.pipelines.annotation import Annotator
from retina_vessels.pipelines.annotation_anatomy import AnatomyAnnotator
from retina_vessels.pipelines.annotation_labels import LabelService
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.server.auth import TokenAuthenticator
from retina_vessels.server.background import AcquisitionScorer, AutoRetrainer, PeriodicTask
from retina_vessels.server.monailabel.datastore import StudyDatastore
from retina_vessels.server.monailabel.infer_tasks import (
    AnatomyTask,
    SegmentationTask,
    TracingTask,
    VesselTask,
)
from retina_vessels.server.monailabel.strategies import STRATEGY_DESCRIPTIONS, QueueStrategy
from retina_vessels.server.monailabel.train_tasks import RetrainingTask
from retina_vessels.studies import Study

logger = logging.getLogger(__name__)

APP_NAME = "Retina Vessels"
APP_DESCRIPTION = "Vessel segmentation in fundus photographs"
# Bounds the peak memory. Further requests wait without holding a thread.
MAX_CONCURRENT_INFERENCES = 2

T = TypeVar("T")


class Services:
    """Everything that the routes use. No thread runs until `start` is called.

    Args:
        study: the study to serve.
        device: `auto`, `cpu`, `cpu:float32`, `cuda` or `cuda:N`.
        retrain_every: retrain automatically after this many new labels; 0 for never.
    """

    def __init__(self, study: Study, device: str = "auto", retrain_every: int = 0) -> None:
        self.study = study
        self.authenticator = TokenAuthenticator(study.accounts)
        self.archive = ArchiveSyncService(study) if study.directory.settings.archive else None
        self.annotator = Annotator(study, device)
        self.anatomy = AnatomyAnnotator(self.annotator)
        self.labels = LabelService(self.annotator, self.anatomy, self.archive)
        self.retrainer = Retrainer(study, device)

        self.datastore = StudyDatastore(study)
        self.infer_tasks: dict[str, VesselTask] = {
            **{name: SegmentationTask(name, self.annotator) for name in MODEL_NAMES},
            ARTERY_VEIN_MODEL: AnatomyTask(self.annotator, self.anatomy),
            TracingTask.NAME: TracingTask(self.annotator),
        }
        self.train_tasks = {
            name: RetrainingTask(name, self.retrainer) for name in RETRAINABLE_MODELS
        }
        self.strategies = {name: QueueStrategy(name) for name in STRATEGY_DESCRIPTIONS}

        self._inference_limiter = anyio.CapacityLimiter(MAX_CONCURRENT_INFERENCES)
        self._stop_event = threading.Event()
        scorer = AcquisitionScorer(
            study, device, self.is_inference_running, self._stop_event.is_set
        )
        # Polling, unlike file system events, also works on network shares.
        self._periodic_functions: dict[str, Callable[[], bool | None]] = {
            "scanning": study.scan,
            "scoring": scorer,
            "style selection": self.labels.select_style_from_imports,
        }
        if retrain_every:
            self._periodic_functions["retraining"] = AutoRetrainer(self.retrainer, retrain_every)
        self._periodic_tasks: list[PeriodicTask] = []

    def start(self) -> None:
        """Load the default model, and start the background threads."""
        if self.archive:
            logger.info("The archive's study directory is %s", self.study.directory.root)
            self.archive.start()
        try:
            self.annotator.models.load_segmenter(ModelRequest())
        except (ModelError, NotFoundError) as error:
            # The server must still start, so that a lead can roll back through it.
            logger.error("%s", error)
        self._stop_event.clear()
        self._periodic_tasks = [PeriodicTask(*item) for item in self._periodic_functions.items()]
        for task in self._periodic_tasks:
            task.start()

    def stop(self) -> None:
        """Stop the background threads and any retraining job of this server, and wait for them."""
        self._stop_event.set()
        for task in self._periodic_tasks:
            task.stop()
        self.retrainer.close()
        if self.archive:
            self.archive.stop()

    async def run_in_inference_pool(self, function: Callable[[], T]) -> T:
        """Call `function` in a worker thread, at most `MAX_CONCURRENT_INFERENCES` at a time."""
        return await anyio.to_thread.run_sync(function, limiter=self._inference_limiter)

    def is_inference_running(self) -> bool:
        """Return whether any request occupies the inference pool."""
        return self._inference_limiter.borrowed_tokens > 0
