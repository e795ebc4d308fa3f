"""tf: the transforms between named frames, over time."""

from array import array
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.bags.messages import NANOSECONDS, frame_name, pose_values, stamp_of
from bev.errors import InputError
from bev.geometry.poses import (
    BODY_FROM_OPTICAL,
    IDENTITY,
    interpolate_poses,
    invert,
    make_pose,
    rotation_matrices,
)

BASE_FRAMES = ("base_footprint", "base_link")  # the first is on the ground, as the ego frame is
_STILL = 2e-3  # metres or radians: the noise of a joint's encoder
_QUATERNION_TOLERANCE = 0.1  # of its length
# Heights of a frame's unit axes, where it has x ahead and z up and is pitched up to 75 degrees.
_BODY_LEAST_Z = 0.25
_BODY_MOST_Y = 0.5


class Track(NamedTuple):
    """A pose over time."""

    times: Array  # (n,) seconds, rising
    poses: Array  # (n, 4, 4)

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.poses, axis=0).max() > _STILL)


class Link:
    """`parent_from_child`, as it was sent."""

    def __init__(self, parent: str, child: str) -> None:
        self.parent = parent
        self.child = child
        self.is_latched = False  # sent on /tf_static
        self._samples = array("d")  # time, x, y, z, qw, qx, qy, qz

    def add(self, stamp: int, pose: Any) -> None:
        """Take a Pose or a Transform at `stamp` nanoseconds."""
        self._samples.append(stamp / NANOSECONDS)
        self._samples.extend(pose_values(pose))

    @cached_property
    def track(self) -> Track:
        """Without the samples that tf would drop. Of a latched link, the last one holds."""
        samples = np.array(self._samples).reshape(-1, 8)
        lengths = np.linalg.norm(samples[:, 4:], axis=1)
        is_valid = np.isfinite(samples).all(axis=1) & (abs(lengths - 1) < _QUATERNION_TOLERANCE)
        samples = samples[is_valid][-1:] if self.is_latched else samples[is_valid]
        times, firsts = np.unique(samples[:, 0], return_index=True)
        samples = samples[firsts]
        return Track(times, make_pose(rotation_matrices(samples[:, 4:]), samples[:, 1:4]))

    @cached_property
    def moves(self) -> bool:
        return self.track.moves


class Transforms:
    """All the links of a bag. Add them first, and then ask."""

    def __init__(self) -> None:
        self._links: dict[tuple[str, str], Link] = {}

    def add(self, message: Any, is_latched: bool, time: int | None = None) -> None:
        """Take a TFMessage. `time`, in nanoseconds, replaces its stamps."""
        for stamped in message.transforms:
            ends = frame_name(stamped.header.frame_id), frame_name(stamped.child_frame_id)
            if ends not in self._links:
                self._links[ends] = Link(*ends)
            self._links[ends].is_latched |= is_latched
            self._links[ends].add(time or stamp_of(stamped), stamped.transform)

    @property
    def frames(self) -> list[str]:
        return sorted(self._neighbours)

    def chains_from(self, start: str) -> dict[str, list[Link]]:
        """The links that lead to each frame, nearest first. A link is followed either way."""
        chains: dict[str, list[Link]] = {start: []}
        queue = [start]
        for frame in queue:
            for neighbour, link in self._neighbours.get(frame, {}).items():
                if neighbour not in chains:
                    chains[neighbour] = [*chains[frame], link]
                    queue.append(neighbour)
        return chains

    def fixed_to(self, start: str) -> dict[str, Array]:
        """`start_from_frame` of each frame that never moves against `start`, nearest first."""
        return {
            frame: compose(start, chain, np.zeros(1))[0]
            for frame, chain in self.chains_from(start).items()
            if not any(link.moves for link in chain)
        }

    def ancestors(self, frame: str) -> list[str]:
        """The frame, its parent, and so on up to the root."""
        parents = {child: parent for parent, child in self._links if parent in self._neighbours}
        line = [frame]
        while line[-1] in parents and parents[line[-1]] not in line:
            line.append(parents[line[-1]])
        return line

    def base_of(self, frame: str) -> str | None:
        """The vehicle's frame that is fixed to this one, in any namespace."""
        fixed = self.fixed_to(frame)
        bases = (each for name in BASE_FRAMES for each in fixed if each.split("/")[-1] == name)
        return next(bases, None)

    def optical_pose(self, base: str, frame: str) -> tuple[Array, bool]:
        """`base_from_camera`, and whether `frame` had to be taken for the camera's body."""
        if is_base(frame) or frame == base:
            raise InputError(f"its frame_id is the vehicle's own, '{frame}'")
        pose = self.fixed_to(base).get(frame)
        if pose is None:
            raise InputError(self.missing_chain(base, frame))
        _, y_height, z_height = pose[2, :3]
        is_body = z_height > _BODY_LEAST_Z and abs(y_height) < _BODY_MOST_Y
        if is_body and "optical" not in frame:
            return pose @ BODY_FROM_OPTICAL, True
        return pose, False

    def missing_chain(self, base: str, frame: str) -> str:
        """Why `frame` is not fixed to `base`."""
        if not self._links:
            return "it has no /tf_static or /tf"
        for link in self.chains_from(base).get(frame, []):
            if link.moves:
                return f"the link from '{link.parent}' to '{link.child}' moves"
        return f"tf has no chain from '{frame}' to {base} (its frames: {', '.join(self.frames)})"

    @cached_property
    def _neighbours(self) -> dict[str, dict[str, Link]]:
        neighbours: dict[str, dict[str, Link]] = defaultdict(dict)
        for (parent, child), link in self._links.items():
            if len(link.track.times):
                neighbours[parent][child] = link
                neighbours[child][parent] = link
        return dict(neighbours)


def is_base(frame: str) -> bool:
    """Whether this names a vehicle's own frame, in any namespace."""
    return frame.split("/")[-1] in BASE_FRAMES


def compose(start: str, chain: list[Link], times: Array) -> Array:
    """(times, 4, 4): the pose in `start` of the frame at the chain's other end."""
    poses: Array = np.broadcast_to(IDENTITY, (len(times), 4, 4))
    frame = start
    for link in chain:
        step = interpolate_poses(*link.track, times) if link.moves else link.track.poses[-1]
        is_forward = link.parent == frame
        poses = poses @ (step if is_forward else invert(step))
        frame = link.child if is_forward else link.parent
    return poses
