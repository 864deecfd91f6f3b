"""The parameter and FLOP counts of a network's parts."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from retina_vessels.networks.attention import AttentionGate, ChannelAttention, SpatialAttention
from retina_vessels.networks.base import SegmentationNetwork

# Modules that are reported on their own, and not with the top-level module that contains them.
_NESTED_PARTS = {
    AttentionGate: "attention gates",
    SpatialAttention: "spatial attention",
    ChannelAttention: "channel attention",
}


@dataclass
class PartCost:
    """The cost of a part. `flop_count` covers convolutions, with a multiply-add counted as two."""

    parameter_count: int = 0
    flop_count: int = 0


def compute_part_costs(
    network: SegmentationNetwork, in_channels: int, size: int
) -> dict[str, PartCost]:
    """Return the cost of each part, by name, for one head and one `size`×`size` input."""
    network = network.select_head(0).to("meta").eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, in_channels, size, size, device="meta"))
    flop_counts = counter.get_flop_counts()
    nested_parts = {
        layer: _NESTED_PARTS[type(module)]
        for module in network.modules()
        if type(module) in _NESTED_PARTS
        for layer in module.modules()
    }
    costs: dict[str, PartCost] = defaultdict(PartCost)
    for path, layer in network.named_modules():
        if parameter_count := sum(p.numel() for p in layer.parameters(recurse=False)):
            cost = costs[nested_parts.get(layer, path.partition(".")[0])]
            cost.parameter_count += parameter_count
            # The counter prefixes each module's path with the class name of the root.
            by_operator = flop_counts.get(f"{type(network).__name__}.{path}", {})
            cost.flop_count += sum(by_operator.values())
    return dict(costs)
