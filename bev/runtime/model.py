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
from bev.runtime.health import CameraWatch, Thumbnail
from bev.runtime.photographs import are_photographs
from bev.runtime.result import Result
from bev.runtime.sights import Placement, ego_motion, read_views, sights_of
from bev.runtime.swaps import miniature, swapped_cameras

_PHOTOGRAPHS = (
    "these images look like photographs, and the `sim` weights know only the simulator, so their map would be "
    "useless. Train on real frames (`bev train fast --weights sim --data ...`), or to run them anyway pass "
    "--allow-photographs (in Python, `bev.load(..., allow_photographs=True)`)"
)


class Model:
    """A network with its preprocessing: images and a rig in, a `Result` out. `bev.load` makes one.

    A map rests on its own frame alone. Earlier frames serve only to find a frozen camera, so give each
    vehicle or recording that runs at the same time a model of its own.
    """

    def __init__(self, card: Card, engine: Engine, trust_rig: bool = False, allow_photographs: bool = False) -> None:
        self.card = card
        self.engine = engine
        self.allow_photographs = allow_photographs
        self._trust_rig = trust_rig
        self._last: tuple[Rig, Placement] | None = None
        self._watch = CameraWatch()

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
        A camera that is missing, black, blinded, frozen or swapped takes no part: what only it covers is not `seen`.
        """
        return self._predict(images, self.rig if rig is None else rig, motion, ego_state, None)

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        """As `predict`. The frame's pose also shows a frozen camera that has no other to be compared with."""
        motion = ego_motion(frame, self.card.config)
        return self._predict(frame.images, frame.rig, motion, ego_state, frame.world_from_ego)

    def _predict(
        self,
        images: Mapping[str, ImageSource],
        rig: Rig,
        motion: Mapping[str, Array] | None,
        ego_state: Sequence[float] | Array | None,
        world_from_ego: Array | None,
    ) -> Result:
        state = None if ego_state is None else np.asarray(ego_state, np.float32)
        if state is not None and (state.shape != (3,) or not np.isfinite(state).all()):
            raise InputError("ego_state is three finite numbers: speed, acceleration and yaw rate")
        present = [name for name, image in images.items() if image is not None]
        if not present:
            self._watch.working({}, rig)
            return self._all_unseen()

        placement = self.place(rig, present, motion)
        views, summaries = read_views(placement.sights, images, lambda image: (Thumbnail.of(image), miniature(image)))
        cameras = self._working(summaries, rig, world_from_ego)
        if not cameras:
            return self._all_unseen()
        if len(cameras) < len(present):
            views = views[[sight.name in cameras for sight in placement.sights]]
            placement = placement.of_cameras(cameras)
        if self.card.simulated_only and not self.allow_photographs and are_photographs(views):
            raise InputError(_PHOTOGRAPHS)

        probs, cost, template_scores = self.engine(views, placement, state)
        seen, blind = (mask.copy() for mask in placement.coverage)
        return Result(self.classes, probs, self.grid, cost, template_scores, self.table, seen, blind, cameras)

    def _working(
        self, summaries: Mapping[str, tuple[Thumbnail, Array]], rig: Rig, world_from_ego: Array | None
    ) -> tuple[str, ...]:
        thumbnails = {name: thumbnail for name, (thumbnail, _) in summaries.items()}
        cameras = self._watch.working(thumbnails, rig, world_from_ego)
        swapped = swapped_cameras({name: summaries[name][1] for name in cameras}, rig)
        for name, other in zip(swapped, reversed(swapped), strict=True):
            self._watch.report(name, f"swapped with '{other}', to judge by its neighbours' pictures")
        return tuple(name for name in cameras if name not in swapped)

    def _all_unseen(self) -> Result:
        probs = np.zeros((len(self.classes), *self.grid.shape), np.float32)
        cost = None if self.templates is None else np.zeros(self.grid.shape, np.float32)
        seen, blind = np.zeros((2, *self.grid.shape), bool)
        return Result(self.classes, probs, self.grid, cost, None, self.table, seen, blind)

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


def load(
    weights: str | Path, device: str | None = None, trust_rig: bool = False, allow_photographs: bool = False
) -> Model:
    """Open a .safetensors, an exported .onnx, a checkpoint of the original Lift-Splat-Shoot code, or "sim".

    `device` is PyTorch's, and a GPU by default if there is one. `trust_rig` accepts a rig that looks mistyped.
    `allow_photographs` lets `sim` run on images that are not the simulator's.
    """
    path = find_weights(weights)
    with concerning(path):
        if path.suffix.lower() == ".onnx":
            from bev.runtime.onnx_engine import OnnxEngine

            engine = OnnxEngine(path)
            return Model(engine.card, engine, trust_rig, allow_photographs)
        # The one import that points up: only PyTorch weights need PyTorch.
        from bev.liftsplat.checkpoints import open_network
        from bev.liftsplat.engine import TorchEngine

        network, card = open_network(path)
        return Model(card, TorchEngine(network, device), trust_rig, allow_photographs)
