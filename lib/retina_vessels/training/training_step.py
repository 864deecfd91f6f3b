"""From a batch to its loss: the forward pass of the network and of any teachers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from retina_vessels.config import ModelConfig
from retina_vessels.data.augmented_dataset import get_plane_counts
from retina_vessels.errors import ConfigError
from retina_vessels.models.serialization import Model
from retina_vessels.networks import SegmentationNetwork
from retina_vessels.networks.fusion import fuse_for_inference
from retina_vessels.training.distributed import all_reduce_sum
from retina_vessels.training.losses import compute_loss
from retina_vessels.utils.device import has_fast_bfloat16


class TrainingStep(nn.Module):
    """Computes the loss of `network` on a batch. It moves all networks to `device`."""

    def __init__(
        self,
        network: SegmentationNetwork,
        config: ModelConfig,
        teachers: Sequence[Model],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.network, self.recipe = network, config.training
        self.class_count = len(config.labels.classes)
        self.use_bfloat16 = has_fast_bfloat16(device)
        self.teachers = [_prepare_teacher(teacher, config) for teacher in teachers]
        for module in (network, *self.teachers):
            for stage in self.recipe.stages:
                _check_patch_size(stage.patch_size, module)
            module.move_to(device)
        self.plane_counts = get_plane_counts(config, [t.metadata.config for t in teachers])
        self.head_weights = _build_head_weights(config).to(device)

    def forward(self, batch: Tensor) -> Tensor:
        """Return (loss, pixel accuracy) for an N×P×H×W batch of `AugmentedImage` planes."""
        *inputs, targets, weights, centerlines, head_plane = batch.split(self.plane_counts, 1)
        own_inputs, *teacher_inputs = (
            part.contiguous(memory_format=torch.channels_last) for part in inputs
        )
        with torch.autocast(batch.device.type, torch.bfloat16, self.use_bfloat16):
            teacher_logits = [
                self._split_heads(teacher(part))
                for teacher, part in zip(self.teachers, teacher_inputs, strict=True)
            ]
            outputs = self.network.compute_supervised_outputs(own_inputs)
        outputs = [self._split_heads(output) for output in outputs]
        targets, weights, centerlines = targets[:, None], weights[:, None], centerlines[:, None]
        head_weights = self.head_weights
        if head_plane.shape[1]:
            head_weights = head_weights[head_plane.amax((1, 2, 3)).long()]
        head_weights = head_weights[..., None, None, None]

        is_scored = weights * head_weights > 0
        correct_count = (((outputs[0] > 0) == (targets > 0.5)) & is_scored).sum()
        accuracy = all_reduce_sum(correct_count) / all_reduce_sum(is_scored.sum()).clamp_min(1)
        if teacher_logits:
            # A teacher supervises every head on every image, and an annotation only its own.
            teacher_weight = self.recipe.distillation_weight
            soft_targets = torch.stack(torch.broadcast_tensors(*teacher_logits)).float().sigmoid()
            soft_targets = teacher_weight * soft_targets.mean(0)
            label_weights = head_weights * (1 - teacher_weight)
            centerlines = centerlines * head_weights
            head_weights = label_weights + teacher_weight
            targets = (targets * label_weights + soft_targets) / head_weights.clamp_min(1e-6)
        loss = compute_loss(
            outputs,
            targets,
            weights * head_weights,
            centerlines if self.recipe.loss.centre_line else None,
            self.recipe.loss,
        )
        return torch.stack([loss, accuracy])

    def _split_heads(self, logits: Tensor) -> Tensor:
        return logits.unflatten(1, (-1, self.class_count)).contiguous()


def _build_head_weights(config: ModelConfig) -> Tensor:
    """Return the loss weight of each head, in a row for each value of the head plane."""
    if not config.styles:
        return torch.ones(1, 1)
    styles = list(config.styles)
    weights = torch.eye(len(styles))
    mixing = config.training.loss.style_mixing
    default_index = styles.index(str(config.default_style))
    for index, style in enumerate(styles):
        if index != default_index:
            weights[index, default_index] = (
                mixing.get(style, 0) if isinstance(mixing, dict) else mixing
            )
    return torch.cat([torch.zeros(1, len(styles)), weights, torch.ones(1, len(styles))])


def _prepare_teacher(teacher: Model, config: ModelConfig) -> SegmentationNetwork:
    """Keep the teacher's heads if they match the student's, else only its default one."""
    teacher_config = teacher.metadata.config
    if teacher_config.labels.names != config.labels.names:
        raise ConfigError(
            f"training.teacher: expected the classes {config.labels.names}, "
            f"got {teacher_config.labels.names}"
        )
    has_same_heads = list(teacher_config.styles) == list(config.styles)
    return fuse_for_inference((teacher if has_same_heads else teacher.select_style()).network)


def _check_patch_size(patch_size: int, network: SegmentationNetwork) -> None:
    if network.window and patch_size != network.window:
        raise ConfigError(f"training.patch_size: expected {network.window}, got {patch_size}")
    if patch_size % network.size_multiple:
        raise ConfigError(
            f"training.patch_size: expected a multiple of {network.size_multiple}, got {patch_size}"
        )
