"""The initial weights of a training run."""

import torch

from retina_vessels.config import LeaUNetConfig, ModelConfig
from retina_vessels.errors import ConfigError
from retina_vessels.models.serialization import Model
from retina_vessels.networks import SegmentationNetwork

# The factor on the random weights that a model of another task does not supply.
NEW_WEIGHT_SCALE = 0.1


def copy_weights(source: Model, network: SegmentationNetwork, config: ModelConfig) -> None:
    """Copy the trunk of `source`, and to each head the one of its style, or else the default one.

    A LEA U-Net of another task supplies all but the output layer, if its input channels are the
    first ones of `config`.

    Raises:
        ConfigError: `source` has another architecture than `network`, which `config` describes.
    """
    source_config = source.metadata.config
    extra_heads = network.extra_heads.state_dict(prefix="extra_heads.")
    weights = source.select_style().network.state_dict()
    if _is_transferable(source_config, config):
        weights = _adapt_weights(weights, network)
    try:
        network.load_state_dict(weights | extra_heads)
    except RuntimeError as error:
        raise ConfigError(
            f"cannot start from {source_config.name}: expected the same network, input channels "
            f"and classes as {config.name}"
        ) from error
    for style, head in zip(config.styles, network.get_heads(), strict=False):
        index = source.get_head_index(style if style in source_config.styles else None)
        head.load_state_dict(source.network.get_heads()[index].state_dict())


def _is_transferable(source: ModelConfig, target: ModelConfig) -> bool:
    channels = source.preprocessing.channels
    return (
        source.task != target.task
        and isinstance(target.network, LeaUNetConfig)
        and source.network == target.network
        and channels == target.preprocessing.channels[: len(channels)]
    )


def _adapt_weights(
    weights: dict[str, torch.Tensor], network: SegmentationNetwork
) -> dict[str, torch.Tensor]:
    """Extend the input layers of `weights` to the channels of `network`, and reset the output."""
    initial = network.state_dict()
    adapted = {
        name: torch.cat([value, NEW_WEIGHT_SCALE * initial[name][:, value.shape[1] :]], 1)
        if value.ndim == 4
        else value
        for name, value in weights.items()
        if not name.startswith("head.")
    }
    return adapted | {
        "head.weight": NEW_WEIGHT_SCALE * initial["head.weight"],
        "head.bias": torch.zeros_like(initial["head.bias"]),
    }


@torch.no_grad()
def zero_unreached_taps(network: SegmentationNetwork, ema_network: SegmentationNetwork) -> None:
    """Zero the kernel taps that got no gradient in the first step, in both networks.

    On a small patch, the outer taps of a widely dilated kernel see only padding. They would keep
    their random values, and corrupt the output on a whole photograph.
    """
    for live, averaged in zip(network.parameters(), ema_network.parameters(), strict=True):
        if live.grad is not None and live.ndim == 4 and live.grad.any():
            is_reached = live.grad.any(0).any(0)
            live.mul_(is_reached)
            averaged.mul_(is_reached)
