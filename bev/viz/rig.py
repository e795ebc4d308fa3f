"""Pictures that show whether a calibration is right."""

from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.grid import Grid
from bev.geometry.rig import Rig
from bev.viz.maps import as_picture, colour_of, draw_paths
from bev.viz.panels import BACKGROUND, camera_sheet, side_by_side, write
from bev.viz.plans import draw_on_ground, draw_pixel_paths

_SIDE = 750


def draw_rig(images: Mapping[str, Array], rig: Rig) -> Array:
    """The images under a ground grid and the horizon; the coverage from above; the images laid on the ground."""
    cameras = {
        name: rig[name].resized((image.shape[1], image.shape[0])) for name, image in images.items()
    }
    # A car's cameras see tens of metres of ground, a small robot's a few.
    height = np.clip(np.median([abs(camera.position[2]) for camera in rig.values()]), 0.05, 5)
    square = min((0.1, 0.2, 0.5, 1, 2, 5), key=lambda size: abs(np.log(size / height / 1.2)))
    marked = {name: _marked(images[name], camera, square) for name, camera in cameras.items()}
    sheet = camera_sheet(marked, rig, 2 * _SIDE // min(len(rig), int(np.ceil(len(rig) ** 0.5))))
    from_above = side_by_side(
        [_coverage(rig, 25 * square), _stitched(images, cameras, 10 * square)]
    )
    write(sheet, f"ground squares of {square:g} m; the horizon in red", (6, len(sheet) - 8))
    return np.vstack([sheet, cv2.resize(from_above, (sheet.shape[1], _SIDE))])


def _marked(image: Array, camera: Camera, square: float) -> Array:
    picture = image.copy()
    lines = np.stack(np.meshgrid(np.linspace(-12, 12, 241), np.arange(-12, 13)), axis=-1) * square
    draw_on_ground(picture, camera, np.concatenate([lines, lines[..., ::-1]]), (80, 255, 160))
    picture = cv2.addWeighted(picture, 0.6, image, 0.4, 0)
    around = np.linspace(0, 2 * np.pi, 361)
    horizon = camera.project_rays(np.stack([np.cos(around), np.sin(around), 0 * around], axis=1))[0]
    draw_pixel_paths(picture, horizon[None], (255, 60, 60))
    return picture


def _ground(reach: float) -> tuple[Grid, Array]:
    grid = Grid((-reach, reach), (-reach, reach), cell=2 * reach / _SIDE)
    return grid, np.pad(as_picture(grid.centres()), ((0, 0), (0, 0), (0, 1)))


def _coverage(rig: Rig, reach: float) -> Array:
    grid, points = _ground(reach)
    picture = np.full(points.shape, BACKGROUND, np.float32)
    for name, camera in rig.items():
        picture[camera.project(points)[1]] += np.array(colour_of(name)) * 0.4
    picture = picture.clip(0, 255).astype(np.uint8)
    for name, camera in rig.items():
        axis = camera.position[:2] + np.outer([0, 0.6 * reach], camera.rotation[:2, 2])
        draw_paths(picture, grid, axis[None].clip(-reach, reach), colour_of(name))
        row, column = (_SIDE - grid.coordinates(axis[1].clip(-reach, reach))).astype(int).tolist()
        write(picture, name, (column - 4 * len(name), row))
    write(picture, f"ground seen by each camera, {2 * reach:g} m across; forward is up", (6, 16))
    return picture


def _stitched(images: Mapping[str, Array], cameras: Mapping[str, Camera], reach: float) -> Array:
    _, points = _ground(reach)
    total, count = np.zeros(points.shape, np.float32), np.zeros((_SIDE, _SIDE, 1), np.float32)
    for name, camera in cameras.items():
        pixels, seen = camera.project(points)
        total[seen] += cv2.remap(
            images[name],
            np.where(seen[..., None], pixels, 0).astype(np.float32),
            None,
            cv2.INTER_LINEAR,
        )[seen]
        count[seen] += 1
    picture = np.where(count > 0, total / count.clip(1), BACKGROUND).astype(np.uint8)
    write(
        picture, f"images on the ground, {2 * reach:g} m across: road marks should join up", (6, 16)
    )
    return picture
