"""AdamW, with Muon's orthogonalised steps for the convolutions."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from bev.training.config import TrainConfig
from bev.training.task import Task

_MOMENTUM = 0.9


class Optimiser(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) learns more from each sample. PyTorch's own takes no convolutions."""

    def __init__(self, task: Task, config: TrainConfig, in_bfloat16: bool = False) -> None:
        in_backbones = {
            parameter for backbone in task.backbones() for parameter in backbone.parameters()
        }
        groups: dict[tuple[bool, bool, bool], list[tuple[str, nn.Parameter]]] = {}
        version_1_groups: dict[tuple[bool, bool, bool], list[str]] = {}
        for name, parameter in task.named_parameters():
            if parameter.requires_grad:
                muon = (
                    config.optimiser == "muon"
                    and parameter.ndim >= 4
                    and min(parameter.shape[:2]) >= 16
                )
                decays = parameter.ndim > 1
                groups.setdefault((muon, decays, parameter in in_backbones), []).append(
                    (name, parameter)
                )
                version_1_groups.setdefault((muon, decays, ".backbone." in name), []).append(name)
        settings = [
            {
                "params": parameters,
                "muon": muon,
                "weight_decay": config.weight_decay if decays else 0.0,
                "pace": config.backbone_pace if in_backbone else 1.0,
            }
            for (muon, decays, in_backbone), parameters in groups.items()
        ]
        super().__init__(settings, config.learning_rate, fused=True)
        self._precision = torch.bfloat16 if in_bfloat16 else torch.float32
        self._version_1_names = list(chain(*version_1_groups.values()))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take each parameter's moments by its name, and keep the config's settings.

        A state of format version 1 has no names, only the order in which that version grouped the parameters.
        """
        own = self.state_dict()
        places = {name: place for place, name in enumerate(_names(own))}
        names = _names(state_dict) or self._version_1_names
        own["state"] = {
            places[names[place]]: moments for place, moments in state_dict["state"].items()
        }
        super().load_state_dict(own)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for kernel in group["params"]:
                if group["muon"] and kernel.grad is not None:
                    self._muon_step(kernel, kernel.grad, group["lr"], group["weight_decay"])
                    kernel.grad = None  # AdamW passes over it
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, kernel: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        # Loading AdamW's state looks for a step.
        self.state[kernel] = self.state[kernel] or {"momentum": torch.zeros_like(kernel), "step": 0}
        ahead = gradient.lerp(
            self.state[kernel]["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM
        ).flatten(1)
        # Scaled to the size of a typical AdamW step, so that both share one learning rate.
        length = rate * 0.2 * max(ahead.shape) ** 0.5
        kernel.mul_(1 - rate * decay)
        kernel.sub_(orthogonalised(ahead.to(self._precision)).reshape(kernel.shape), alpha=length)


def _names(state_dict: dict[str, Any]) -> list[str]:
    return [name for group in state_dict["param_groups"] for name in group.get("param_names", ())]


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value pushed near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
