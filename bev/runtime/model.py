"""`bev.load`, and the model that it returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.classes import ClassTable
from bev.datasets.frame import Frame
from bev.datasets.images import ImageSource
from bev.errors import InputError, concerning
from bev.geometry.faults import refuse_faults
from bev.geometry.grid import Grid
from bev.geometry.poses import is_rigid
from bev.geometry.rig import Rig
from bev.runtime.card import Card
from bev.runtime.config import shipped
from bev.runtime.engine import Engine
from bev.runtime.result import Result
from bev.runtime.sights import Placement, ego_motion, sights_of, view_images


class Model:
    def __init__(self, card: Card, engine: Engine, trust_rig: bool = False) -> None:
        self.card, self.engine, self._trust_rig = card, engine, trust_rig
        self._last: tuple[Rig, Placement] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def table(self) -> ClassTable:
        """Each class's sources and role."""
        return self.card.table

    @property
    def trained_on(self) -> str:
        return self.card.trained_on

    @property
    def grid(self) -> Grid:
        return self.card.config.grid

    @property
    def rig(self) -> Rig:
        """The rig that the model was trained on, or exported for."""
        return self.card.default_rig

    @property
    def templates(self) -> Array | None:
        """(templates, waypoints, 2), if the model was trained to plan."""
        return self.engine.templates

    def predict(
        self,
        images: Mapping[str, ImageSource],
        rig: Rig | None = None,
        motion: Mapping[str, Array] | None = None,
        ego_state: Sequence[float] | Array | None = None,
    ) -> Result:
        """The map around the vehicle, from files or RGB arrays of any subset of the rig's cameras.

        `motion` gives, for a camera that fired at another instant, the 4 x 4 pose of the vehicle then, in the
        map's frame. `ego_state` is speed, acceleration and yaw rate; with it, the result ranks the templates.
        """
        present = {name: image for name, image in images.items() if image is not None}
        if not present:
            raise InputError("predict needs at least one image")
        placement = self.place(self.rig if rig is None else rig, list(present), motion)
        state = None if ego_state is None else np.asarray(ego_state, np.float32)
        if state is not None and (state.shape != (3,) or not np.isfinite(state).all()):
            raise InputError("ego_state is three finite numbers: speed, acceleration and yaw rate")
        outputs = self.engine(view_images(placement.sights, present), placement, state)
        seen, blind = (mask.copy() for mask in placement.coverage)
        cameras = tuple(dict.fromkeys(sight.name for sight in placement.sights))
        return Result(
            self.classes,
            outputs.probs,
            self.grid,
            outputs.cost,
            outputs.template_scores,
            self.table,
            seen,
            blind,
            cameras,
        )

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        return self.predict(frame.images, frame.rig, ego_motion(frame, self.card.config), ego_state)

    def place(self, rig: Rig, names: list[str], motion: Mapping[str, Array] | None = None) -> Placement:
        """Where the named cameras' frustums lie. Its tables are kept for as long as nothing moves."""
        if not self._trust_rig:
            refuse_faults(rig)
        if motion:
            rig.subset(motion)  # a mistyped name must not pass for a camera that stood still
        rig, last = rig.subset(names), self._last
        if last and not motion and last[0] == rig:
            return last[1]
        for name, pose in (motion or {}).items():
            if not is_rigid(np.asarray(pose)):
                raise InputError(f"the motion of camera '{name}' must be a rigid 4 x 4 transform")
        placement = Placement(
            sights_of(rig, self.card), {name: np.array(pose) for name, pose in (motion or {}).items()}
        )
        if not motion:
            self._last = rig, placement
        return placement


def find_weights(weights: str | Path) -> Path:
    path = shipped(f"{weights}.safetensors") if weights in ("sim", "stereo", "flow") else Path(weights)
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such weights; give a .safetensors, an .onnx, an original checkpoint or `sim`")
    return path


def load(weights: str | Path, device: str | None = None, trust_rig: bool = False) -> Model:
    """Open a .safetensors, an exported .onnx, a checkpoint of the original Lift-Splat-Shoot code, or "sim".

    `device` is PyTorch's, and a GPU by default if there is one. `trust_rig` accepts a rig that looks mistyped.
    """
    path = find_weights(weights)
    with concerning(path):
        if path.suffix.lower() == ".onnx":
            from bev.runtime.onnx_engine import OnnxEngine

            engine = OnnxEngine(path)
            return Model(engine.card, engine, trust_rig)
        # The one import that points up: only PyTorch weights need PyTorch.
        from bev.liftsplat.checkpoints import open_network
        from bev.liftsplat.engine import TorchEngine

        network, card = open_network(path)
        return Model(card, TorchEngine(network, device), trust_rig)
