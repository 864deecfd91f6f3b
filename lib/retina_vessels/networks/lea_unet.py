"""LEA U-Net: a U-Net with local feature enhancement and attention on its skips."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_vessels.networks.attention import SkipAttention
from retina_vessels.networks.base import (
    SegmentationNetwork,
    build_conv_block,
    build_logit_conv,
    concatenate_heads,
)

PAPER_PATCH_PX = 48


class LocalFeatureEnhancement(nn.Module):
    """Three chained dilated convolutions, whose outputs match the three skips in size.

    The `literal` form halves the size by leaving out padding, which fits 48×48 only and
    yields the patch's centre. Otherwise the same kernels are padded and have stride 2.
    """

    def __init__(
        self, in_channels: int, widths: Sequence[int], *, literal: bool, batch_norm: bool
    ) -> None:
        super().__init__()
        build_block = partial(build_conv_block, batch_norm=batch_norm)
        build_downsampler = partial(
            build_block, kernel_size=5, stride=1 if literal else 2, padded=not literal
        )
        self.dilated = nn.ModuleList(
            [
                build_block(in_channels, widths[0]),
                build_downsampler(widths[0], widths[1], dilation=6),
                build_downsampler(widths[1], widths[2], dilation=3),
            ]
        )
        self.mixers = nn.ModuleList(build_block(width, width, 1) for width in widths)

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return the feature maps at full, half and quarter resolution."""
        outputs = []
        for dilated, mixer in zip(self.dilated, self.mixers, strict=True):
            features = dilated(features)
            outputs.append(mixer(features))
        return outputs


class LeaUNet(SegmentationNetwork):
    """LEA U-Net. The paper's two-class softmax is written as the equivalent single logit.

    Args:
        in_channels: the number of input channels.
        out_channels: the number of classes, each with its own logit.
        widths: the channel counts of the four levels.
        enhancement: the form of `LocalFeatureEnhancement`: `padded`, `literal` or `none`.
        attention: whether the skip connections have attention blocks.
        batch_norm: whether convolutions are followed by batch normalisation.
        unshuffle: run at 1/`unshuffle` of the resolution, on a pixel-unshuffled input.
        head_count: the number of copies of the last 3×3 block and the output layer.

    Example:
        >>> LeaUNet(in_channels=2, out_channels=1)(torch.zeros(1, 2, 64, 64)).shape
        torch.Size([1, 1, 64, 64])
    """

    head_paths = ("decoders.0.1", "head")

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 1,
        widths: Sequence[int] = (32, 64, 128, 256),
        *,
        enhancement: Literal["padded", "literal", "none"] = "padded",
        attention: bool = True,
        batch_norm: bool = True,
        unshuffle: int = 1,
        head_count: int = 1,
    ) -> None:
        super().__init__()
        if len(widths) != 4:
            raise ValueError(f"expected 4 widths, got {widths}")
        if enhancement not in ("padded", "literal", "none"):
            raise ValueError(f"expected enhancement padded, literal or none, got {enhancement!r}")
        skip_widths = widths[:-1]
        literal, enhanced = enhancement == "literal", enhancement != "none"
        self.size_multiple = 8 * unshuffle
        self.window = PAPER_PATCH_PX * unshuffle if literal else None
        self.unshuffle = nn.PixelUnshuffle(unshuffle) if unshuffle > 1 else nn.Identity()
        self.shuffle = nn.PixelShuffle(unshuffle) if unshuffle > 1 else nn.Identity()
        in_channels *= unshuffle**2

        def build_double_conv(input_width: int, width: int) -> nn.Sequential:
            build_block = partial(build_conv_block, batch_norm=batch_norm)
            return nn.Sequential(build_block(input_width, width), build_block(width, width))

        self.encoders = nn.ModuleList(map(build_double_conv, (in_channels, *skip_widths), widths))
        self.enhancement = (
            LocalFeatureEnhancement(
                in_channels, skip_widths, literal=literal, batch_norm=batch_norm
            )
            if enhanced
            else None
        )
        self.attention = nn.ModuleList(
            SkipAttention(width) if attention else nn.Identity() for width in skip_widths
        )
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(deeper, width, 2, stride=2)
            for width, deeper in zip(skip_widths, widths[1:], strict=True)
        )
        self.decoders = nn.ModuleList(
            build_double_conv((3 if enhanced else 2) * width, width) for width in skip_widths
        )
        self.head = build_logit_conv(widths[0], out_channels * unshuffle**2, 1)
        self._add_extra_heads(head_count)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of all heads."""
        self._check_size(inputs)
        inputs = self.unshuffle(inputs)
        features, skips = inputs, []
        for level, attention in enumerate(self.attention):
            features = self.encoders[level](features)
            skips.append([attention(features)])
            features = functional.max_pool2d(features, 2)
        features = self.encoders[-1](features)
        if self.enhancement is not None:
            for skip, enhanced in zip(skips, self.enhancement(inputs), strict=True):
                skip.append(enhanced)
        for level in reversed(range(len(skips))):
            joined = torch.cat([self.upsamplers[level](features), *skips[level]], 1)
            first_block, second_block = self.decoders[level].children()
            features = second_block(first_block(joined)) if level else first_block(joined)
        return concatenate_heads(
            [self.shuffle(output(block(features))) for block, output in self.get_heads()]
        )
