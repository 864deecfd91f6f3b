"""The base class of the networks, and the layers that both are built from."""

import copy
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

# The logit of a foreground fraction of 0.1. As the initial bias, it saves a few hundred steps.
PRIOR_LOGIT = -2.2


class SegmentationNetwork(nn.Module):
    """Maps N×in_channels×H×W inputs to N×(head_count·out_channels)×H×W logits, head by head.

    A head is a copy of the last layers, which learns one drawing style. Apply a sigmoid to the
    logits, since classes may overlap.

    Attributes:
        size_multiple: H and W must be multiples of this.
        window: if set, the only H and W that the network accepts.
    """

    # The submodules of the first head.
    head_paths: ClassVar[tuple[str, ...]]
    size_multiple: int
    window: int | None = None
    extra_heads: nn.ModuleList

    def get_heads(self) -> list[nn.ModuleList]:
        """Return the layers of each head, in the order of `head_paths`."""
        first = nn.ModuleList(map(self.get_submodule, self.head_paths))
        return [first, *self.extra_heads]

    def select_head(self, index: int) -> Self:
        """Return a copy of the network that has head `index` only."""
        network = copy.deepcopy(self)
        for path, layer in zip(self.head_paths, network.get_heads()[index], strict=True):
            network.set_submodule(path, layer)
        network.extra_heads = nn.ModuleList()
        return network

    def move_to(self, device: torch.device) -> None:
        """Move to `device` in channels-last layout, in which convolutions are fastest."""
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def compute_supervised_outputs(self, inputs: Tensor) -> list[Tensor]:
        """Return the final logits, followed by any side outputs for deep supervision."""
        return [self(inputs)]

    def _add_extra_heads(self, head_count: int) -> None:
        self.extra_heads = nn.ModuleList()
        self.extra_heads.extend(copy.deepcopy(self.get_heads()[0]) for _ in range(head_count - 1))

    def _check_size(self, inputs: Tensor) -> None:
        if not torch.jit.is_tracing() and any(n % self.size_multiple for n in inputs.shape[2:]):
            raise ValueError(
                f"expected a height and width that are multiples of {self.size_multiple}, got "
                f"{tuple(inputs.shape[2:])}: pad with DivisiblePad(k={self.size_multiple})"
            )


def concatenate_heads(outputs: list[Tensor]) -> Tensor:
    """Concatenate the heads' outputs along the channel axis, without copying a single one."""
    return torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]


def build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    *,
    dilation: int = 1,
    stride: int = 1,
    padded: bool = True,
    batch_norm: bool = True,
) -> nn.Sequential:
    """Build a convolution, an optional batch norm and a ReLU."""
    padding = dilation * (kernel_size // 2) if padded else 0
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, dilation, bias=not batch_norm
    )
    if batch_norm:
        return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
    # With PyTorch's default initialisation, activations vanish in a deep unnormalised stack.
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def build_logit_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    """Build an output convolution whose bias starts at `PRIOR_LOGIT`."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, PRIOR_LOGIT)
    return conv
