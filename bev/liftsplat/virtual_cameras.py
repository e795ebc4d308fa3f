"""From a rig and its images to the network's inputs, for training, prediction and exports alike.

The network never sees a real camera. Each is resampled to one or more virtual cameras: upright
pinhole views, as wide as those of training. So lenses exist only here, outside the network.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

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
    fitting_crop_end,
    fitting_horizon,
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
_MASKED_OUTLINE_ROWS = 129  # a mask ends nearer the horizon, where a row is more metres
_STEEPEST_RAY = 1e-3  # the least part of a unit ray that lies along the ground

# How like a training camera another must be to get the original's plain crop.
_FOCAL_TOLERANCE = 0.06  # of the logarithm
_HORIZON_TOLERANCE = 0.15  # of the view's height
_UPRIGHT = -0.99  # the vertical part of the image's downward axis


@dataclass(frozen=True, eq=False)
class VirtualCamera:
    """One view of one camera: everything that depends on the calibration and not on the frame."""

    name: str
    source: Camera
    view: View
    config: Config

    @cached_property
    def shrink(self) -> int:
        """How many times smaller the source image is decoded."""
        return shrink_factor(self.source, self.view.camera)

    @cached_property
    def resample(self) -> Resampler:
        interpolation = self.config.image.interpolation
        return Resampler(self.source, self.view.camera, self.shrink, interpolation)

    @cached_property
    def rays(self) -> Array:
        """(rows, columns, 3): each frustum pixel's ray, in the ego frame, to one metre of depth.

        It is NaN where the real camera saw nothing, or is masked.
        """
        return self._where_imaged(self._frustum_rays)

    @cached_property
    def ray_features(self) -> Array:
        """(rows, columns, 3): the ray's slope, the camera's height, and the focal length.

        The focal length is in frustum pixels.
        """
        features = np.empty(self._frustum_rays.shape, np.float32)
        features[..., 0] = self._frustum_rays[..., 2]
        features[..., 1] = self.source.position[2]
        features[..., 2] = self.view.camera.focal / self.config.model.stride
        return features

    @cached_property
    def outlines(self) -> GroundOutlines:
        """The ground that the view looks at, within the model's range of depths."""
        width, height = self.view.assumed.size
        across = np.linspace(-0.5, width - 0.5, _OUTLINE_COLUMNS)
        rows = _MASKED_OUTLINE_ROWS if self.source.mask else _OUTLINE_ROWS
        down = np.linspace(-0.5, height - 0.5, rows)
        pixels = np.stack(np.meshgrid(across, down), axis=-1)
        rays = self._where_imaged(self._rays_through(pixels))
        trace = GroundOutlines.of_masked if self.source.mask else GroundOutlines.of
        return trace(self.source.position, rays, self.config.model.depth)

    @cached_property
    def _frustum_rays(self) -> Array:
        size = self.view.assumed.size
        stride = self.config.model.stride
        if self.config.frustum.frustum_pixels == "centres":
            return self._rays_through(pixel_grid(size, stride))
        across, down = (np.linspace(0, side - 1, side // stride) for side in size)
        return self._rays_through(np.stack(np.meshgrid(across, down), axis=-1))

    def _rays_through(self, pixels: Array) -> Array:
        """(..., 2) -> (..., 3), scaled so that each reaches one metre of depth."""
        camera = self.view.assumed
        rays = camera.rays(pixels)
        if self.config.frustum.depth_along == "axis":
            return rays / (rays @ camera.rotation[:, 2:])
        return rays / np.hypot(rays[..., :1], rays[..., 1:2]).clip(_STEEPEST_RAY)

    def _where_imaged(self, rays: Array) -> Array:
        _, is_imaged = self.source.project_rays(rays)
        return np.where(is_imaged[..., None], rays, np.nan)


@dataclass(frozen=True, eq=False)
class FrustumGeometry:
    """Where one frame's frustums lie on the grid, and the tables that follow from that.

    Each is computed once. Cameras cannot be changed, so a table cannot go stale.
    """

    virtuals: Sequence[VirtualCamera]
    # By camera, the vehicle's pose at its exposure; the identity for one that is not named.
    grid_from_ego: Mapping[str, Array]
    _subset: dict[tuple[str, ...], "FrustumGeometry"] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def config(self) -> Config:
        return self.virtuals[0].config

    def of_cameras(self, names: tuple[str, ...]) -> "FrustumGeometry":
        """Of these cameras alone. The last choice is kept: a camera seldom fails for one frame."""
        virtuals = [virtual for virtual in self.virtuals if virtual.name in names]
        if len(virtuals) == len(self.virtuals):
            return self
        subset = self._subset.get(names) or FrustumGeometry(virtuals, self.grid_from_ego)
        self._subset.clear()
        self._subset[names] = subset
        return subset

    @cached_property
    def poses(self) -> Array:
        """(views, 4, 4): `grid_from_ego` for each view."""
        return np.stack([self.grid_from_ego.get(each.name, IDENTITY) for each in self.virtuals])

    @cached_property
    def rays(self) -> tuple[Array, Array]:
        """Origins (views, 3) and directions (views, rows, columns, 3) in the grid's frame."""
        rotations = self.poses[:, :3, :3]
        positions = np.stack([virtual.source.position for virtual in self.virtuals])
        origins = (rotations @ positions[..., None])[..., 0] + self.poses[:, :3, 3]
        rays = np.stack([virtual.rays for virtual in self.virtuals])
        directions = rays.reshape(len(rays), -1, 3) @ rotations.swapaxes(1, 2)
        return origins, directions.reshape(rays.shape)

    @cached_property
    def cells(self) -> Array:
        """(views, rows, columns, bins): the cell of each frustum point."""
        config = self.config
        truncate = config.frustum.cell_rounding == "truncate"
        return frustum_cells(*self.rays, config.model.depths, config.grid, truncate)

    @cached_property
    def table(self) -> SplatTable:
        return SplatTable.of(self.cells, self.config.grid.count)

    @cached_property
    def ray_features(self) -> Array:
        """(views, rows, columns, 3)."""
        return np.stack([virtual.ray_features for virtual in self.virtuals])

    @cached_property
    def coverage(self) -> Coverage:
        outlines = [virtual.outlines for virtual in self.virtuals]
        return draw_coverage(list(zip(outlines, self.poses, strict=True)), self.config.grid)


def virtual_cameras(rig: Rig, metadata: ModelMetadata) -> list[VirtualCamera]:
    """The views through which this model sees a rig, camera by camera."""
    virtuals = []
    for name, camera in rig.items():
        virtuals += _virtual_cameras_of(name, camera, metadata)
    return virtuals


@lru_cache(maxsize=256)
def _virtual_cameras_of(name: str, camera: Camera, metadata: ModelMetadata) -> list[VirtualCamera]:
    image = metadata.image
    # A mask takes pixels out of the views, and does not move them.
    if image.framing == "crop":
        views = _crop_views(camera.unmasked, image, metadata.rig)
    else:
        horizon = USUAL_HORIZON if image.horizon is None else image.horizon
        views = level_views(camera.unmasked, image.size, image.fov, horizon)
    if not views:
        raise InputError(
            f"camera '{name}' sees nothing near the horizon, where this model looks; check its "
            "pose with `bev check`, or train with a lower image.horizon for cameras that face "
            "the ground"
        )
    return [VirtualCamera(name, camera, view, metadata.config) for view in views]


def _crop_views(camera: Camera, image: ImageConfig, training_rig: Rig) -> list[View]:
    """The original's crop of a camera like one of training's; else views resampled to be so."""

    def cropped(source: Camera) -> View:
        return original_crop(source.unmasked, image.size, image.crop_end)

    crop = cropped(camera)
    trained = [cropped(known).camera for known in training_rig.values()]

    def focal_mismatch(known: Camera) -> float:
        return abs(math.log(known.focal / crop.camera.focal))

    if camera.lens == PINHOLE:
        model = min(trained, key=focal_mismatch)
        if (
            focal_mismatch(model) < _FOCAL_TOLERANCE
            and camera.rotation[2, 1] < _UPRIGHT
            and abs(horizon_share(model) - horizon_share(crop.camera)) < _HORIZON_TOLERANCE
        ):
            return [crop]
    else:
        model = max(trained, key=lambda known: known.focal)
    fov = field_of_view(model)
    return level_views(camera, image.size, (fov, fov), horizon_share(model))


def fitted_views(metadata: ModelMetadata, rigs: Sequence[Rig]) -> ImageConfig:
    """The image settings, with the views' width and their place fitted to these training rigs."""
    image = metadata.image
    virtuals = [virtual for rig in rigs for virtual in virtual_cameras(rig, metadata)]
    if image.framing == "crop":
        ends = [fitting_crop_end(each.source, image.size, image.crop_end) for each in virtuals]
        return replace(image, crop_end=max(ends))
    if image.horizon is None:
        shares = [
            fitting_horizon(each.source.unmasked, each.view.camera, USUAL_HORIZON)
            for each in virtuals
        ]
        image = replace(image, horizon=round(float(np.median(shares)), 2))
    widths = [round(field_of_view(virtual.view.camera), 2) for virtual in virtuals]
    return replace(image, fov=(min(widths), max(widths)))


def ego_motion(frame: Frame, metadata: ModelMetadata) -> dict[str, Array]:
    """For each camera, the map's frame from the vehicle's at the instant that the camera fired."""
    if not (frame.exposure_poses and metadata.config.frustum.ego_motion):
        return {}
    map_from_world = PROTOCOLS[metadata.learned.protocol].ego_from_world(frame)
    poses = frame.exposure_poses
    return {name: map_from_world @ poses.get(name, frame.world_from_ego) for name in frame.rig}


def view_images(virtuals: Sequence[VirtualCamera], images: Mapping[str, ImageSource]) -> Array:
    """(views, height, width, 3) RGB uint8."""
    views, _ = read_views(virtuals, images, lambda _: None)
    return views


def read_views(
    virtuals: Sequence[VirtualCamera],
    images: Mapping[str, ImageSource],
    inspect: Callable[[Array], T],
) -> tuple[Array, dict[str, T]]:
    """`view_images`, and by camera what `inspect` makes of its picture, which is decoded once."""
    views: dict[VirtualCamera, Array] = {}

    def read_camera(name: str) -> T:
        own = [virtual for virtual in virtuals if virtual.name == name]
        size = own[0].source.size
        shrinks = {virtual.shrink for virtual in own}
        with concerning(f"camera '{name}'"):
            shrunk = {shrink: read_image(images[name], size, shrink) for shrink in shrinks}
        for virtual in own:
            views[virtual] = virtual.resample(shrunk[virtual.shrink])
        return inspect(shrunk[max(shrinks)])

    names = list(dict.fromkeys(virtual.name for virtual in virtuals))
    findings = dict(zip(names, thread_map(read_camera, names), strict=True))
    return np.stack([views[virtual] for virtual in virtuals]), findings
