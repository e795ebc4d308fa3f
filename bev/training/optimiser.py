"""AdamW, with Muon's orthogonalised steps for the convolutions.

Muon (Jordan et al., 2024) takes a kernel W and its gradient G as matrices, a row for each output:

    M = momentum M + (1 - momentum) G
    U = orthogonalised(momentum M + (1 - momentum) G)
    W = (1 - rate decay) W - rate 0.2 sqrt(max(rows, columns)) U
"""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bev.training.config import TrainConfig
from bev.training.task import Task

_MOMENTUM = 0.9
_LEAST_MUON_CHANNELS = 16  # in and out; thinner kernels, such as depthwise ones, are AdamW's
_ADAMW_STEP_SIZE = 0.2  # its typical RMS. Muon's steps are scaled to it, to share one rate.
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_LEAST_NORM = 1e-12


class _GroupKey(NamedTuple):
    """What the parameters of one group have in common."""

    muon: bool
    decays: bool
    in_backbone: bool


class Optimiser(torch.optim.AdamW):
    """Muon learns more from each sample than AdamW. PyTorch's own takes no convolutions."""

    def __init__(self, task: Task, config: TrainConfig, in_bfloat16: bool = False) -> None:
        in_backbones: set[nn.Parameter] = set()
        for backbone in task.backbones():
            in_backbones.update(backbone.parameters())

        groups: dict[_GroupKey, list[tuple[str, nn.Parameter]]] = {}
        version_1_groups: dict[_GroupKey, list[str]] = {}
        for name, parameter in task.named_parameters():
            if not parameter.requires_grad:
                continue
            muon = config.optimiser == "muon" and _suits_muon(parameter)
            decays = parameter.ndim > 1
            key = _GroupKey(muon, decays, in_backbone=parameter in in_backbones)
            groups.setdefault(key, []).append((name, parameter))
            version_1_key = _GroupKey(muon, decays, in_backbone=".backbone." in name)
            version_1_groups.setdefault(version_1_key, []).append(name)

        settings = [
            {
                "params": parameters,
                "muon": key.muon,
                "weight_decay": config.weight_decay if key.decays else 0.0,
                "lr_multiplier": config.backbone_pace if key.in_backbone else 1.0,
            }
            for key, parameters in groups.items()
        ]
        super().__init__(settings, config.learning_rate, fused=True)
        self._precision = torch.bfloat16 if in_bfloat16 else torch.float32
        self._version_1_names = list(chain(*version_1_groups.values()))

    def set_learning_rate(self, rate: float) -> None:
        """Each group takes it times its own multiplier."""
        for group in self.param_groups:
            group["lr"] = rate * group["lr_multiplier"]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take each parameter's moments by its name, and keep the config's settings.

        A state of format version 1 has no names, only the order in which that version grouped the
        parameters.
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
        state = self.state[kernel]
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
            state["step"] = 0  # loading AdamW's state looks for one
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        nesterov = gradient.lerp(momentum, _MOMENTUM).flatten(1)
        update = orthogonalised(nesterov.to(self._precision)).reshape(kernel.shape)
        length = rate * _ADAMW_STEP_SIZE * max(nesterov.shape) ** 0.5
        kernel.mul_(1 - rate * decay)
        kernel.sub_(update, alpha=length)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value pushed near 1, by Newton-Schulz steps.

    Each step is X = a X + (b A + c A^2) X, with the Gram matrix A = X X^T.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T  # for the smaller Gram matrix
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (matrix.norm() + _LEAST_NORM)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, polynomial, x, beta=a)
    return x


def _suits_muon(parameter: Tensor) -> bool:
    is_kernel = parameter.ndim >= 4
    return is_kernel and min(parameter.shape[:2]) >= _LEAST_MUON_CHANNELS


def _names(state_dict: dict[str, Any]) -> list[str]:
    """The parameters' names, in the order that the state numbers them."""
    names: list[str] = []
    for group in state_dict["param_groups"]:
        names += group.get("param_names", ())
    return names
