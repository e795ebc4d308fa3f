"""The folder of a training run.

Each file is replaced atomically, so a kill at any moment leaves a run to resume. PyTorch is
imported only to save and to load, so that a command refuses a wrong folder at once.
"""

import io
import json
import math
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import yaml
from msgspec import Struct

from bev.errors import InputError, concerning, notice
from bev.io.documents import convert, to_yaml
from bev.io.files import write_bytes
from bev.io.output_kinds import RUN, TENSORBOARD_LOGS
from bev.io.outputs import Claim, Output
from bev.ranks import rank
from bev.training.resuming import changed_keys, with_defaults_for_added_keys

if TYPE_CHECKING:
    from torch import nn

C = TypeVar("C", bound=Struct)

_WEIGHTS = "model.safetensors"
_BEST = "best.safetensors"
_STATE = "resume.pt"
_CONFIG = "config.yaml"
_SCORES = "scores.json"
_OPEN: "weakref.WeakValueDictionary[Path, Run]" = weakref.WeakValueDictionary()


class Run:
    """The files of one training run, locked against other runs.

    An earlier run in the folder stays whole until the first save.

    Args:
        overwrite: Replace an earlier run.
        resume: Continue an earlier run, if there is one.
        output: A command's, which knows its inputs. Without one, the folder stays locked until
            `close`, until this object is dropped, or until this process opens another run in it.
    """

    def __init__(
        self,
        folder: Path,
        overwrite: bool = False,
        resume: bool = False,
        output: Output | None = None,
    ) -> None:
        # What config.yaml holds, where the loop's config also has what was learned of the data.
        self.given_config: Struct | None = None
        if earlier := _OPEN.get(folder.resolve()):
            earlier.close()
        if output is None:
            _OPEN[folder.resolve()] = self
        self._output = output or Output(overwrite=overwrite)
        weakref.finalize(self, self._output.close)
        try:
            self._claim = self._output.claim_folder(folder, RUN, [_WEIGHTS, _BEST, _STATE, _SCORES])
            folder = self._claim.draft.folder
            self.folder = folder
            self.resumes = resume and (folder / _STATE).is_file()
            self._keeps_config = self.resumes and self._output.inputs.holds(folder / _CONFIG)
            if not self._keeps_config:
                self._output.inputs.refuse_writing(folder / _CONFIG)
                self._claim.expected.append(_CONFIG)
            self._claim.take_earlier(continuing=self.resumes)
        except BaseException:
            self.close()
            raise
        if rank() == 0:
            earlier_logs = set(folder.glob(TENSORBOARD_LOGS))
            self._output.on_close.callback(_discard_new_logs, self._claim, earlier_logs)

    def close(self) -> None:
        """Discard what was not saved, and unlock the folder."""
        self._output.close()

    @property
    def weights(self) -> Path:
        """The file of the weights that were saved last."""
        return self.folder / _WEIGHTS

    @property
    def best(self) -> Path:
        """The file of the weights that scored best in validation."""
        return self.folder / _BEST

    def stored_config(self, schema: type[C]) -> C | None:
        """The resumed run's config, if there is one. Keys added since have their defaults."""
        return self._parsed(self._load()["config"], schema) if self.resumes else None

    def continued(self, config: C) -> C:
        """`config`, but keys that are newer than the resumed run are set as that run behaved."""
        if not self.resumes:
            return config
        return with_defaults_for_added_keys(config, yaml.safe_load(self._load()["config"]))

    def begin(self, config: Any) -> dict[str, Any] | None:
        """The state to resume from, if any."""
        if not self.resumes:
            return None
        state = self._load()
        changes = changed_keys(self._parsed(state["config"], type(config)), config)
        if changes:
            raise InputError(
                f"{self.folder} was started with another config or other data: "
                f"{'; '.join(changes)}. Repeat its command, or start a new run in another folder "
                f"with --weights {self.weights}"
            )
        notice(f"Resuming {self.folder} after step {state['step']}.")
        return state

    def save(
        self, network: "nn.Module", metadata: dict[str, str], config: Any, state: dict[str, Any]
    ) -> None:
        """Write the weights, the config, and the state to resume from."""
        import torch

        from bev.io.weights import save_weights

        if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
            raise InputError(
                f"the weights are not finite at step {state['step']}; lower train.learning_rate"
            )
        if rank():
            return
        text = to_yaml(config)
        packed = io.BytesIO()
        torch.save({"config": text.decode(), "network": network.state_dict(), **state}, packed)
        draft = self._claim.draft.root
        write_bytes(draft / _STATE, packed.getvalue())
        if not self._keeps_config:
            write_bytes(draft / _CONFIG, to_yaml(self.given_config or config))
        save_weights(draft / _WEIGHTS, network, metadata)
        if self._claim.is_settled:
            (self.folder / _SCORES).unlink(missing_ok=True)  # they were those of the weights before
            self._publish(_STATE)
            if not self._keeps_config:
                self._publish(_CONFIG)
            self._publish(_WEIGHTS)
        else:
            self._output.commit()

    def keep_if_best(self, network: "nn.Module", metadata: dict[str, str], score: float) -> None:
        """Save the weights as `best` if no earlier ones scored as high.

        The score lives in the same file as its weights, so that the two cannot part.
        """
        from bev.io.weights import read_weights, save_weights

        if rank():
            return
        draft = self._claim.draft.root / _BEST
        # Before the first save, `best` is an earlier run's.
        holder = self.best if self._claim.is_settled else draft
        with concerning(holder):
            best = float(read_weights(holder)[1]["score"]) if holder.exists() else -math.inf
        if score > best:
            save_weights(draft, network, {**metadata, "score": repr(score)})
            if self._claim.is_settled:
                self._publish(_BEST)

    def write_scores(self, report: Mapping[str, Any]) -> None:
        """The scores of the weights that were saved last."""
        if rank() == 0:
            write_bytes(self._claim.draft.root / _SCORES, json.dumps(report, indent=1).encode())
            self._publish(_SCORES)

    def _publish(self, name: str) -> None:
        (self._claim.draft.root / name).replace(self.folder / name)

    def _load(self) -> dict[str, Any]:
        import torch

        path = self.folder / _STATE
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            is_whole = isinstance(yaml.safe_load(state["config"]), dict) and "step" in state
        except Exception:  # a damaged pickle can raise anything
            is_whole = False
        if not is_whole:
            raise InputError(
                f"{path} is damaged; "
                f"start a new run in another folder with --weights {self.weights}"
            )
        return state

    def _parsed(self, text: str, schema: type[C]) -> C:
        with concerning(self.folder / _STATE):
            return convert(yaml.safe_load(text), schema)


def _discard_new_logs(claim: Claim, earlier: set[Path]) -> None:
    """A run that saved nothing leaves no curves among those of the run that it was to replace."""
    if claim.is_settled:
        return
    for path in set(claim.draft.folder.glob(TENSORBOARD_LOGS)) - earlier:
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
