"""The training task for each value of a config's `task`."""

from retina_vessels.config import ModelConfig
from retina_vessels.training import artery_vein_task, localizer_task, segmentation_task
from retina_vessels.training.task_interface import TrainingTask

_TASKS = {
    "segmentation": segmentation_task.TASK,
    "localizer": localizer_task.TASK,
    "artery_vein": artery_vein_task.TASK,
}


def get_task(config: ModelConfig) -> TrainingTask:
    """Return the task that trains the model of `config`."""
    return _TASKS[config.task]
