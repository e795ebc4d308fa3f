"""From the video of an unknown camera to its intrinsics, its path, depth maps and a depth network."""

import json
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import lightning
import numpy as np
import torch
from msgspec import structs

from bev.arrays import Array, Size, size_of
from bev.datasets.clips import Clip
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import Fisheye, make_lens
from bev.geometry.poses import IDENTITY, invert, make_pose, mounted, quaternion_wxyz
from bev.geometry.rig import Rig
from bev.geometry.warping import resized, scaled
from bev.io.fields import write_scalars
from bev.io.files import write_bytes
from bev.io.images import read_image
from bev.io.pictures import video_writer, write_picture
from bev.progress import progress
from bev.training.loop import fit
from bev.training.run import Run
from bev.videodepth.config import VideoConfig
from bev.videodepth.masks import Masker
from bev.videodepth.model import DepthModel, Footing, network_size
from bev.videodepth.networks import TYPICAL_DEPTH
from bev.videodepth.sfm.ground import Ground, find_ground
from bev.videodepth.sfm.reconstruct import (
    LEAST_TURN,
    Reconstruction,
    plain_camera,
    reconstruct,
    widest_turn,
)
from bev.videodepth.sfm.tracks import track_corners
from bev.videodepth.task import FramePairs, Still, VideoTask, optics_of
from bev.viz.fields import draw_scalars

MAX_FRAMES = 2000
_TRACKED_PIXELS = 640 * 360
_SMALLEST_SIDE = 64
_USEFUL_BASELINE, _LONGEST_GAP = (
    0.03 * TYPICAL_DEPTH,
    8,
)  # a pair is this far apart, or this many frames
_CORRECTION = 0.02  # the motion network's freedom, when the poses are adjusted already


@dataclass(frozen=True)
class Known:
    """What the user can say about the camera."""

    camera: Camera | None = None
    height: float | None = None  # metres above flat ground
    speed: float | None = None  # the mean, in metres a second


def fit_video(
    clip: Clip, run: Run, config: VideoConfig, known: Known, masker: Masker | None = None
) -> dict[str, Any]:
    """Fills the run's folder, and returns the report that it also writes there."""
    began, size = time.monotonic(), size_of(read_image(clip.images[0]))
    _check(clip, size, config, known)
    small, tracked = (
        network_size(size, config.pixels),
        scaled(size, min(math.sqrt(_TRACKED_PIXELS / math.prod(size)), 1)),
    )
    images, masks, greys = _read(clip, size, small, tracked, masker)
    scene = ground = metres = None
    if config.geometry:
        given = known.camera and known.camera.resized(tracked)
        scene = reconstruct(track_corners(greys), len(images), tracked, given)
        if not scene.has_parallax:
            notice("The camera turns or stands, but hardly travels: its depth is a guess.")
        scene = scene.scaled(TYPICAL_DEPTH / scene.typical_depth)
        ground = find_ground(scene) if known.height else None
        metres = _metres(scene, ground, known, clip)
    stills, pairs = _stills(images, masks, scene, known.camera or plain_camera(size))

    if (
        minutes := config.train.minutes
    ):  # the budget is for the whole job; writing the maps takes about 40 ms a frame
        left = minutes - (time.monotonic() - began + 0.04 * len(images)) / 60
        config = structs.replace(
            config, train=structs.replace(config.train, minutes=max(left, minutes / 4))
        )
    lightning.seed_everything(config.seed, verbose=False)
    task = VideoTask(
        config, _CORRECTION if scene else 1.0, masker is not None, not (scene or known.camera)
    )
    footing = Footing(small, all(np.ptp(image, axis=2).mean() < 1 for image in images[::8]), metres)
    effort = fit(
        task,
        FramePairs(stills, pairs),
        config,
        run,
        footing.metadata(config, f"{len(images)} frames"),
    )

    camera, poses = (
        (scene.camera, scene.world_from_camera) if scene else _learned(task.eval().cpu(), stills)
    )
    camera, poses = (
        known.camera or camera.resized(size),
        make_pose(poses[:, :3, :3], poses[:, :3, 3] * (metres or 1)),
    )
    report = _report(camera, poses, scene, known) | {"steps": effort.steps}
    _write_geometry(
        run.folder,
        clip,
        camera if report["intrinsics"] != "undetermined" else None,
        poses,
        ground,
        known,
    )
    write_depths(DepthModel(task.networks[0], footing), clip, run.folder)
    write_bytes(run.folder / "report.json", json.dumps(report, indent=1).encode())
    return report


def _check(clip: Clip, size: Size, config: VideoConfig, known: Known) -> None:
    if len(clip.images) > MAX_FRAMES:
        step = -(-len(clip.images) // MAX_FRAMES)
        raise InputError(
            f"{len(clip.images)} frames are over the limit of {MAX_FRAMES}; cut the clip, or give --every {step}"
        )
    if len(clip.images) < 3 or min(size) < _SMALLEST_SIDE:
        raise InputError(
            f"a clip needs at least 3 frames, of at least {_SMALLEST_SIDE} pixels a side"
        )
    given = [value for value in (known.height, known.speed) if value is not None]
    if (
        len(given) > 1
        or not all(0 < value < 1000 for value in given)
        or (given and not config.geometry)
    ):
        raise InputError(
            "give one positive --height or --speed, not both, and not with geometry=false"
        )
    if known.speed and clip.times is None:
        raise InputError("--speed needs the frames' times; give --fps")
    if known.camera and (known.camera.size != size or isinstance(known.camera.lens, Fisheye)):
        raise InputError(
            f"the given camera must be a pinhole or radtan one of the frames' size, {size[0]} x {size[1]}"
        )


def _read(
    clip: Clip, size: Size, small: Size, tracked: Size, masker: Masker | None
) -> tuple[list[Array], list[Array | None], list[tuple[Array, Array | None]]]:
    """Images and masks at the networks' size, and grey ones with masks at the tracker's."""
    images, masks, greys = [], [], []
    for number, source in enumerate(progress(clip.images, "Reading")):
        if (image := read_image(source)).shape[1::-1] != size:
            raise InputError(
                f"frame {clip.names[number]} is not {size[0]} x {size[1]}, as the first is"
            )
        mask = None if masker is None else masker(number, image).view(np.uint8) * np.uint8(255)
        images.append(resized(image, small))
        masks.append(None if mask is None else resized(mask, small) > 0)
        greys.append(
            (
                resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), tracked),
                None if mask is None else resized(mask, tracked),
            )
        )
    return images, masks, greys


def _metres(scene: Reconstruction, ground: Ground | None, known: Known, clip: Clip) -> float | None:
    if ground and known.height:
        return known.height / ground.height
    if known.speed and clip.times is not None:
        if not scene.has_parallax:
            raise InputError("--speed cannot give the scale: the camera is not seen to travel")
        length = np.linalg.norm(np.diff(scene.world_from_camera[:, :3, 3], axis=0), axis=1).sum()
        return float(known.speed * (clip.times[-1] - clip.times[0]) / length)
    return None


def _stills(
    images: list[Array], masks: list[Array | None], scene: Reconstruction | None, fallback: Camera
) -> tuple[list[Still], list[tuple[int, int]]]:
    count, camera = len(images), (scene.camera if scene else fallback).resized(size_of(images[0]))
    poses = scene.world_from_camera if scene else np.tile(IDENTITY, (count, 1, 1))
    points = (
        np.split(scene.points, np.searchsorted(scene.sightings.frames, range(1, count)))
        if scene
        else [None] * count
    )
    stills = [
        Still(images[i], replace(camera, ego_from_camera=poses[i]), masks[i], points[i])
        for i in range(count)
    ]
    pairs = []
    for first in range(count - 1):
        for second in range(first + 1, min(first + 1 + (_LONGEST_GAP if scene else 1), count)):
            relative = invert(poses[first]) @ poses[second]
            if np.linalg.norm(relative[:3, 3]) > _USEFUL_BASELINE or relative[2, 2] < math.cos(0.2):
                break
        pairs.append((first, second))
    return stills, pairs


@torch.no_grad()
def _learned(task: VideoTask, stills: list[Still]) -> tuple[Camera, Array]:
    """The camera and its path, as the motion network alone has them."""
    pairs, poses = (
        FramePairs(stills, [(index, index + 1) for index in range(len(stills) - 1)]),
        [np.eye(4)],
    )
    for index in range(len(pairs)):
        motion = task.motion(pairs.collate([pairs.draw(index, np.random.default_rng(0))]))
        shift = (motion.translation - motion.residual)[0, :, 0, 0]
        poses.append(poses[-1] @ invert(make_pose(motion.rotation[0].numpy(), shift.numpy())))
    *intrinsics, k1, k2 = (
        task.networks[1].optics(torch.from_numpy(optics_of(stills[0].camera))[None])[0].tolist()
    )
    return Camera(
        stills[0].camera.size,
        intrinsic_matrix(*intrinsics),
        lens=make_lens("radtan", (k1, k2, 0, 0)),
    ), np.stack(poses)


def _report(
    camera: Camera, poses: Array, scene: Reconstruction | None, known: Known
) -> dict[str, Any]:
    turn = widest_turn(poses)
    is_determined = scene.is_determined if scene else turn >= LEAST_TURN
    status = "given" if known.camera else "estimated" if is_determined else "undetermined"
    values = [
        None if status == "undetermined" else float(f"{value:.6g}") for value in optics_of(camera)
    ]
    return dict(zip(("fx", "fy", "cx", "cy", "k1", "k2"), values, strict=True)) | {
        "intrinsics": status,
        "focal_deviation": scene.focal_deviation if scene and status == "estimated" else None,
        "turn_degrees": turn,
        "scale": "metres, from the height"
        if known.height
        else "metres, from the speed"
        if known.speed
        else "none",
        "size": camera.size,
        "frames": len(poses),
    }


def _write_geometry(
    out: Path, clip: Clip, camera: Camera | None, poses: Array, ground: Ground | None, known: Known
) -> None:
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    for seconds, pose in zip(
        range(len(poses)) if clip.times is None else clip.times, poses, strict=True
    ):
        w, *axis = quaternion_wxyz(pose)
        lines.append(" ".join(f"{value:.6f}" for value in (seconds, *pose[:3, 3], *axis, w)))
    write_bytes(out / "trajectory.txt", "\n".join([*lines, ""]).encode())
    if camera:
        tilt = (
            (math.asin(ground.down[2]), math.atan2(ground.down[0], ground.down[1]))
            if ground
            else (0.0, 0.0)
        )
        Rig(
            {
                "camera": replace(
                    camera, ego_from_camera=mounted((0, 0, known.height or 0), 0, *tilt)
                )
            }
        ).save(out / "camera.yaml")


def write_depths(model: DepthModel, clip: Clip, out: Path) -> None:
    """Write depth/FRAME.png, preview.mp4 and preview.jpg."""
    with video_writer(out / "preview.mp4", 10) as append:
        for number, name in enumerate(progress(clip.names, "Writing depth")):
            depth = model.predict(image := read_image(clip.images[number]))
            write_scalars(out / "depth" / f"{name}.png", np.where(depth < 255, depth, np.nan))
            size = scaled(size_of(image), min(640 / image.shape[1], 1))
            nearness = draw_scalars(
                (model.footing.metres or 1) / resized(depth, size), 3 / TYPICAL_DEPTH
            )
            append(picture := np.vstack([resized(image, size), nearness]))
            if number == len(clip.names) // 2:
                write_picture(out / "preview.jpg", picture)
