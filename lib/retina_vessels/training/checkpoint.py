"""The checkpoint of a training run: one safetensors file, without pickle."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.optim import Optimizer

from retina_vessels.errors import ModelError
from retina_vessels.models.serialization import ModelMetadata
from retina_vessels.utils.files import write_atomically
from retina_vessels.utils.stored_model import StoredModel


class EpochMetrics(BaseModel):
    """A row of history.csv. `threshold` is that of the first class."""

    epoch: int
    step: int
    minutes: float
    training_loss: float
    training_accuracy: float
    validation_loss: float
    validation_accuracy: float
    validation_f1: float
    threshold: float


class TrainingProgress(StoredModel):
    """The state of a run, other than its tensors."""

    format: int = 1
    metadata: ModelMetadata
    step: int = 0
    seconds: float = 0
    epochs: list[EpochMetrics] = []

    @property
    def best_epoch(self) -> EpochMetrics:
        """The epoch with the highest validation F1."""
        return max(self.epochs, key=lambda epoch: epoch.validation_f1)


def save_checkpoint(
    path: Path, progress: TrainingProgress, networks: nn.Module, optimizers: list[Optimizer]
) -> None:
    """Write the checkpoint atomically."""
    tensors = {f"networks/{name}": value for name, value in networks.state_dict().items()}
    for index, (optimizer, parameter) in enumerate(_list_parameters(optimizers)):
        tensors |= {f"{index}/{name}": value for name, value in optimizer.state[parameter].items()}
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    content = safetensors.torch.save(tensors, {"progress": progress.model_dump_json()})
    write_atomically(path, content, durable=True)


def read_progress(path: Path) -> TrainingProgress:
    """Read a checkpoint's progress. Raises `ModelError` if the file is damaged."""
    try:
        with safe_open(path, "pt") as file:
            return TrainingProgress.model_validate_json(file.metadata()["progress"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{path} is damaged: delete it to restart the run") from error


def restore_checkpoint(path: Path, networks: nn.Module, optimizers: list[Optimizer]) -> None:
    """Load a checkpoint's tensors into `networks` and `optimizers`."""
    groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, value in safetensors.torch.load_file(path).items():
        group, name = key.split("/")
        groups[group][name] = value
    networks.load_state_dict(groups["networks"])
    for index, (optimizer, parameter) in enumerate(_list_parameters(optimizers)):
        # A fused optimiser requires each moment to have the memory layout of its parameter.
        optimizer.state[parameter] = {
            name: torch.empty_like(parameter).copy_(value)
            if value.ndim
            else value.to(parameter.device, copy=True)
            for name, value in groups[str(index)].items()
        }


def _list_parameters(optimizers: list[Optimizer]) -> list[tuple[Optimizer, torch.Tensor]]:
    return [(o, parameter) for o in optimizers for parameter in o.param_groups[0]["params"]]
