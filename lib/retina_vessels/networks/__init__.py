"""LEA U-Net and (DA-U)²Net."""

from typing import Any

from retina_vessels.config import LeaUNetConfig, ModelConfig
from retina_vessels.networks.base import SegmentationNetwork
from retina_vessels.networks.dau2net import Dau2Net
from retina_vessels.networks.lea_unet import LeaUNet

__all__ = ["Dau2Net", "LeaUNet", "SegmentationNetwork", "build_network", "get_network_arguments"]


def build_network(config: ModelConfig) -> SegmentationNetwork:
    """Build the network of `config` with random weights, and one head for each style."""
    network_class = LeaUNet if isinstance(config.network, LeaUNetConfig) else Dau2Net
    return network_class(**get_network_arguments(config))


def get_network_arguments(config: ModelConfig) -> dict[str, Any]:
    """Return the keyword arguments of the network class of `config`."""
    return {
        "in_channels": len(config.preprocessing.channels),
        "out_channels": len(config.labels.classes),
        "head_count": len(config.styles) or 1,
        **config.network.model_dump(exclude={"architecture"}),
    }
