"""The server's periodic tasks: scan the study, score its photographs, and retrain."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable

from retina_vessels.errors import BusyError, DataError, ModelError
from retina_vessels.inference import Segmenter
from retina_vessels.learning import Retrainer
from retina_vessels.learning.active.acquisition import (
    score_photograph,
    select_covering,
    select_diverse,
)
from retina_vessels.learning.finetuning.data_selection import count_vessel_labels
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES
from retina_vessels.studies import Study
from retina_vessels.studies.storage.index import REGIONS_ORDER

logger = logging.getLogger(__name__)

MIN_INTERVAL_SECONDS = 1
MAX_INTERVAL_SECONDS = 60
# The fraction of the time that a task without pending work may take, however slow the disk is.
MAX_DUTY_CYCLE = 0.05
STOP_TIMEOUT_SECONDS = 10
# Photographs scored between two updates of the `diverse` and `regions` orders.
SCORING_BATCH_SIZE = 16
INFERENCE_POLL_SECONDS = 0.05
LOWEST_THREAD_PRIORITY = 19


class PeriodicTask:
    """Calls a function repeatedly in a thread of its own.

    Args:
        name: the thread's name, which also appears in the log.
        function: returns True if it has pending work, and is then called again at once.
    """

    def __init__(self, name: str, function: Callable[[], bool | None]) -> None:
        self._function = function
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_until_stopped, name=name, daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """Stop the thread, and wait for a call in progress to return."""
        self._stop_event.set()
        self._thread.join(STOP_TIMEOUT_SECONDS)

    def _run_until_stopped(self) -> None:
        interval_seconds: float = MIN_INTERVAL_SECONDS
        while not self._stop_event.wait(interval_seconds):
            start_time = time.monotonic()
            try:
                has_pending_work = self._function()
            except Exception:
                logger.exception("The %s task failed, and will be retried", self._thread.name)
                interval_seconds = MAX_INTERVAL_SECONDS
                continue
            idle_seconds = (time.monotonic() - start_time) / MAX_DUTY_CYCLE
            idle_seconds = min(max(idle_seconds, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)
            interval_seconds = 0 if has_pending_work else idle_seconds


class AcquisitionScorer:
    """Scores photographs for active learning, on one core, while no request runs inference."""

    def __init__(
        self,
        study: Study,
        device: str,
        is_inference_running: Callable[[], bool],
        is_stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self._study = study
        self._device = device
        self._is_inference_running = is_inference_running
        self._is_stopping = is_stopping
        self._loaded_segmenter: tuple[str, Segmenter] | None = None
        self._orders: dict[str, list[str]] = {}

    def __call__(self) -> bool:
        """Score one batch, and return whether any photograph was scored."""
        study = self._study
        # A promotion would invalidate the scores, and retraining needs the cores.
        if study.jobs.get_running():
            return False
        if sys.platform == "linux":
            # On Linux, this affects the calling thread only.
            os.setpriority(os.PRIO_PROCESS, 0, LOWEST_THREAD_PRIORITY)
        model = get_active_model(study)
        scorer_id = f"{model} {study.models.get_serving_version(model)}"
        unscored = study.queue.list_unscored(scorer_id, SCORING_BATCH_SIZE)
        scored_count = 0
        for image_id, signature in unscored:
            while self._is_inference_running() and not self._is_stopping():
                time.sleep(INFERENCE_POLL_SECONDS)
            if self._is_stopping() or study.jobs.get_running():
                break
            segmenter = self._load_segmenter(model, scorer_id)
            scored_count += score_photograph(study, segmenter, image_id, signature, scorer_id)
        if scored_count:
            # A changed file has lost its rank, even if the orders are the same.
            self._orders.clear()
        self.update_orders()
        if not unscored:
            self._loaded_segmenter = None
        return scored_count > 0

    def update_orders(self) -> None:
        """Rank the photographs for the `diverse` and the `regions` order, from their scores."""
        scores = self._study.queue.list_scores()
        for order, select in (("diverse", select_diverse), (REGIONS_ORDER, select_covering)):
            if (image_ids := select(scores)) != self._orders.get(order):
                self._study.queue.set_order(order, image_ids)
                self._orders[order] = image_ids

    def _load_segmenter(self, model: str, scorer_id: str) -> Segmenter:
        if not self._loaded_segmenter or self._loaded_segmenter[0] != scorer_id:
            weights = self._study.models.weights
            segmenter = Segmenter.load(model, device=self._device, threads=1, weights=weights)
            self._loaded_segmenter = scorer_id, segmenter
        return self._loaded_segmenter[1]


class AutoRetrainer:
    """Starts retraining once `label_interval` more images are labelled than at the last job."""

    def __init__(self, retrainer: Retrainer, label_interval: int) -> None:
        self._retrainer = retrainer
        self._label_interval = label_interval
        self._refused_label_count: int | None = None

    def __call__(self) -> None:
        """Start a job if one is due."""
        study = self._retrainer.study
        label_count, last_job = count_vessel_labels(study), study.jobs.get_latest()
        new_label_count = label_count - (last_job.labels if last_job else 0)
        if new_label_count < self._label_interval or label_count == self._refused_label_count:
            return
        try:
            self._retrainer.start(get_active_model(study), user_name="the server")
        except BusyError:
            return
        except (DataError, ModelError) as error:
            logger.warning("Automatic retraining is postponed: %s", error)
            self._refused_label_count = label_count


def get_active_model(study: Study) -> str:
    """Return the model whose serving version was retrained last, or else the default model."""
    versions = [
        study.models.read_version(name, number)
        for name in MODEL_NAMES
        if (number := study.models.get_serving_version(name))
    ]
    # A version without training images only selects another style of the pretrained model.
    retrained = [version for version in versions if version.training]
    latest = max(retrained, key=lambda version: version.created_at, default=None)
    return latest.model if latest else DEFAULT_MODEL
