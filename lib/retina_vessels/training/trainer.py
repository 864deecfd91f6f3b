"""The trainer: seeded, resumable, and bounded by steps or by time."""

import copy
import logging
import math
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from retina_vessels.config import ModelConfig, TrainingConfig
from retina_vessels.data.patch_sampler import PatchSampler
from retina_vessels.data.sample import Sample
from retina_vessels.errors import ConfigError, ModelError
from retina_vessels.io.output_paths import mark_as_output
from retina_vessels.models.registry import get_weights_path, split_models
from retina_vessels.models.serialization import Model, ModelMetadata
from retina_vessels.networks import SegmentationNetwork, build_network
from retina_vessels.training import checkpoint, distributed
from retina_vessels.training.checkpoint import EpochMetrics, TrainingProgress
from retina_vessels.training.history import write_history
from retina_vessels.training.initialization import copy_weights, zero_unreached_taps
from retina_vessels.training.optimizers import build_optimizers, compute_learning_rate
from retina_vessels.training.tasks import get_task
from retina_vessels.training.training_step import TrainingStep
from retina_vessels.utils.device import choose_device, count_usable_cores, translate_gpu_oom
from retina_vessels.utils.files import compute_sha256

logger = logging.getLogger(__name__)

MAX_WORKER_COUNT = 12


class Trainer:
    """Trains a model, and resumes from the checkpoint in `output_directory` if there is one.

    Args:
        config: the model and its recipe. Styles that `training` has no data for are dropped.
        training: the samples to train on.
        validation: the samples that select the checkpoint and the thresholds.
        output_directory: receives the weights, the checkpoint and the history.
        start_from: a model name or weights file to initialise from.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """

    def __init__(
        self,
        config: ModelConfig,
        training: Sequence[Sample],
        validation: Sequence[Sample],
        output_directory: Path,
        *,
        start_from: str | Path | None = None,
        device: str = "auto",
    ) -> None:
        config = config.restrict_styles({sample.dataset for sample in training})
        self.recipe, self.validation, self._task = config.training, validation, get_task(config)
        self.weights_path = output_directory / f"{config.name}.safetensors"
        self.checkpoint_path = output_directory / "checkpoint.safetensors"
        self.device = choose_device(device)
        if self.device.index is not None:
            torch.cuda.set_device(self.device)
        _check_recipe(self.recipe)

        torch.manual_seed(self.recipe.seed)
        self.network = build_network(config)
        names = split_models(self.recipe.teacher) if self.recipe.teacher else []
        teachers = [Model.load(get_weights_path(name)) for name in names]
        self._source = Model.load(get_weights_path(start_from)) if start_from else None
        if self._source:
            copy_weights(self._source, self.network, config)
        if self.recipe.freeze_trunk:
            self.network.requires_grad_(False)
            nn.ModuleList(self.network.get_heads()).requires_grad_(True)
        with translate_gpu_oom("for the model"):
            self._step_module: nn.Module = TrainingStep(self.network, config, teachers, self.device)
        self.ema_network = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizers = build_optimizers(self.recipe, self.network)

        hashes = {compute_sha256(sample.image) for sample in (*training, *validation)}
        for model in filter(None, [self._source, *teachers]):
            hashes.update(model.metadata.training_image_hashes)
        self.progress = TrainingProgress(
            metadata=ModelMetadata(
                config=config,
                thresholds=(0.5,) * len(config.labels.classes),
                training_image_hashes=sorted(hashes),
            )
        )
        if self.checkpoint_path.exists():
            self._resume()
        mark_as_output(output_directory)
        self._ema_pairs = _list_float_tensors(self.ema_network), _list_float_tensors(self.network)
        if distributed.is_distributed():
            if self.device.type == "cuda":
                nn.SyncBatchNorm.convert_sync_batchnorm(self.network)
            self._step_module = DistributedDataParallel(self._step_module, broadcast_buffers=False)
        self._training, self._teacher_configs = training, [t.metadata.config for t in teachers]
        self._sampler = self._build_sampler()
        self._start_stage()

    @property
    def completed_fraction(self) -> float:
        """The fraction of the budget that is spent, from 0 to 1."""
        by_steps = self.progress.step / (self.recipe.steps or math.inf)
        by_time = self.progress.seconds / 60 / (self.recipe.minutes or math.inf)
        return min(1, max(by_steps, by_time))

    def run(self, on_step: Callable[["Trainer"], None] = lambda _: None) -> Path:
        """Train to the end of the budget, and return the weights file of the best epoch."""
        epoch_count = self.recipe.epochs
        while self.completed_fraction < 1:
            epoch = min(int(self.completed_fraction * epoch_count + 1e-9) + 1, epoch_count)
            # A sum, since a list of small tensors fragments the heap by megabytes for each step.
            totals, step_count = torch.zeros(2, device=self.device), 0
            while not step_count or self.completed_fraction < epoch / epoch_count:
                totals += self._run_step()
                step_count += 1
                on_step(self)
            self._end_epoch(epoch, *(totals / step_count).tolist())
            if self._task.relabel and self.completed_fraction < 1:
                self._sampler = self._build_sampler()
        return self.weights_path

    def fit(self, on_step: Callable[["Trainer"], None] = lambda _: None) -> SegmentationNetwork:
        """Train without validation or checkpoints, and return the moving-average network."""
        while self.completed_fraction < 1:
            self._run_step()
            on_step(self)
        return self.ema_network

    @property
    def _stage_index(self) -> int:
        final_stage = self.recipe.final_stage
        return int(bool(final_stage and self.completed_fraction >= 1 - final_stage.budget_fraction))

    def _build_sampler(self) -> PatchSampler:
        samples, progress = self._training, self.progress
        is_warm_start = self._source and get_task(self._source.metadata.config) is self._task
        is_trained = progress.epochs or is_warm_start
        if self._task.relabel and is_trained and self.completed_fraction < 1:
            model = Model(self.ema_network.eval(), progress.metadata)
            samples = self._task.relabel(model, self.device, samples)
        dataset = self._task.build_dataset(samples, progress.metadata.config, self._teacher_configs)
        return PatchSampler(dataset, self.recipe, self.device, progress.step, self._count_workers())

    def _count_workers(self) -> int:
        # On a CPU the network needs every core. Without fork, each worker would copy the data set.
        if self.device.type != "cuda" or sys.platform != "linux":
            return 0
        cores_per_rank = count_usable_cores() // distributed.get_world_size()
        return max(0, min(cores_per_rank - 1, MAX_WORKER_COUNT))

    def _start_stage(self) -> None:
        self._started_stage_index = self._stage_index
        self._stage = self.recipe.stages[self._stage_index]
        self.network.train(not self._stage.freeze_batch_norm)

    def _run_step(self) -> Tensor:
        start_time = time.perf_counter()
        if self._stage_index != self._started_stage_index:
            self._start_stage()
        stage, progress = self._stage, self.progress
        learning_rate = compute_learning_rate(self.recipe, self.completed_fraction)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
        with translate_gpu_oom(f"for a training.batch_size of {stage.batch_size}"):
            batch = self._sampler.sample_batch(progress.step, stage.batch_size, stage.patch_size)
            metrics = self._update_weights(
                batch[distributed.get_rank() :: distributed.get_world_size()]
            )
        progress.step += 1
        # The decay ramps up, so that the average forgets the initial weights.
        decay = min(self.recipe.ema_decay, progress.step / (progress.step + 10))
        with torch.no_grad():
            torch._foreach_lerp_(*self._ema_pairs, 1 - decay)
        # All ranks must agree on the time, or they would stop at different steps.
        elapsed = time.perf_counter() - start_time
        progress.seconds += distributed.all_reduce_mean(elapsed, self.device)
        return metrics

    def _update_weights(self, batch: Tensor) -> Tensor:
        self.network.zero_grad()
        metrics = self._step_module(batch)
        metrics[0].backward()
        if self.progress.step == 0 and not self._source:
            zero_unreached_taps(self.network, self.ema_network)
        for optimizer in self.optimizers:
            optimizer.step()
        return metrics.detach()

    def _end_epoch(self, number: int, loss: float, accuracy: float) -> None:
        progress = self.progress
        if not math.isfinite(loss):
            raise ModelError(
                f"The training loss is {loss} at step {progress.step}. Reduce "
                f"training.learning_rate (currently {self.recipe.learning_rate})."
            )
        with translate_gpu_oom("to validate"):
            model = Model(self.ema_network.eval(), progress.metadata)
            result = self._task.validate(model, self.device, self.validation)
        epoch = EpochMetrics(
            epoch=number,
            step=progress.step,
            minutes=progress.seconds / 60,
            training_loss=loss,
            training_accuracy=accuracy,
            validation_loss=result.loss,
            validation_accuracy=result.accuracy,
            validation_f1=result.f1,
            threshold=result.thresholds[0],
        )
        progress.epochs.append(epoch)
        if distributed.get_rank() != 0:
            return
        logger.info(
            "epoch %d of %d, step %d: loss %.4f, validation F1 %.4f at threshold %.2f",
            *(number, self.recipe.epochs, progress.step, loss, result.f1, epoch.threshold),
        )
        if progress.best_epoch is epoch:
            changes = {
                "thresholds": result.thresholds,
                "style_thresholds": result.style_thresholds,
                "history": epoch.model_dump(),
            }
            metadata = progress.metadata.model_copy(update=changes)
            Model(self.ema_network, metadata).save(self.weights_path)
        networks = self._get_networks()
        checkpoint.save_checkpoint(self.checkpoint_path, progress, networks, self.optimizers)
        write_history(self.checkpoint_path.parent, progress.epochs)

    def _resume(self) -> None:
        stored = checkpoint.read_progress(self.checkpoint_path)
        budget = {"training": {"steps": self.recipe.steps, "minutes": self.recipe.minutes}}
        config = stored.metadata.config.with_changes(budget)
        metadata = stored.metadata.model_copy(update={"config": config})
        if metadata != self.progress.metadata:
            raise ConfigError(
                f"{self.checkpoint_path.parent} holds a run with another config or other "
                "photographs: choose a new directory"
            )
        checkpoint.restore_checkpoint(self.checkpoint_path, self._get_networks(), self.optimizers)
        self.progress = stored.model_copy(update={"metadata": metadata})
        logger.info("resuming from step %d", stored.step)

    def _get_networks(self) -> nn.Module:
        return nn.ModuleDict({"live": self.network, "averaged": self.ema_network})


def _check_recipe(recipe: TrainingConfig) -> None:
    if not recipe.steps and not recipe.minutes:
        raise ConfigError("training needs a budget: set training.steps or training.minutes")
    rank_count = distributed.get_world_size()
    for stage in recipe.stages:
        if stage.batch_size % rank_count:
            raise ConfigError(
                f"training.batch_size: expected a multiple of the {rank_count} ranks, "
                f"got {stage.batch_size}"
            )


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
