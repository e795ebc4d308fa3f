"""The world at one instant."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.poses import planar_pose
from bev.sim.ground import Ground
from bev.sim.textures import SUBPIXEL_BITS, fixed_point, sample
from bev.sim.things import Thing
from bev.structures.boxes import Boxes, box_corners

_SHADOW_RANGE = 64.0  # metres around the ego
_SHADOW_TEXEL = 0.25  # metres
_LONGEST_SHADOW = 15.0  # metres
_ON_THE_GROUND = 0.2  # metres; the ground is dark under a part that reaches this low
_DARKNESS_BENEATH = 170  # of 255
_BLUE_SKY = np.array([0.3, 0.5, 0.9])
_GREY_SKY = np.array([0.7, 0.72, 0.76])
_HAZE = np.array([0.8, 0.83, 0.87])


@dataclass(frozen=True)
class Light:
    """The sun and the sky. Colours are RGB, 0 to 1."""

    sun: Array  # unit vector toward it
    sunshine: float  # 0 when overcast
    tint: Array  # RGB gain
    zenith: Array
    haze: Array
    visibility: float  # metres

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Light":
        azimuth = rng.uniform(0, 2 * np.pi)
        elevation = rng.uniform(0.5, 1.3)
        clear = rng.random()
        sun = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
        exposure = rng.uniform(0.55, 1.15)
        warmth = rng.normal(0, 0.06)
        tint = exposure * (1 + warmth * np.array([1, 0, -1]))
        zenith = clear * _BLUE_SKY + (1 - clear) * _GREY_SKY
        haze = _HAZE + rng.normal(0, 0.03, 3)
        return cls(
            sun=sun.astype(np.float32),
            sunshine=0.5 * clear,
            tint=tint.astype(np.float32),
            zenith=zenith.astype(np.float32),
            haze=haze.astype(np.float32),
            visibility=rng.uniform(200, 900),
        )


@dataclass(frozen=True)
class Scene:
    """All that there is to draw: things, each made of box-shaped parts, on the ground."""

    ground: Ground
    light: Light
    things: list[Thing]
    poses: Array  # (things, 4, 4): world_from_thing
    parts: Array  # every thing's parts, in order
    owners: Array  # (parts,): whose each is
    world_from_ego: Array

    @cached_property
    def part_poses(self) -> Array:
        """(parts, 4, 4): world_from_part."""
        x, y, z = self.parts["centre"].T
        return self.poses[self.owners] @ planar_pose(x, y, np.zeros_like(x), z)

    @cached_property
    def labelled(self) -> Array:
        """The indices of the things that `boxes` gives."""
        return np.flatnonzero([bool(thing.category) for thing in self.things])

    def boxes(self) -> Boxes:
        """The vehicles and pedestrians, in the world frame. Each keeps its id as time passes."""
        sizes = np.array([self.things[index].size for index in self.labelled]).reshape(-1, 3)
        poses = self.poses[self.labelled]
        poses[:, 2, 3] += sizes[:, 2] / 2
        categories = np.array([self.things[index].category for index in self.labelled], str)
        return Boxes(poses, sizes, categories, ids=self.labelled)

    @cached_property
    def _shadows(self) -> tuple[Array, Array]:
        """How dark the ground around the ego is, and the world position of the raster's corner."""
        corner = np.round(self.world_from_ego[:2, 3]) - _SHADOW_RANGE
        from_middle = self.part_poses[:, :2, 3] - corner - _SHADOW_RANGE
        near = np.abs(from_middle).max(axis=1) < _SHADOW_RANGE + _LONGEST_SHADOW
        corners = box_corners(self.part_poses[near], self.parts["size"][near])
        # Each corner, followed away from the sun down to the ground.
        cast = corners[..., :2] - corners[..., 2:] * self.light.sun[:2] / self.light.sun[2]
        footprints = corners[corners[:, 0, 2] < _ON_THE_GROUND, :4, :2]

        side = round(2 * _SHADOW_RANGE / _SHADOW_TEXEL)
        darkness = np.zeros((side, side), np.uint8)
        shade = int(255 * self.light.sunshine)
        for points in fixed_point((cast - corner) / _SHADOW_TEXEL):
            cv2.fillConvexPoly(darkness, cv2.convexHull(points), shade, cv2.LINE_8, SUBPIXEL_BITS)
        for outline in fixed_point((footprints - corner) / _SHADOW_TEXEL):
            cv2.fillConvexPoly(darkness, outline, _DARKNESS_BENEATH, cv2.LINE_8, SUBPIXEL_BITS)
        return cv2.blur(darkness, (3, 3)), corner.astype(np.float32)

    def shadow(self, x: Array, y: Array) -> Array:
        """How dark the ground is at 2D arrays of world coordinates, 0 to 1."""
        darkness, corner = self._shadows
        columns = (x - corner[0]) / _SHADOW_TEXEL
        rows = (y - corner[1]) / _SHADOW_TEXEL
        return sample(darkness, columns, rows) * np.float32(1 / 255)
