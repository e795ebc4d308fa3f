"""AdamW, with Muon's orthogonalised steps for the convolutions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bev.runtime.config import TrainConfig

_MOMENTUM = 0.9


class Optimiser(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) learns more from each sample. PyTorch's own takes no convolutions."""

    def __init__(self, module: nn.Module, config: TrainConfig, in_bfloat16: bool = False) -> None:
        groups: list[dict[str, Any]] = [
            {"params": [], "weight_decay": config.weight_decay * (kind < 2)} for kind in range(3)
        ]
        for parameter in module.parameters():
            mixes_channels = parameter.ndim >= 4 and min(parameter.shape[:2]) >= 16
            kind = 0 if mixes_channels and config.optimiser == "muon" else 1 if parameter.ndim > 1 else 2
            groups[kind]["params"] += [parameter] * parameter.requires_grad
        super().__init__(groups, config.learning_rate, fused=True)
        self._precision = torch.bfloat16 if in_bfloat16 else torch.float32

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        with torch.no_grad():
            for kernel in group["params"]:
                if kernel.grad is not None:
                    # Loading AdamW's state looks for a step.
                    self.state[kernel] = self.state[kernel] or {"momentum": torch.zeros_like(kernel), "step": 0}
                    momentum = self.state[kernel]["momentum"]
                    ahead = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                    # Scaled to the size of a typical AdamW step, so that both share one learning rate.
                    rate = group["lr"] * 0.2 * max(ahead.shape) ** 0.5
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    kernel.sub_(orthogonalised(ahead.to(self._precision)).reshape(kernel.shape), alpha=rate)
                    kernel.grad = None  # AdamW passes over it
        super().step()
        return loss


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value pushed near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
