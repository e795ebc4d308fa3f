"""The folder of a training run. Each file is replaced atomically, so a kill at any moment leaves a run to resume."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bev.documents import to_yaml
from bev.errors import InputError, concerning, notice
from bev.files import refuse_to_replace, write_bytes
from bev.nn.weights import read_weights, save_weights
from bev.ranks import rank


@dataclass(frozen=True)
class Run:
    folder: Path
    overwrite: bool = False
    resume: bool = False

    def __post_init__(self) -> None:
        if not self.resumes:
            refuse_to_replace(self.folder, [self.weights.name, self._state.name], self.overwrite)

    @property
    def weights(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"

    @property
    def resumes(self) -> bool:
        return self.resume and self._state.is_file()

    @property
    def _state(self) -> Path:
        return self.folder / "resume.pt"

    def begin(self, config: Any) -> dict[str, Any] | None:
        """The state to resume from, if any. Otherwise what an earlier run left is cleared, but for its weights."""
        if not self.resumes:
            if rank() == 0:
                for stale in (self._state, self.best, *self.folder.glob("tensorboard/events.out.tfevents.*")):
                    stale.unlink(missing_ok=True)
            return None
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True)
        except Exception:  # a damaged pickle can raise anything
            raise InputError(f"{self._state} is damaged; start a new run with --weights {self.weights}") from None
        if state["config"] != to_yaml(config).decode():
            raise InputError(f"{self.folder} was started with another config or other data; repeat its command")
        notice(f"Resuming {self.folder} after step {state['step']}.")
        return state

    def save(self, network: nn.Module, metadata: dict[str, str], config: Any, state: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
            raise InputError(f"the weights are not finite at step {state['step']}; lower train.learning_rate")
        if rank() == 0:
            text = to_yaml(config)
            torch.save({**state, "network": network.state_dict(), "config": text.decode()}, packed := io.BytesIO())
            write_bytes(self._state, packed.getvalue())
            write_bytes(self.folder / "config.yaml", text)
            save_weights(self.weights, network, metadata)

    def keep_if_best(self, network: nn.Module, metadata: dict[str, str], score: float) -> None:
        """The score lives in the same file as its weights, so that the two cannot part."""
        if rank() == 0:
            with concerning(self.best):
                best = float(read_weights(self.best)[1]["score"]) if self.best.exists() else -math.inf
            if score > best:
                save_weights(self.best, network, {**metadata, "score": repr(score)})
