"""From a rig and its images to the network's inputs. Training, prediction and exports all come through here."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS
from bev.errors import InputError, concerning
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import IDENTITY
from bev.geometry.rig import Rig
from bev.geometry.views import (
    USUAL_HORIZON,
    Resampler,
    View,
    field_of_view,
    horizon_share,
    level_views,
    original_crop,
    shrink_factor,
)
from bev.io.images import ImageSource, read_image
from bev.liftsplat.config import Config, ImageConfig
from bev.liftsplat.coverage import Coverage, GroundOutlines, draw_coverage
from bev.liftsplat.frustum import SplatTable, frustum_cells
from bev.liftsplat.metadata import ModelMetadata
from bev.structures.frame import Frame
from bev.threads import thread_map

T = TypeVar("T")

# Rays that trace a view's outline on the ground.
_OUTLINE_COLUMNS = 129
_OUTLINE_ROWS = 33


@dataclass(frozen=True, eq=False)
class VirtualCamera:
    """One view of one camera: everything that depends on the calibration and not on the frame."""

    name: str
    source: Camera
    view: View
    config: Config

    @cached_property
    def shrink(self) -> int:
        return shrink_factor(self.source, self.view.camera)

    @cached_property
    def resample(self) -> Resampler:
        return Resampler(
            self.source, self.view.camera, self.shrink, self.config.image.interpolation
        )

    def _directions_of(self, pixels: Array) -> Array:
        """(..., 2) -> (..., 3) in the ego frame, scaled so that each reaches one metre of depth."""
        camera = self.view.assumed
        rays = camera.rays(pixels)
        if self.config.model.network == "lss":
            return rays / (rays @ camera.rotation[:, 2:])  # the original's depth is along the axis
        # Depth along the ground, so that an upright surface is in one bin from top to bottom.
        return rays / np.hypot(rays[..., :1], rays[..., 1:2]).clip(1e-3)

    def _imaged(self, directions: Array) -> Array:
        return np.where(self.source.project_rays(directions)[1][..., None], directions, np.nan)

    @cached_property
    def _directions(self) -> Array:
        """(rows, columns, 3): those of the frustum's pixels."""
        size = self.view.assumed.size
        stride = self.config.model.stride
        if self.config.model.network == "lss":
            # The original's frustum runs from the first pixel to the last.
            pixels = np.meshgrid(*(np.linspace(0, side - 1, side // stride) for side in size))
            return self._directions_of(np.stack(pixels, axis=-1))
        return self._directions_of(pixel_grid(size, stride))

    @cached_property
    def rays(self) -> Array:
        """The scaled directions, with NaN where the real camera saw nothing."""
        return self._imaged(self._directions)

    @cached_property
    def outlines(self) -> GroundOutlines:
        """The ground that the view looks at, within the model's range of depths."""
        width, height = self.view.assumed.size
        across = np.linspace(-0.5, width - 0.5, _OUTLINE_COLUMNS)
        down = np.linspace(-0.5, height - 0.5, _OUTLINE_ROWS)
        rays = self._imaged(self._directions_of(np.stack(np.meshgrid(across, down), axis=-1)))
        return GroundOutlines.of(self.source.position, rays, self.config.model.depth)

    @cached_property
    def ray_features(self) -> Array:
        """(rows, columns, 3): each ray's slope, the camera's height, and the focal length in frustum pixels."""
        ray_features = np.empty(self._directions.shape, np.float32)
        ray_features[..., 0] = self._directions[..., 2]
        ray_features[..., 1:] = (
            self.source.position[2],
            self.view.camera.focal / self.config.model.stride,
        )
        return ray_features


@dataclass(frozen=True, eq=False)
class FrustumGeometry:
    """Sights, and where the vehicle was when each was taken."""

    virtuals: Sequence[VirtualCamera]
    grid_from_ego: Mapping[str, Array]  # by camera; the identity for one that is not named
    _parts: dict[tuple[str, ...], "FrustumGeometry"] = field(
        default_factory=dict, init=False, repr=False
    )

    def of_cameras(self, names: tuple[str, ...]) -> "FrustumGeometry":
        """Only these cameras' sights. The last choice keeps its tables, as a camera seldom fails for one frame."""
        virtuals = [virtual for virtual in self.virtuals if virtual.name in names]
        if len(virtuals) == len(self.virtuals):
            return self
        part = self._parts.get(names) or FrustumGeometry(virtuals, self.grid_from_ego)
        self._parts.clear()
        self._parts[names] = part
        return part

    @cached_property
    def rays(self) -> tuple[Array, Array]:
        """Origins (views, 3) and directions (views, rows, columns, 3) in the grid's frame."""
        poses = np.stack(
            [self.grid_from_ego.get(virtual.name, IDENTITY) for virtual in self.virtuals]
        )
        origins = (
            poses[:, :3, :3]
            @ np.stack([virtual.source.position for virtual in self.virtuals])[..., None]
        )
        rays = np.stack([virtual.rays for virtual in self.virtuals])
        turned = rays.reshape(len(rays), -1, 3) @ poses[:, :3, :3].swapaxes(1, 2)
        return origins[..., 0] + poses[:, :3, 3], turned.reshape(rays.shape)

    @cached_property
    def cells(self) -> Array:
        config = self.virtuals[0].config
        return frustum_cells(
            *self.rays, config.model.depths, config.grid, truncate=config.model.network == "lss"
        )

    @cached_property
    def table(self) -> SplatTable:
        return SplatTable.of(self.cells, self.virtuals[0].config.grid.count)

    @cached_property
    def ray_features(self) -> Array:
        return np.stack([virtual.ray_features for virtual in self.virtuals])

    @cached_property
    def coverage(self) -> Coverage:
        views = [
            (virtual.outlines, self.grid_from_ego.get(virtual.name, IDENTITY))
            for virtual in self.virtuals
        ]
        return draw_coverage(views, self.virtuals[0].config.grid)


def virtual_cameras(rig: Rig, metadata: ModelMetadata) -> list[VirtualCamera]:
    return [
        virtual
        for name, camera in rig.items()
        for virtual in _virtual_cameras_of(name, camera, metadata)
    ]


@lru_cache(maxsize=256)
def _virtual_cameras_of(name: str, camera: Camera, metadata: ModelMetadata) -> list[VirtualCamera]:
    image = metadata.config.image
    views = _crop_views(camera, image, metadata.rig) if image.framing == "crop" else None
    horizon = USUAL_HORIZON if image.horizon is None else image.horizon
    views = level_views(camera, image.size, image.fov, horizon) if views is None else views
    if not views:
        raise InputError(
            f"camera '{name}' sees nothing near the horizon, where this model looks; check its pose with "
            "`bev check`, or train with a lower image.horizon for cameras that face the ground"
        )
    return [VirtualCamera(name, camera, view, metadata.config) for view in views]


def _crop_views(camera: Camera, image: ImageConfig, training_rig: Rig) -> list[View]:
    """The original's crop of a camera like one that it was trained on; else views resampled to be so."""
    crop = original_crop(camera, image.size, image.crop_end)
    trained = [
        original_crop(known, image.size, image.crop_end).camera for known in training_rig.values()
    ]
    nearest = min(trained, key=lambda known: abs(math.log(known.focal / crop.camera.focal)))
    if camera.lens != PINHOLE:
        nearest = max(trained, key=lambda known: known.focal)
    elif (
        abs(math.log(nearest.focal / crop.camera.focal)) < 0.06
        and camera.rotation[2, 1] < -0.99
        and abs(horizon_share(nearest) - horizon_share(crop.camera)) < 0.15
    ):
        return [crop]
    fov = field_of_view(nearest)
    return level_views(camera, image.size, (fov, fov), horizon_share(nearest))


def ego_motion(frame: Frame, config: Config) -> dict[str, Array]:
    """For each camera, the map's frame from the vehicle's at the instant that the camera fired."""
    if config.model.network == "lss" or not frame.exposure_poses:
        return {}  # the original places cameras by their calibration alone
    ego_from_world = PROTOCOLS[config.data.protocol].ego_from_world(frame)
    return {
        name: ego_from_world @ frame.exposure_poses.get(name, frame.world_from_ego)
        for name in frame.rig
    }


def view_images(virtuals: Sequence[VirtualCamera], images: Mapping[str, ImageSource]) -> Array:
    """(views, height, width, 3) RGB uint8."""
    return read_views(virtuals, images, lambda _: None)[0]


def read_views(
    virtuals: Sequence[VirtualCamera],
    images: Mapping[str, ImageSource],
    inspect: Callable[[Array], T],
) -> tuple[Array, dict[str, T]]:
    """`view_images`, and by camera what `inspect` makes of its whole picture, which is decoded only once."""

    def form(name: str) -> tuple[dict[VirtualCamera, Array], T]:
        own = [virtual for virtual in virtuals if virtual.name == name]
        with concerning(f"camera '{name}'"):
            shrunk = {
                by: read_image(images[name], own[0].source.size, by)
                for by in {virtual.shrink for virtual in own}
            }
        return {virtual: virtual.resample(shrunk[virtual.shrink]) for virtual in own}, inspect(
            shrunk[max(shrunk)]
        )

    names = list(dict.fromkeys(virtual.name for virtual in virtuals))
    views, findings = zip(*thread_map(form, names), strict=True)
    by_virtual = {virtual: image for own in views for virtual, image in own.items()}
    return np.stack([by_virtual[virtual] for virtual in virtuals]), dict(
        zip(names, findings, strict=True)
    )
