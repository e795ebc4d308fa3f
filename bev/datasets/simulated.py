"""The simulator as a source of labelled frames."""

from collections.abc import Iterator
from dataclasses import replace

from bev.geometry.rig import Rig
from bev.sim.render import render_rig, visible_shares
from bev.sim.world import World
from bev.structures.frame import Annotations, Frame

KEYFRAME_SECONDS = 0.5


def observe(world: World, rig: Rig, name: str = "", scene: str = "") -> tuple[Frame, Annotations]:
    """What the rig sees now, with exact labels. `name` and `scene` name the frame."""
    now = world.scene()
    renderings = render_rig(now, rig)
    images = {camera: rendering.image for camera, rendering in renderings.items()}
    depths = {camera: rendering.depth for camera, rendering in renderings.items()}
    boxes = replace(
        now.boxes(),
        visibility=visible_shares(list(renderings.values()))[now.labelled],
        velocities=world.velocities()[now.labelled],
    )
    frame = Frame(name, images, rig, now.world_from_ego, time=world.time, scene=scene)
    return frame, Annotations(boxes, world.map, depths=depths)


def drive(
    world: World, rig: Rig, count: int, interval: float = KEYFRAME_SECONDS, scene: str = ""
) -> Iterator[tuple[Frame, Annotations]]:
    """`count` frames of the simulated driver's own drive, `interval` seconds apart."""
    for index in range(count):
        yield observe(world, rig, f"{index:04}", scene)
        world.advance(interval)
