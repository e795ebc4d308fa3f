"""One instant: the images of a rig, and what is known about them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.poses import IDENTITY
from bev.geometry.rig import Rig
from bev.geometry.road_map import MapLayer
from bev.io.images import ImageSource
from bev.structures.boxes import Boxes

IGNORED = 255  # a label that is neither trained on nor scored


@dataclass(frozen=True)
class Raster:
    """A file, and how its folder is written: the class in white, or as 1 with 255 for unlabelled."""

    path: Path
    white_is_ignored: bool = False


@dataclass(frozen=True)
class Annotations:
    """What is known about a frame; boxes and map layers are in the world frame."""

    boxes: Boxes | None = None
    map: Mapping[str, MapLayer] = field(default_factory=dict)  # by the map expansion's layer names
    rasters: Mapping[str, Raster] = field(default_factory=dict)
    depths: Mapping[str, Callable[[], Array]] = field(
        default_factory=dict
    )  # by camera, in the simulator


@dataclass(frozen=True)
class Frame:
    name: str
    images: Mapping[str, ImageSource]
    rig: Rig
    world_from_ego: Array = field(default_factory=lambda: IDENTITY)
    # `world_from_ego` when each camera fired, for those that did not fire at the frame's own time.
    exposure_poses: Mapping[str, Array] = field(default_factory=dict)

    def seen_by(self, cameras: Collection[str]) -> "Frame":
        """With only those of its images."""
        if not (images := {name: image for name, image in self.images.items() if name in cameras}):
            raise InputError(f"frame {self.name} has none of the cameras {', '.join(cameras)}")
        return replace(self, images=images, rig=self.rig.subset(images))
