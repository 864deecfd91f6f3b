"""The training loss."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from retina_vessels.config import LossConfig
from retina_vessels.training.distributed import all_reduce_sum


def compute_loss(
    outputs: list[Tensor],
    targets: Tensor,
    weights: Tensor,
    centerlines: Tensor | None,
    config: LossConfig,
) -> Tensor:
    """Return weighted cross-entropy + soft Dice + centerline recall, averaged over classes.

    Every tensor is N×heads×C×H×W, or broadcasts to that.

    Args:
        outputs: the final logits, followed by any side outputs.
        targets: soft labels from 0 to 1.
        weights: the weight of each pixel, in the full shape; 0 where a class is not annotated.
        centerlines: the labels' centerlines, if `config.centre_line` is not 0.
        config: the weights of the terms.
    """
    targets = targets.expand_as(weights)
    total_weight = _sum_by_class(weights).clamp_min(1)

    def compute_cross_entropy(logits: Tensor) -> Tensor:
        logits = logits.float().expand_as(weights)
        losses = binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
        return _sum_by_class(losses) / total_weight

    final, *sides = outputs
    probability = final.float().sigmoid() * weights
    loss = compute_cross_entropy(final)
    if config.dice:
        # Over the whole batch, since Dice is undefined on the many patches without foreground.
        overlap = 2 * _sum_by_class(probability * targets) + 1
        total = _sum_by_class(probability + targets * weights) + 1
        loss = loss + config.dice * (1 - overlap / total)
    if centerlines is not None:
        # A vessel counts by its length, so a missed thin one costs as much as a missed thick one.
        found = _sum_by_class(probability * centerlines) + 1
        loss = loss + config.centre_line * (1 - found / (_sum_by_class(weights * centerlines) + 1))
    if sides and config.side_outputs:
        loss = loss + config.side_outputs * sum(map(compute_cross_entropy, sides)) / len(sides)
    return loss.mean()


def _sum_by_class(values: Tensor) -> Tensor:
    return all_reduce_sum(values.sum((0, 1, 3, 4)))
