"""Muon: momentum whose update is orthogonalised, which equalises its singular values.

PyTorch's own takes one matrix at a time and always in bfloat16. A GPU then waits on thousands of
small calls, and a CPU without bfloat16 spends most of a step emulating it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from retina_vessels.utils.device import has_fast_bfloat16

MOMENTUM = 0.95
# The Newton-Schulz polynomial of Jordan et al. 2024, and how often it is applied.
COEFFICIENTS = (3.4445, -4.775, 2.0315)
ITERATION_COUNT = 5
# The root mean square of AdamW's usual update. Matching it lets both share one learning rate.
UPDATE_RMS = 0.2


class Muon(Optimizer):
    """Muon for channels-last convolution kernels, batched by shape."""

    def __init__(self, kernels: Sequence[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr})
        self.weight_decay = weight_decay
        self.precision = torch.bfloat16 if has_fast_bfloat16(kernels[0].device) else torch.float32
        self.kernels_by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for kernel in kernels:
            self.kernels_by_shape[kernel.shape].append(kernel)
            self.state[kernel]["momentum"] = torch.zeros_like(kernel)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update all kernels."""
        learning_rate = self.param_groups[0]["lr"]
        for kernels in self.kernels_by_shape.values():
            weights: list[Tensor] = list(kernels)
            gradients = [torch.zeros_like(k) if k.grad is None else k.grad for k in kernels]
            momenta = [self.state[kernel]["momentum"] for kernel in kernels]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
            channels_last = nesterov.movedim(2, -1)
            matrices = _orthogonalize(channels_last.flatten(2).to(self.precision))
            updates = matrices.float().contiguous().view(channels_last.shape).movedim(-1, 2)
            size = UPDATE_RMS * math.sqrt(max(matrices.shape[1:]))
            torch._foreach_mul_(weights, 1 - learning_rate * self.weight_decay)
            torch._foreach_add_(weights, (updates * (-learning_rate * size)).unbind())


def _orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATION_COUNT):
        gram = matrices @ matrices.mT
        higher = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, higher, matrices, beta=linear)
    return matrices
