"""The ego's poses in a bag, from odometry or tf."""

import numpy as np

from bev.arrays import Array
from bev.datasets.bags.cameras import base_frame
from bev.datasets.bags.contents import Contents
from bev.datasets.bags.settings import NO_ODOMETRY, settings_files
from bev.datasets.bags.transforms import Track, compose, is_base
from bev.datasets.shot_poses import ShotPoses
from bev.datasets.shots import Shot, listed
from bev.errors import InputError, notice, unknown
from bev.geometry.poses import interpolate_poses
from bev.structures.frame import LONGEST_GAP

_TF = "/tf"
_WORLD_FRAMES = ("odom", "map", "world")  # odom first: the others jump when they are corrected
_REACH = 0.25  # seconds: a recorder subscribes to its topics one after another
_UPRIGHT = 0.7  # the height of the ego's z axis


def shot_poses(contents: Contents, shots: list[Shot]) -> ShotPoses:
    """The pose of each frame, and of each camera at its own exposure."""
    unknown_poses = ShotPoses.unknown(shots)
    track = _ego_track(contents)
    if track is None:
        return unknown_poses
    times = unknown_poses.times
    world_from_ego = interpolate_poses(*track, times, _REACH)
    is_covered = _covers(track, times)
    world_from_ego[~is_covered] = np.nan
    if not is_covered.all():
        notice(
            f"{contents.path} has no pose for {listed(shots, (~is_covered).tolist())}. "
            f"The poses run from {track.times[0]:.3f} to {track.times[-1]:.3f} s, "
            f"and the images from {times[0]:.3f} to {times[-1]:.3f} s."
        )
    exposures = {}
    for camera in {camera for shot in shots for camera, delay in shot.delays.items() if delay}:
        delays = np.array([shot.delays.get(camera, 0.0) for shot in shots])
        exposures[camera] = interpolate_poses(*track, times + delays, LONGEST_GAP)
    return ShotPoses(times, world_from_ego, exposures)


def _ego_track(contents: Contents) -> Track | None:
    """`world_from_ego` from the only odometry topic, or else from tf. None if it has neither."""
    choice = contents.settings.odometry
    if choice.lower() == NO_ODOMETRY:
        return None
    base = base_frame(contents)
    tracks = {topic: _of_odometry(contents, topic, base) for topic in sorted(contents.odometry)}
    tracks[_TF] = _of_tf(contents, base) if base else None
    usable = {topic: track for topic, track in tracks.items() if track and _is_upright(track)}
    if choice:
        topic = "/" + choice.lstrip("/")
        if topic not in usable:
            choices = [*usable, NO_ODOMETRY]
            raise InputError(f"`odometry`: {unknown('source of poses', choice, choices)}")
        return usable[topic]

    odometry = [topic for topic in usable if topic != _TF]
    if len(odometry) == 1:
        return usable[odometry[0]]
    settings = settings_files(contents.path)[0]
    # Of several estimates, the one on tf is that which the robot went by.
    if _TF in usable and (usable[_TF].moves or not odometry):
        if odometry:
            notice(
                f"{contents.path}: taking the poses from {_TF}; `odometry: TOPIC` in {settings} "
                f"chooses one of {', '.join(odometry)}."
            )
        return usable[_TF]
    if odometry:
        raise InputError(
            f"it has several odometry topics: {', '.join(odometry)}; choose one by writing "
            f"`odometry: {odometry[0]}` in {settings}, or `odometry: {NO_ODOMETRY}`"
        )
    for topic, track in tracks.items():
        if track:
            notice(f"{contents.path}: no poses from {topic}: its world does not have z up.")
        elif topic != _TF:
            notice(
                f"{contents.path}: no poses from {topic}: it has no valid ones, or tf does not fix "
                f"its '{contents.odometry[topic].child}' to the `base_frame` (see {settings})."
            )
    return None


def _covers(track: Track, times: Array) -> Array:
    """(times,): false in a gap of the track, and well before or after it."""
    edges = np.concatenate([[-np.inf], track.times, [np.inf]])
    after = np.searchsorted(edges, times)
    nearest = np.minimum(edges[after] - times, times - edges[after - 1])
    return (edges[after] - edges[after - 1] <= LONGEST_GAP) | (nearest <= _REACH)


def _of_odometry(contents: Contents, topic: str, base: str | None) -> Track | None:
    link = contents.odometry[topic]
    times, world_from_child = link.track
    if not len(times):
        return None
    child = link.child or "base_link"
    fixed = contents.transforms.fixed_to(child)
    if base in fixed:
        return Track(times, world_from_child @ fixed[base])
    is_same_vehicle = base is None or base.rpartition("/")[0] == child.rpartition("/")[0]
    return link.track if is_base(child) and is_same_vehicle else None


def _of_tf(contents: Contents, base: str) -> Track | None:
    transforms = contents.transforms
    chains = transforms.chains_from(base)
    named = [each for name in _WORLD_FRAMES for each in chains if each.split("/")[-1] == name]
    for world in [*named, transforms.ancestors(base)[-1]]:
        chain = chains.get(world, [])[::-1]
        moving = [link for link in chain if link.moves]
        if moving:
            times = max((link.track.times for link in moving), key=len)
            return Track(times, compose(world, chain, times))
    for world in named:  # the vehicle stands still
        chain = chains[world][::-1]
        sent = [link.track.times for link in chain if not link.is_latched]
        if sent:
            return Track(max(sent, key=len), compose(world, chain, max(sent, key=len)))
    return None


def _is_upright(track: Track) -> bool:
    return bool(np.median(track.poses[:, 2, 2]) > _UPRIGHT)
