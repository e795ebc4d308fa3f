"""The files that a fit leaves: its report, the camera, its path, and depth maps."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bev.arrays import Array, size_of
from bev.datasets.clips import Clip
from bev.geometry.camera import Camera
from bev.geometry.poses import mounted, quaternion_wxyz
from bev.geometry.rig import Rig
from bev.geometry.warping import resized, scaled
from bev.io.fields import write_scalars
from bev.io.files import write_bytes
from bev.io.images import read_image
from bev.io.pictures import video_writer, write_picture
from bev.progress import progress
from bev.videodepth.config import CameraPriors
from bev.videodepth.model import DepthModel
from bev.videodepth.networks import TYPICAL_DEPTH
from bev.videodepth.samples import optics_of
from bev.videodepth.sfm.ground import Ground
from bev.videodepth.sfm.reconstruct import LEAST_ROTATION, Reconstruction, widest_rotation
from bev.viz.fields import draw_scalars
from bev.viz.panels import stacked

_OPTICS_NAMES = ("fx", "fy", "cx", "cy", "k1", "k2")
_FURTHEST = 255  # units of depth that a 16-bit PNG holds
_PREVIEW_WIDTH = 640
_PREVIEW_FPS = 10
_PREVIEW_NEAREST = 3 / TYPICAL_DEPTH  # the inverse depth at the end of the colour scale


def geometry_report(
    camera: Camera, poses: Array, scene: Reconstruction | None, priors: CameraPriors
) -> dict[str, Any]:
    """The intrinsics, unless the motion leaves them undetermined, and where the scale is from."""
    rotation = widest_rotation(poses)
    is_determined = scene.is_determined if scene else rotation >= LEAST_ROTATION
    values: list[float | None] = [float(f"{value:.6g}") for value in optics_of(camera)]
    if priors.camera:
        status = "given"
    elif is_determined:
        status = "estimated"
    else:
        status = "undetermined"
        values = [None] * len(values)

    if priors.height:
        scale = "metres, from the height"
    elif priors.speed:
        scale = "metres, from the speed"
    else:
        scale = "none"
    return {
        **dict(zip(_OPTICS_NAMES, values, strict=True)),
        "intrinsics": status,
        "focal_deviation": scene.focal_deviation if scene and status == "estimated" else None,
        "turn_degrees": rotation,
        "scale": scale,
        "size": camera.size,
        "frames": len(poses),
    }


def write_trajectory(path: Path, poses: Array, times: Array | None, in_metres: bool = True) -> None:
    """In TUM's format. Without `times`, a frame's time is its number."""
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    if not in_metres:
        lines.append("# scale: none")  # so that a recording does not take it for its poses
    for seconds, pose in zip(range(len(poses)) if times is None else times, poses, strict=True):
        w, x, y, z = quaternion_wxyz(pose)
        lines.append(" ".join(f"{value:.6f}" for value in (seconds, *pose[:3, 3], x, y, z, w)))
    write_bytes(path, "\n".join([*lines, ""]).encode())


def write_camera(path: Path, camera: Camera, height: float | None, ground: Ground | None) -> None:
    """A rig of one camera, with the pitch and the roll that the ground gives."""
    pitch = math.asin(ground.down[2]) if ground else 0.0
    roll = math.atan2(ground.down[0], ground.down[1]) if ground else 0.0
    pose = mounted((0, 0, height or 0), 0, pitch, roll)
    Rig({"camera": replace(camera, ego_from_camera=pose)}).save(path)


def write_depths(model: DepthModel, clip: Clip, out: Path) -> None:
    """Write depth/FRAME.png, preview.mp4 and preview.jpg."""
    with video_writer(out / "preview.mp4", _PREVIEW_FPS) as append:
        for number, name in enumerate(progress(clip.names, "Writing depth")):
            image = read_image(clip.images[number])
            depth = model.predict(image)
            write_scalars(out / "depth" / f"{name}.png", np.where(depth < _FURTHEST, depth, np.nan))

            size = scaled(size_of(image), min(_PREVIEW_WIDTH / image.shape[1], 1))
            inverse_depth = (model.metadata.metres or 1) / resized(depth, size)
            drawn = draw_scalars(inverse_depth, _PREVIEW_NEAREST)
            picture = stacked({"Image": resized(image, size), "Inverse depth": drawn})
            append(picture)
            if number == len(clip.names) // 2:
                write_picture(out / "preview.jpg", picture)
