"""The simulator as a source of labelled frames."""

from collections.abc import Iterator
from dataclasses import replace

from bev.geometry.rig import Rig
from bev.sim.render import render_rig, visible_shares
from bev.sim.world import World
from bev.structures.frame import Annotations, Frame

KEYFRAME_SECONDS = 0.5


def observe(world: World, rig: Rig, name: str = "") -> tuple[Frame, Annotations]:
    scene = world.scene()
    renderings = render_rig(scene, rig)
    visibility = visible_shares(list(renderings.values()))[scene.labelled]
    images = {camera: rendering.image for camera, rendering in renderings.items()}
    depths = {camera: rendering.depth for camera, rendering in renderings.items()}
    return Frame(name, images, rig, scene.world_from_ego), Annotations(
        replace(scene.boxes(), visibility=visibility), world.map, depths=depths
    )


def drive(
    world: World, rig: Rig, count: int, interval: float = KEYFRAME_SECONDS
) -> Iterator[tuple[Frame, Annotations]]:
    """Frames of the simulated driver's own drive."""
    for index in range(count):
        yield observe(world, rig, f"{index:04}")
        world.advance(interval)
