"""`bev.load`, and the model that it returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bev.arrays import Array
from bev.calibration.faults import refuse_faults
from bev.calibration.health import CameraWatch, Thumbnail
from bev.calibration.swaps import miniature, swapped_cameras
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.geometry.poses import is_rigid
from bev.geometry.rig import Rig
from bev.io.images import ImageSource
from bev.io.model_files import open_weights
from bev.liftsplat.engine import Engine
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.photographs import are_photographs
from bev.liftsplat.virtual_cameras import (
    FrustumGeometry,
    ego_motion,
    read_views,
    view_images,
    virtual_cameras,
)
from bev.structures.classes import ClassTable
from bev.structures.depth_distributions import DepthDistributions
from bev.structures.frame import Frame
from bev.structures.result import Result

if TYPE_CHECKING:
    from bev.io.weights import Checkpoint
    from bev.liftsplat.parts import Parts

_PHOTOGRAPHS = (
    "these images look like photographs, and the `sim` weights know only the simulator, so their "
    "map would be useless. Train on real frames (`bev train fast --weights sim --data ...`), or "
    "to run them anyway pass --allow-photographs (in Python, "
    "`bev.load(..., allow_photographs=True)`)"
)


class Model:
    """A network with its preprocessing: images and a rig in, a `Result` out. `bev.load` makes one.

    A map rests on its own frame alone. Earlier frames serve only to find a frozen camera, so give
    each vehicle or recording that runs at the same time a model of its own.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        engine: Engine,
        trust_rig: bool = False,
        allow_photographs: bool = False,
    ) -> None:
        self.metadata = metadata
        self.engine = engine
        self.allow_photographs = allow_photographs
        self._trust_rig = trust_rig
        self._last: tuple[Rig, FrustumGeometry] | None = None
        self._watch = CameraWatch()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.metadata.classes

    @property
    def table(self) -> ClassTable:
        """Each class's sources and role."""
        return self.metadata.table

    @property
    def trained_on(self) -> str:
        return self.metadata.trained_on

    @property
    def grid(self) -> Grid:
        return self.metadata.config.grid

    @property
    def rig(self) -> Rig:
        """The rig that the model was trained on, or exported for."""
        return self.metadata.default_rig

    @property
    def training_rig(self) -> Rig:
        """The first rig that training saw."""
        return self.metadata.rig

    @property
    def protocol(self) -> str:
        """The label protocol that the model was trained under."""
        return self.metadata.learned.protocol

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
        """The map around the vehicle.

        A camera that is missing, black, blinded, frozen or swapped takes no part, and what only it
        covers is not `seen`.

        Args:
            images: By camera, a file or an RGB array, for any subset of the rig.
            rig: By default the model's own.
            motion: For a camera that fired at another instant, the 4 x 4 pose of the vehicle
                then, in the map's frame.
            ego_state: Speed, acceleration and yaw rate. With it, the result ranks the templates.
        """
        return self._predict(images, self.rig if rig is None else rig, motion, ego_state, None)

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        """As `predict`. The frame's pose also shows a frozen camera that has no neighbour."""
        motion = ego_motion(frame, self.metadata)
        return self._predict(frame.images, frame.rig, motion, ego_state, frame.world_from_ego)

    def depth_distributions(self, frame: Frame) -> DepthDistributions | None:
        """What the lift makes of the frame's pixels. An export does not tell."""
        frustums = self.place(frame.rig, list(frame.images))
        images = view_images(frustums.virtuals, frame.images)
        if (probs := self.engine.depth_probs(images, frustums)) is None:
            return None
        cameras = tuple(virtual.name for virtual in frustums.virtuals)
        return DepthDistributions(cameras, images, probs, self.metadata.config.model.depths)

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

        frustums = self.place(rig, present, motion)
        views, summaries = read_views(
            frustums.virtuals, images, lambda image: (Thumbnail.of(image), miniature(image))
        )
        cameras = self._working(summaries, rig, world_from_ego)
        if not cameras:
            return self._all_unseen()
        if len(cameras) < len(present):
            views = views[[virtual.name in cameras for virtual in frustums.virtuals]]
            frustums = frustums.of_cameras(cameras)
        if self.metadata.simulated_only and not self.allow_photographs and are_photographs(views):
            raise InputError(_PHOTOGRAPHS)

        outputs = self.engine(views, frustums, state)
        return Result(
            self.classes,
            outputs.pop("probs"),
            self.grid,
            cost=outputs.pop("cost", None),
            template_scores=outputs.pop("template_scores", None),
            table=self.table,
            seen=frustums.coverage.seen.copy(),
            blind=frustums.coverage.blind.copy(),
            cameras=cameras,
            outputs=outputs,
        )

    def _working(
        self,
        summaries: Mapping[str, tuple[Thumbnail, Array]],
        rig: Rig,
        world_from_ego: Array | None,
    ) -> tuple[str, ...]:
        thumbnails = {name: thumbnail for name, (thumbnail, _) in summaries.items()}
        cameras = self._watch.working(thumbnails, rig, world_from_ego)
        swapped = swapped_cameras({name: summaries[name][1] for name in cameras}, rig)
        for name, other in zip(swapped, reversed(swapped), strict=True):
            self._watch.report(
                name, f"swapped with '{other}', to judge by its neighbours' pictures"
            )
        return tuple(name for name in cameras if name not in swapped)

    def _all_unseen(self) -> Result:
        probs = np.zeros((len(self.classes), *self.grid.shape), np.float32)
        cost = None if self.templates is None else np.zeros(self.grid.shape, np.float32)
        seen, blind = np.zeros((2, *self.grid.shape), bool)
        return Result(self.classes, probs, self.grid, cost, None, self.table, seen, blind)

    def place(
        self, rig: Rig, names: list[str], motion: Mapping[str, Array] | None = None
    ) -> FrustumGeometry:
        """Where the named cameras' frustums lie. The tables are kept while nothing moves."""
        if not self._trust_rig:
            refuse_faults(rig)
        if motion:
            rig.subset(motion)  # a mistyped name must not pass for a camera that stood still
        rig = rig.subset(names)
        last = self._last
        if last and not motion and last[0] == rig:
            return last[1]
        poses = {name: np.array(pose) for name, pose in (motion or {}).items()}
        for name, pose in poses.items():
            if not is_rigid(pose):
                raise InputError(f"the motion of camera '{name}' must be a rigid 4 x 4 transform")
        frustums = FrustumGeometry(virtual_cameras(rig, self.metadata), poses)
        if not motion:
            self._last = (rig, frustums)
        return frustums


def load(
    weights: str | Path,
    device: str | None = None,
    trust_rig: bool = False,
    allow_photographs: bool = False,
    parts: "Parts | str | None" = None,
) -> Model:
    """Open a model. It changes nothing global in the program that calls it.

    Args:
        weights: A .safetensors file or its run's folder, an exported .onnx, a checkpoint of the
            original Lift-Splat-Shoot code, or "sim".
        device: PyTorch's; by default a GPU if there is one.
        trust_rig: Accept a rig that looks mistyped.
        allow_photographs: Let `sim` run on images that are not the simulator's.
        parts: For weights that were trained with parts of your own, the same again. An export
            needs none.
    """

    def from_export(path: Path) -> Model:
        from bev.liftsplat.onnx_engine import OnnxEngine

        engine = OnnxEngine(path)
        return Model(engine.metadata, engine, trust_rig, allow_photographs)

    def from_checkpoint(checkpoint: "Checkpoint") -> Model:
        # Only PyTorch weights need PyTorch.
        from bev.liftsplat.checkpoints import network_of
        from bev.liftsplat.torch_engine import TorchEngine

        network, metadata = network_of(checkpoint, parts)
        return Model(metadata, TorchEngine(network, metadata, device), trust_rig, allow_photographs)

    return open_weights(weights, from_checkpoint, from_export)
