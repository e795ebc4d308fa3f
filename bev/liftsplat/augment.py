"""Random changes to a sample. Those of geometry change the view, so that its rays follow by construction."""

from dataclasses import replace

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import turn
from bev.liftsplat.config import AugmentConfig
from bev.liftsplat.virtual_cameras import VirtualCamera


def drop_cameras(
    virtuals: list[VirtualCamera], config: AugmentConfig, rng: np.random.Generator
) -> list[VirtualCamera]:
    names = list(dict.fromkeys(virtual.name for virtual in virtuals))
    count = min(int(config.drop_cameras + rng.random()), len(names) - 1)
    dropped = {names[index] for index in rng.permutation(len(names))[:count]}
    return [virtual for virtual in virtuals if virtual.name not in dropped]


def jitter_view(
    virtual: VirtualCamera, config: AugmentConfig, rng: np.random.Generator
) -> VirtualCamera:
    """Scale, rotate and mirror about the middle of the view, then move the crop."""
    size = np.array(virtual.view.camera.size)
    middle, zoom = (size - 1) / 2, rng.uniform(*config.zoom)
    shifted = middle + rng.uniform(-1, 1, 2) * config.shift * size
    mirror = -1 if rng.random() < config.flip else 1
    rotation = turn(2, np.radians(rng.uniform(-1, 1) * config.rotate))[:3, :3]
    new_from_old = (
        intrinsic_matrix(mirror * zoom, zoom, *shifted)
        @ rotation
        @ intrinsic_matrix(1, 1, *-middle)
    )
    return replace(virtual, view=virtual.view.warped(new_from_old))


def jitter_colours(images: Array, config: AugmentConfig, rng: np.random.Generator) -> None:
    """In place."""
    levels = np.linspace(0, 1, 256)[:, None]
    for image in images if config.colour else ():
        gamma, brightness, *tint = np.exp(
            rng.uniform(-1, 1, 5) * config.colour * (1, 1, 0.4, 0.4, 0.4)
        )
        table = (255 * levels**gamma * brightness * tint).clip(0, 255).astype(np.uint8)
        cv2.LUT(image, table[None], image)


def random_grid_from_ego(config: AugmentConfig, rng: np.random.Generator) -> Array:
    mirrors = np.where(rng.random(2) < config.bev_flip, -1, 1)
    return turn(2, np.radians(rng.uniform(-1, 1) * config.bev_rotate)) @ np.diag([*mirrors, 1, 1])
