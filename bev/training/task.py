"""What a system hands to the training loop."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from bev.arrays import Array


class Task(nn.Module):
    """A network with its losses. Only `network` is saved."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self.losses(batch)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Weighted terms by name; the loop minimises their sum."""
        raise NotImplementedError

    def backbones(self) -> list[nn.Module]:
        """The parts whose learning rate `train.backbone_pace` multiplies.

        By default, every module's `backbone`.
        """
        parts = (getattr(module, "backbone", None) for module in self.network.modules())
        return [part for part in parts if isinstance(part, nn.Module)]

    def migrated(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The network's tensors as an earlier version saved them, under today's names."""
        return tensors

    def picture(self, batch: Any) -> Array | None:
        """An RGB picture of how the network does on this batch, for TensorBoard."""
        return None


class SampleSource(Protocol):
    """Training samples by position. A copy of it runs in each loader process."""

    def __len__(self) -> int: ...

    def draw(self, position: int, rng: np.random.Generator) -> Any:
        """One sample, whose augmentation depends on `rng` alone."""

    def collate(self, samples: Sequence[Any]) -> Any:
        """The batch that the task's `losses` takes."""
