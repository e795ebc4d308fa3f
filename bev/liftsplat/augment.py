"""Random changes to a frame. Those of geometry change a view's camera, so its rays follow."""

from dataclasses import dataclass, replace

import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.miscalibration import miscalibrated
from bev.geometry.poses import IDENTITY, axis_rotation, invert
from bev.geometry.views import View
from bev.liftsplat.config import AugmentConfig
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.virtual_cameras import (
    FrustumGeometry,
    VirtualCamera,
    ego_motion,
    view_images,
    virtual_cameras,
)
from bev.structures.frame import Frame
from bev.training.colour import ColourJitter, jitter_colours

_TINT_SHARE = 0.4  # of `augment.colour`


@dataclass(frozen=True)
class AugmentedViews:
    """One frame as the network gets it in training."""

    images: Array  # (views, height, width, 3) RGB uint8
    frustums: FrustumGeometry  # as the network is told
    true_frustums: FrustumGeometry  # as the cameras really pointed, which is what a pixel shows
    grid_from_ego: Array  # 4 x 4: how the map is turned and mirrored


def augmented_views(
    frame: Frame, metadata: ModelMetadata, config: AugmentConfig, rng: np.random.Generator
) -> AugmentedViews:
    """Miscalibrate the rig, drop cameras, move and recolour each view, and turn the grid."""
    rig = frame.rig.subset(frame.images)
    told_rig = miscalibrated(rig, config.extrinsics, rng) if config.extrinsics else rig
    virtuals = _drop_cameras(virtual_cameras(told_rig, metadata), config.drop_cameras, rng)
    virtuals = [_jitter_view(virtual, config, rng) for virtual in virtuals]

    images = view_images(virtuals, frame.images)
    if config.colour:
        jitter = ColourJitter.symmetric(config.colour, config.colour, _TINT_SHARE * config.colour)
        for image in images:
            jitter_colours([image], jitter, rng)

    grid_from_ego = _random_grid_from_ego(config, rng)
    motion = ego_motion(frame, metadata)
    poses = {name: grid_from_ego @ motion.get(name, IDENTITY) for name in rig}
    frustums = true_frustums = FrustumGeometry(virtuals, poses)
    if config.extrinsics:
        true_virtuals = [_as_mounted(virtual, rig[virtual.name]) for virtual in virtuals]
        true_frustums = FrustumGeometry(true_virtuals, poses)
    return AugmentedViews(images, frustums, true_frustums, grid_from_ego)


def _drop_cameras(
    virtuals: list[VirtualCamera], mean_count: float, rng: np.random.Generator
) -> list[VirtualCamera]:
    names = list(dict.fromkeys(virtual.name for virtual in virtuals))
    count = min(int(mean_count + rng.random()), len(names) - 1)
    dropped = {names[index] for index in rng.permutation(len(names))[:count]}
    return [virtual for virtual in virtuals if virtual.name not in dropped]


def _jitter_view(
    virtual: VirtualCamera, config: AugmentConfig, rng: np.random.Generator
) -> VirtualCamera:
    """Scale, rotate and mirror about the middle of the view, then move the crop."""
    size = np.array(virtual.view.camera.size)
    middle = (size - 1) / 2
    zoom = rng.uniform(*config.zoom)
    new_middle = middle + rng.uniform(-1, 1, 2) * config.shift * size
    mirror = -1 if rng.random() < config.flip else 1
    angle = np.radians(rng.uniform(-1, 1) * config.rotate)

    centring = intrinsic_matrix(1, 1, *-middle)
    rotation = axis_rotation(2, angle)[:3, :3]
    scaling = intrinsic_matrix(mirror * zoom, zoom, *new_middle)
    return replace(virtual, view=virtual.view.warped(scaling @ rotation @ centring))


def _random_grid_from_ego(config: AugmentConfig, rng: np.random.Generator) -> Array:
    mirrors = np.where(rng.random(2) < config.bev_flip, -1, 1)
    angle = np.radians(rng.uniform(-1, 1) * config.bev_rotate)
    return axis_rotation(2, angle) @ np.diag([*mirrors, 1, 1])


def _as_mounted(virtual: VirtualCamera, true_camera: Camera) -> VirtualCamera:
    """The same pixels, with the rays that they really have."""
    true_from_told = true_camera.ego_from_camera @ invert(virtual.source.ego_from_camera)
    told = virtual.view
    view = View(told.camera.moved(true_from_told), told.assumed.moved(true_from_told))
    return replace(virtual, source=true_camera, view=view)
