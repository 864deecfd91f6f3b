"""Layer fusion for inference."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from retina_vessels.networks.attention import SkipAttention
from retina_vessels.networks.base import SegmentationNetwork


@torch.no_grad()
def fuse_for_inference(network: SegmentationNetwork) -> SegmentationNetwork:
    """Return a frozen copy that computes the same function with fewer and faster layers."""
    network = copy.deepcopy(network).eval()
    for block in list(network.modules()):
        for name, child in block.named_children():
            if isinstance(child, SkipAttention):
                block.add_module(name, _FusedSkipAttention(child))
            elif isinstance(child, nn.ConvTranspose2d):
                block.add_module(name, _PointwiseUpsampler(child))
            elif isinstance(child, nn.PixelUnshuffle):
                block.add_module(name, _StepwiseUnshuffle(child.downscale_factor))
        match list(block.children()):
            case [nn.Conv2d() as conv, nn.BatchNorm2d() as norm, _] if isinstance(
                block, nn.Sequential
            ):
                block[0], block[1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network.requires_grad_(False)


class _FusedSkipAttention(nn.Module):
    """conv(A + B) is linear in the features, so one convolution to one channel gives it."""

    def __init__(self, block: SkipAttention) -> None:
        super().__init__()
        self.weights, self.c = block.weights, block.c
        kernel, bias = self.weights.parameters()
        (a_kernel, a_bias), (b_kernel, b_bias) = block.a.parameters(), block.b.parameters()
        bias.add_(kernel.flatten() @ (a_bias + b_bias))
        kernel.copy_((kernel.flatten() @ (a_kernel + b_kernel).flatten(1)).view_as(kernel))

    def forward(self, features: Tensor) -> Tensor:
        return self.weights(features) * self.c(features)


class _PointwiseUpsampler(nn.Module):
    """A 2×2 transposed convolution as a 1×1 one, which ONNX Runtime can run in int8."""

    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        kernel, bias = layer.parameters()
        self.width = layer.out_channels
        self.corners = nn.Conv2d(layer.in_channels, 4 * self.width, 1, device="meta")
        self.corners.weight = nn.Parameter(
            kernel.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None]
        )
        self.corners.bias = nn.Parameter(bias.repeat(4))

    def forward(self, features: Tensor) -> Tensor:
        # Channels are last in memory, so whole pairs of pixels move at once.
        pairs = self.corners(features).permute(0, 2, 3, 1)
        batch_size, rows, columns, _ = pairs.shape
        pairs = pairs.reshape(-1, columns, 2, 2 * self.width).transpose(1, 2)
        return pairs.reshape(batch_size, 2 * rows, 2 * columns, self.width).permute(0, 3, 1, 2)


class _StepwiseUnshuffle(nn.Module):
    """ONNX Runtime moves one axis at a time several times faster than two at once."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        batch_size, _, height, width = inputs.shape
        rows, columns = height // self.factor, width // self.factor
        by_row = inputs.reshape(-1, rows, self.factor, width).transpose(1, 2)
        by_column = by_row.reshape(-1, rows * columns, self.factor).transpose(1, 2)
        return by_column.reshape(batch_size, -1, rows, columns)
