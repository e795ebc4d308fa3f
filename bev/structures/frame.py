"""One instant: the images of a rig, and what is known about them."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from bev.arrays import Array, frozen
from bev.errors import InputError
from bev.geometry.camera import Camera
from bev.geometry.rig import Rig
from bev.geometry.road_map import Lines, MapLayer
from bev.io.images import ImageSource
from bev.structures.boxes import Boxes

IGNORED = 255  # a label that is neither trained on nor scored
IGNORE_RASTER = "ignore"  # the raster of this name is no class, but marks cells as IGNORED for all
LINE_LAYERS = ("road_divider", "lane_divider", "traffic_light")  # the other map layers are areas
LONGEST_GAP = 1.2  # seconds between two frames of a drive; a longer one is a jump in time

# Without a pose, a frame's world is its own ego frame.
_UNKNOWN_POSE = frozen(np.eye(4))


@dataclass(frozen=True)
class Frame:
    """The images that a rig took at one instant.

    Attributes:
        name: Unique in its dataset. The frame's outputs are named after it.
        images: By camera: a file, (height, width, 3) uint8 RGB, or a function that returns that.
        rig: The cameras, posed in the ego frame: x ahead, y left, z up from the ground.
        world_from_ego: (4, 4), in any fixed world with z up. Left out, or None, it is the
            identity and `has_pose` is false.
        exposure_poses: `world_from_ego` when each camera fired, where that is not at `time`.
        time: Seconds, from any origin that the scene's frames share. None if unknown.
        scene: The name of the drive.
    """

    name: str
    images: Mapping[str, ImageSource]
    rig: Rig
    world_from_ego: Array = field(default_factory=lambda: _UNKNOWN_POSE)
    exposure_poses: Mapping[str, Array] = field(default_factory=dict)
    time: float | None = None
    scene: str = ""

    def __post_init__(self) -> None:
        pose = _UNKNOWN_POSE if self.world_from_ego is None else self.world_from_ego
        object.__setattr__(self, "world_from_ego", np.asarray(pose, np.float64))

    def __reduce__(self) -> tuple[type["Frame"], tuple[Any, ...]]:
        # A copy of the unknown pose would pass for a known one.
        values = (getattr(self, each.name) for each in fields(self))
        return type(self), tuple(None if value is _UNKNOWN_POSE else value for value in values)

    @property
    def has_pose(self) -> bool:
        """Whether the ego's place in the world is known."""
        return self.world_from_ego is not _UNKNOWN_POSE

    @property
    def image_files(self) -> list[Path]:
        """Those of its images that are files."""
        sources = self.images.values()
        return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]

    def seen_by(self, cameras: Collection[str]) -> "Frame":
        """The frame with only the images of these cameras."""
        images = {name: image for name, image in self.images.items() if name in cameras}
        if not images:
            raise InputError(f"frame {self.name} has none of the cameras {', '.join(cameras)}")
        return replace(self, images=images, rig=self.rig.subset(images))


@dataclass(frozen=True)
class Raster:
    """A picture of one class: the class is white, or it is 1 and white means unlabelled."""

    path: Path
    white_is_ignored: bool = False


@dataclass(frozen=True, eq=False)
class LabelledView:
    """The one picture in which a frame was labelled. What it does not show is ignored.

    Attributes:
        camera: Posed in the ego frame.
        ignored: (n, 4) left, top, right and bottom, in pixels, of regions that hold objects
            without a label, as KITTI's `DontCare`.
    """

    camera: Camera
    ignored: Array = field(default_factory=lambda: np.zeros((0, 4)))

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignored", np.asarray(self.ignored, np.float64))
        if self.ignored.size and self.ignored.shape[1:] != (4,):
            raise InputError("a view's ignored regions are (n, 4): left, top, right and bottom")


@dataclass(frozen=True)
class Annotations:
    """A frame's labels. What is left out is unlabelled, which is not the same as empty.

    Attributes:
        boxes: In the world frame, which is the ego's own for a frame without a pose.
        map: By the layer names of nuScenes' map expansion, such as "drivable_area", in the world
            frame. A layer may be given as a list of (points, 2) polygons, or of polylines for
            one of LINE_LAYERS.
        rasters: By class name, on the grid: a file, or (rows, columns) of 0, 1 and IGNORED,
            in which the row grows with x and the column with y. The one named "ignore" marks
            the cells that count for no class.
        depths: By camera, in the simulator: functions that give metres along the optical axis.
        view: For labels that cover only what one camera shows.
    """

    boxes: Boxes | None = None
    map: Mapping[str, MapLayer] = field(default_factory=dict)
    rasters: Mapping[str, Raster | Array] = field(default_factory=dict)
    depths: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    view: LabelledView | None = None

    def __post_init__(self) -> None:
        if isinstance(self.map, dict):  # any other mapping may build its layers on demand
            layers = {name: _map_layer(name, shapes) for name, shapes in self.map.items()}
            object.__setattr__(self, "map", layers)
        if isinstance(self.rasters, dict):
            rasters = {name: _raster(source) for name, source in self.rasters.items()}
            object.__setattr__(self, "rasters", rasters)


def _raster(source: Any) -> Raster | Array:
    if isinstance(source, str | os.PathLike):
        return Raster(Path(source))
    return source if isinstance(source, Raster) else np.asarray(source)


def _map_layer(name: str, shapes: Any) -> MapLayer:
    if isinstance(shapes, MapLayer):
        return shapes
    is_lines = name in LINE_LAYERS
    kind = "polylines" if is_lines else "polygons"
    fault = InputError(f"map layer '{name}' must be a list of {kind}, each (points, 2) metres")
    try:
        arrays = [np.asarray(shape, np.float64) for shape in shapes]
    except (TypeError, ValueError):
        raise fault from None
    for points in arrays:
        if points.shape[1:] != (2,) or len(points) < 2 or not np.isfinite(points).all():
            raise fault
    if not arrays:
        return Lines(np.zeros((0, 2, 2)))
    return MapLayer.of_lines(arrays) if is_lines else MapLayer.of_areas(arrays)
