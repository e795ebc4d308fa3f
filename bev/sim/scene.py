"""The world at one instant."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.poses import planar_pose
from bev.sim.ground import Ground
from bev.sim.textures import sample
from bev.sim.things import Thing
from bev.structures.boxes import Boxes, box_corners

_SHADOW_REACH, _SHADOW_TEXEL = 64.0, 0.25


@dataclass(frozen=True)
class Light:
    sun: Array  # unit vector toward it
    sunshine: float  # 0 when overcast
    tint: Array  # RGB gain
    zenith: Array
    haze: Array
    visibility: float  # metres

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Light":
        azimuth, elevation, clear = rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.3), rng.random()
        sun = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
        tint = rng.uniform(0.55, 1.15) * (1 + rng.normal(0, 0.06) * np.array([1, 0, -1]))
        zenith = clear * np.array([0.3, 0.5, 0.9]) + (1 - clear) * np.array([0.7, 0.72, 0.76])
        haze = np.array([0.8, 0.83, 0.87]) + rng.normal(0, 0.03, 3)
        sun, tint, zenith, haze = (
            values.astype(np.float32) for values in (sun, tint, zenith, haze)
        )
        return cls(sun, 0.5 * clear, tint, zenith, haze, rng.uniform(200, 900))


@dataclass(frozen=True)
class Scene:
    ground: Ground
    light: Light
    things: list[Thing]
    poses: Array  # (things, 4, 4): world_from_thing
    parts: Array  # every thing's parts, in order
    owners: Array  # (parts,): whose each is
    world_from_ego: Array

    @cached_property
    def part_poses(self) -> Array:
        x, y, z = self.parts["centre"].T
        return self.poses[self.owners] @ planar_pose(x, y, np.zeros_like(x), z)

    @cached_property
    def labelled(self) -> Array:
        """The indices of the things that `boxes` gives."""
        return np.flatnonzero([bool(thing.category) for thing in self.things])

    def boxes(self) -> Boxes:
        """The vehicles and pedestrians, in the world frame."""
        sizes = np.array([self.things[index].size for index in self.labelled]).reshape(-1, 3)
        poses = self.poses[self.labelled]
        poses[:, 2, 3] += sizes[:, 2] / 2
        categories = np.array([self.things[index].category for index in self.labelled], str)
        return Boxes(poses, sizes, categories)

    @cached_property
    def _shadows(self) -> tuple[Array, Array]:
        """How dark the ground around the ego is, and the world position of the raster's corner."""
        corner = np.round(self.world_from_ego[:2, 3]) - _SHADOW_REACH
        near = (
            np.abs(self.part_poses[:, :2, 3] - corner - _SHADOW_REACH).max(axis=1)
            < _SHADOW_REACH + 15
        )
        corners = box_corners(self.part_poses[near], self.parts["size"][near])
        cast = corners[..., :2] - corners[..., 2:] * self.light.sun[:2] / self.light.sun[2]
        side = round(2 * _SHADOW_REACH / _SHADOW_TEXEL)
        darkness = np.zeros((side, side), np.uint8)
        for outline in np.round((cast - corner) / _SHADOW_TEXEL * 16).astype(np.int32):
            cv2.fillConvexPoly(
                darkness, cv2.convexHull(outline), int(255 * self.light.sunshine), cv2.LINE_8, 4
            )
        standing = corners[corners[:, 0, 2] < 0.2, :4, :2]
        for outline in np.round((standing - corner) / _SHADOW_TEXEL * 16).astype(np.int32):
            cv2.fillConvexPoly(darkness, outline, 170, cv2.LINE_8, 4)
        return cv2.blur(darkness, (3, 3)), corner.astype(np.float32)

    def shadow(self, x: Array, y: Array) -> Array:
        darkness, corner = self._shadows
        return sample(
            darkness, (x - corner[0]) / _SHADOW_TEXEL, (y - corner[1]) / _SHADOW_TEXEL
        ) * np.float32(1 / 255)
