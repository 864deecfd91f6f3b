"""(DA-U)²Net: U²Net with attention gates inside each block and CBAM after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_vessels.networks.attention import AttentionGate, ChannelAttention, SpatialAttention
from retina_vessels.networks.base import (
    SegmentationNetwork,
    build_conv_block,
    build_logit_conv,
    concatenate_heads,
)

# (depth, dilated) by level: DARSU-7, -6, -5, -4, then -4F twice.
LEVELS = ((7, False), (6, False), (5, False), (4, False), (4, True), (4, True))


def _upsample(features: Tensor, factor: int) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor), mode="bilinear")


class Darsu(nn.Module):
    """A double-attention residual U-block. The `dilated` form, 4F, dilates instead of pooling."""

    def __init__(
        self,
        in_channels: int,
        inner: int,
        out_channels: int,
        *,
        depth: int,
        dilated: bool,
        gates: bool,
        cbam: bool,
    ) -> None:
        super().__init__()
        self.dilated = dilated
        dilations = [2**level if dilated else 1 for level in range(depth - 1)]
        outer = [out_channels] + [inner] * (depth - 2)
        self.entry = build_conv_block(in_channels, out_channels)
        self.encoders = nn.ModuleList(
            build_conv_block(width, inner, dilation=dilation)
            for width, dilation in zip(outer, dilations, strict=True)
        )
        self.bottom = build_conv_block(inner, inner, dilation=2 * dilations[-1])
        self.gates = nn.ModuleList(AttentionGate(inner) for _ in dilations) if gates else None
        self.decoders = nn.ModuleList(
            build_conv_block(2 * inner, width, dilation=dilation)
            for width, dilation in zip(outer, dilations, strict=True)
        )
        self.cbam: nn.Module = nn.Identity()
        if cbam:
            self.cbam = ChannelAttention(out_channels) if dilated else SpatialAttention()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return features of the same height and width as `inputs`."""
        entry = features = self.entry(inputs)
        skips = []
        for level, encoder in enumerate(self.encoders):
            if level and not self.dilated:
                features = functional.max_pool2d(features, 2)
            features = encoder(features)
            skips.append(features)
        features = self.bottom(features)
        for level, skip in reversed(list(enumerate(skips))):
            if self.gates is not None:
                skip = self.gates[level](skip, features)
            features = self.decoders[level](torch.cat([skip, features], 1))
            if level and not self.dilated:
                features = _upsample(features, 2)
        return self.cbam(features + entry)


class Dau2Net(SegmentationNetwork):
    """(DA-U)²Net.

    Args:
        in_channels: the number of input channels.
        out_channels: the number of classes, each with its own logit.
        widths: the (inner, output) channel counts of six encoder blocks, and then of five decoder
            blocks, deepest first.
        gates: whether the skip connections inside each block have attention gates.
        cbam: whether each block ends in spatial or channel attention.
        head_count: the number of copies of the finest side output and the fusion layer.
    """

    head_paths = ("sides.5", "fuse")
    size_multiple = 32

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 1,
        widths: Sequence[tuple[int, int]] = ((16, 64),) * 11,
        *,
        gates: bool = True,
        cbam: bool = True,
        head_count: int = 1,
    ) -> None:
        super().__init__()
        if len(widths) != 11:
            raise ValueError(f"expected 11 pairs of widths, got {len(widths)}")

        def build_block(level: int, input_width: int, block_widths: tuple[int, int]) -> Darsu:
            depth, dilated = LEVELS[level]
            return Darsu(
                input_width, *block_widths, depth=depth, dilated=dilated, gates=gates, cbam=cbam
            )

        down, up = widths[: len(LEVELS)], widths[len(LEVELS) :]
        skip_widths = [width for _, width in down]
        side_widths = [skip_widths[-1], *(width for _, width in up)]
        self.encoders = nn.ModuleList(
            map(build_block, range(len(LEVELS)), (in_channels, *skip_widths), down)
        )
        self.decoders = nn.ModuleList(
            build_block(level, skip_widths[level] + deeper, block_widths)
            for level, deeper, block_widths in zip(range(4, -1, -1), side_widths, up, strict=False)
        )
        self.sides = nn.ModuleList(build_logit_conv(n, out_channels, 3) for n in side_widths)
        self.fuse = nn.Conv2d(len(LEVELS) * out_channels, out_channels, 1)
        # Only the finest side outputs resolve thin vessels, so they get the initial weight.
        level_weights = torch.tensor([[0, 0, 0, 0.05, 0.15, 0.8]]) + 0.01
        with torch.no_grad():
            weights = torch.kron(level_weights, torch.eye(out_channels))
            self.fuse.weight.copy_(weights[..., None, None])
        self._add_extra_heads(head_count)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the fused logits of all heads."""
        return self.compute_supervised_outputs(inputs)[0]

    def compute_supervised_outputs(self, inputs: Tensor) -> list[Tensor]:
        """Return the fused logits, and the six side outputs from coarsest to finest."""
        self._check_size(inputs)
        skips = [self.encoders[0](inputs)]
        for encoder in self.encoders[1:]:
            skips.append(encoder(functional.max_pool2d(skips[-1], 2)))
        features, coarse = skips.pop(), []
        for side, decoder in zip(self.sides, self.decoders, strict=False):
            coarse.append(_upsample(side(features), 2 ** len(skips)))
            features = decoder(torch.cat([_upsample(features, 2), skips.pop()], 1))
        finest, fused = [], []
        for side, fuse in self.get_heads():
            finest.append(side(features))
            fused.append(fuse(torch.cat([*coarse, finest[-1]], 1)))
        return [concatenate_heads(fused), *coarse, concatenate_heads(finest)]
