"""From the video of an unknown camera to its intrinsics, its path, depth maps and a depth network.

Structure from motion (`sfm/`) finds the camera, its path and sparse points. The networks
(`networks.py`) then learn dense depth by warping frames onto each other (`losses.py`).
"""

import json
import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
import torch
from msgspec import structs

from bev.arrays import Array, Size, size_of
from bev.datasets.clips import Clip
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import Fisheye, make_lens
from bev.geometry.poses import IDENTITY, invert, make_pose
from bev.geometry.warping import resized, scaled
from bev.io.documents import to_yaml
from bev.io.files import write_bytes
from bev.io.images import read_image
from bev.progress import progress
from bev.training.loop import fit
from bev.training.run import Run
from bev.training.seeding import seeded
from bev.videodepth.config import CameraPriors, VideoConfig
from bev.videodepth.masks import Masker, resized_mask
from bev.videodepth.model import DepthMetadata, DepthModel, network_size
from bev.videodepth.networks import TYPICAL_DEPTH
from bev.videodepth.results import geometry_report, write_camera, write_depths, write_trajectory
from bev.videodepth.samples import FramePairs, PosedImage, optics_of
from bev.videodepth.sfm.ground import Ground, find_ground
from bev.videodepth.sfm.reconstruct import Reconstruction, plain_camera, reconstruct
from bev.videodepth.sfm.tracks import track_corners
from bev.videodepth.task import VideoTask

MAX_FRAMES = 2000
_FEWEST_FRAMES = 3
_SMALLEST_SIDE = 64  # pixels
_TRACKED_PIXELS = 640 * 360  # the area at which corners are tracked
# A frame's partner is the first that is this far away, rotated this much, or this many frames on.
_USEFUL_BASELINE = 0.03 * TYPICAL_DEPTH
_LARGEST_ROTATION = 0.2  # radians
_LONGEST_GAP = 8
_CORRECTION = 0.02  # the motion network's freedom, when the poses are adjusted already
_WRITING_SECONDS = 0.04  # for a frame's depth map
_LEAST_TRAINING = 0.25  # of a budget in minutes


@dataclass
class _ShrunkClip:
    """A clip in memory."""

    images: list[Array] = field(default_factory=list)  # at the networks' size
    masks: list[Array | None] = field(default_factory=list)
    # Grey, with their masks, at the tracker's size.
    greys: list[tuple[Array, Array | None]] = field(default_factory=list)


def fit_video(
    clip: Clip, run: Run, config: VideoConfig, priors: CameraPriors, masker: Masker | None = None
) -> dict[str, Any]:
    """Fill the run's folder with the weights, the camera, its path and depth maps.

    Args:
        priors: What is known of the camera. Its height or its speed gives metres.
        masker: Says what may be moving. Without it, everything is taken to be still.

    Returns:
        The contents of report.json.
    """
    began = time.monotonic()
    size = size_of(read_image(clip.images[0]))
    _check_clip(clip, size)
    _check_priors(priors, clip, size, config)
    shrunk = _read(clip, size, network_size(size, config.pixels), masker)

    scene = _structure_from_motion(shrunk, priors.camera) if config.geometry else None
    ground = find_ground(scene) if scene and priors.height else None
    metres = _metres_per_unit(scene, ground, priors, clip) if scene else None
    frames = _posed_images(shrunk, scene, priors.camera or plain_camera(size))
    metadata = DepthMetadata(size_of(shrunk.images[0]), _is_grey(shrunk.images), metres)

    recipe = _with_time_left(config, time.monotonic() - began, len(frames))
    with seeded(config.seed):
        task = VideoTask(
            config,
            freedom=_CORRECTION if scene else 1.0,
            has_masks=masker is not None,
            learns_optics=not (scene or priors.camera),
        )
    samples = FramePairs(frames, _training_pairs(frames, _LONGEST_GAP if scene else 1))
    entries = metadata.entries(config, f"{len(frames)} frames", minutes=recipe.train.minutes)
    effort = fit(task, samples, recipe, run, entries)
    # The loop stored its own share of the time. This is what the user asked for.
    write_bytes(run.folder / "config.yaml", to_yaml(config))

    if scene:
        camera = scene.camera
        poses = scene.world_from_camera
    else:
        camera, poses = _learned_geometry(task.eval().cpu(), frames)
    camera = priors.camera or camera.resized(size)
    poses = make_pose(poses[:, :3, :3], poses[:, :3, 3] * (metres or 1))

    report = geometry_report(camera, poses, scene, priors) | {"steps": effort.steps}
    write_trajectory(run.folder / "trajectory.txt", poses, clip.times, in_metres=bool(metres))
    if report["intrinsics"] != "undetermined":
        write_camera(run.folder / "camera.yaml", camera, priors.height, ground)
    write_depths(DepthModel(task.depth_net, metadata), clip, run.folder)
    write_bytes(run.folder / "report.json", json.dumps(report, indent=1).encode())
    return report


def _check_clip(clip: Clip, size: Size) -> None:
    count = len(clip.images)
    if count > MAX_FRAMES:
        raise InputError(
            f"{count} frames are over the limit of {MAX_FRAMES}; "
            f"cut the clip, or give --every {math.ceil(count / MAX_FRAMES)}"
        )
    if count < _FEWEST_FRAMES or min(size) < _SMALLEST_SIDE:
        raise InputError(
            f"a clip needs at least {_FEWEST_FRAMES} frames, "
            f"of at least {_SMALLEST_SIDE} pixels a side"
        )


def _check_priors(priors: CameraPriors, clip: Clip, size: Size, config: VideoConfig) -> None:
    scales = [value for value in (priors.height, priors.speed) if value is not None]
    if scales and not (len(scales) == 1 and 0 < scales[0] < 1000 and config.geometry):
        raise InputError(
            "give one positive --height or --speed, not both, and not with geometry=false"
        )
    if priors.speed and clip.times is None:
        raise InputError("--speed needs the frames' times; give --fps")
    camera = priors.camera
    if camera and (camera.size != size or isinstance(camera.lens, Fisheye)):
        raise InputError(
            "the given camera must be a pinhole or radtan one of the frames' size, "
            f"{size[0]} x {size[1]}"
        )


def _read(clip: Clip, size: Size, small: Size, masker: Masker | None) -> _ShrunkClip:
    tracked = scaled(size, min(math.sqrt(_TRACKED_PIXELS / math.prod(size)), 1))
    shrunk = _ShrunkClip()
    for number, source in enumerate(progress(clip.images, "Reading")):
        image = read_image(source)
        if size_of(image) != size:
            raise InputError(
                f"frame {clip.names[number]} is not {size[0]} x {size[1]}, as the first is"
            )
        grey = resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), tracked)
        shrunk.images.append(resized(image, small))
        if masker is None:
            shrunk.masks.append(None)
            shrunk.greys.append((grey, None))
        else:
            mask = masker(number, image)
            shrunk.masks.append(resized_mask(mask, small))
            shrunk.greys.append((grey, resized_mask(mask, tracked).view(np.uint8)))
    return shrunk


def _is_grey(images: list[Array]) -> bool:
    return all(np.ptp(image, axis=2).mean() < 1 for image in images[::8])


def _structure_from_motion(shrunk: _ShrunkClip, camera: Camera | None) -> Reconstruction:
    """In the networks' scale."""
    size = size_of(shrunk.greys[0][0])
    given = camera.resized(size) if camera else None
    scene = reconstruct(track_corners(shrunk.greys), len(shrunk.greys), size, given)
    if not scene.has_parallax:
        notice("The camera turns or stands, but hardly travels: its depth is a guess.")
    return scene.scaled(TYPICAL_DEPTH / scene.typical_depth)


def _metres_per_unit(
    scene: Reconstruction, ground: Ground | None, priors: CameraPriors, clip: Clip
) -> float | None:
    if ground and priors.height:
        return priors.height / ground.height
    if priors.speed and clip.times is not None:
        if not scene.has_parallax:
            raise InputError("--speed cannot give the scale: the camera is not seen to travel")
        length = np.linalg.norm(np.diff(scene.world_from_camera[:, :3, 3], axis=0), axis=1).sum()
        return float(priors.speed * (clip.times[-1] - clip.times[0]) / length)
    return None


def _posed_images(
    shrunk: _ShrunkClip, scene: Reconstruction | None, guess: Camera
) -> list[PosedImage]:
    """Without a scene, every frame has the guessed camera, at the origin."""
    count = len(shrunk.images)
    camera = (scene.camera if scene else guess).resized(size_of(shrunk.images[0]))
    frames = []
    for index in range(count):
        pose = scene.world_from_camera[index] if scene else IDENTITY
        points = scene.points_in(index) if scene else None
        posed = replace(camera, ego_from_camera=pose)
        frames.append(PosedImage(shrunk.images[index], posed, shrunk.masks[index], points))
    return frames


def _training_pairs(frames: list[PosedImage], longest_gap: int) -> list[tuple[int, int]]:
    """Each frame, with the first later one that shows enough parallax."""
    poses = [frame.camera.ego_from_camera for frame in frames]
    pairs = []
    for first in range(len(poses) - 1):
        for second in range(first + 1, min(first + 1 + longest_gap, len(poses))):
            relative = invert(poses[first]) @ poses[second]
            has_baseline = np.linalg.norm(relative[:3, 3]) > _USEFUL_BASELINE
            if has_baseline or relative[2, 2] < math.cos(_LARGEST_ROTATION):
                break
        pairs.append((first, second))
    return pairs


def _with_time_left(config: VideoConfig, seconds_spent: float, frames: int) -> VideoConfig:
    """A budget in minutes is for the whole job, and training gets what the rest leaves."""
    minutes = config.train.minutes
    if not minutes:
        return config
    left = minutes - (seconds_spent + _WRITING_SECONDS * frames) / 60
    train = structs.replace(config.train, minutes=max(left, _LEAST_TRAINING * minutes))
    return structs.replace(config, train=train)


@torch.no_grad()
def _learned_geometry(task: VideoTask, frames: list[PosedImage]) -> tuple[Camera, Array]:
    """The camera and its (frames, 4, 4) path, as the motion network alone has them."""
    pairs = FramePairs(frames, _training_pairs(frames, longest_gap=1))
    poses = [np.eye(4)]
    for index in range(len(pairs)):
        motion = task.motion(pairs.collate([pairs.draw(index, np.random.default_rng(0))]))
        translation = (motion.translation - motion.residual)[0, :, 0, 0]
        next_from_this = make_pose(motion.rotation[0].numpy(), translation.numpy())
        poses.append(poses[-1] @ invert(next_from_this))

    guess = frames[0].camera
    optics = task.motion_net.optics(torch.from_numpy(optics_of(guess))[None])
    fx, fy, cx, cy, k1, k2 = optics[0].tolist()
    lens = make_lens("radtan", (k1, k2, 0, 0))
    return Camera(guess.size, intrinsic_matrix(fx, fy, cx, cy), lens=lens), np.stack(poses)
