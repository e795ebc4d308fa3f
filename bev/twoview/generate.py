"""Writing generated pairs: flow in the layout of Flying Chairs, and stereo in KITTI's."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.errors import InputError
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import make_pose, mounted
from bev.io.fields import write_flow, write_scalars
from bev.io.files import new_folder
from bev.io.images import IMAGE_SUFFIXES, read_image
from bev.io.pictures import write_picture
from bev.progress import progress
from bev.sim.cutouts import Rng, cutout_pair, dead_leaves, flying, sideways
from bev.sim.render import render
from bev.sim.world import World
from bev.threads import thread_map

_PAIRS_A_TOWN = 8
_PAIRS_A_PALETTE = 100
_PICTURES_A_PALETTE = 32
_TEXTURE_SIDE = 640  # pixels; the user's pictures are shrunk to this shorter side
_KITTI_LIMIT = 255  # pixels of disparity that its 16-bit PNGs hold


def generate_pairs(
    out: Path,
    stereo: bool,
    count: int,
    size: Size,
    seed: int = 0,
    towns: bool = False,
    pictures: Path | None = None,
) -> None:
    """Fill the new folder `out` with `count` pairs and their exact flow or disparity.

    They show shapes cut from `pictures`, or else from generated textures. With `towns` they show
    the simulator's streets.
    """
    if count < 1 or seed < 0 or not all(64 <= side <= 4096 for side in size):
        raise InputError(
            "give at least one pair, 64 to 4096 pixels a side, and a seed of 0 or more"
        )
    if towns and pictures:
        raise InputError("--pictures are for cut-outs; leave out either it or --towns")
    files = _image_files(pictures) if pictures else []
    write_pair = _write_stereo if stereo else _write_flow
    group = _PAIRS_A_TOWN if towns else _PAIRS_A_PALETTE

    with new_folder(out) as draft:

        def write_group(first: int) -> None:
            rng = np.random.default_rng((seed, first, 2))
            if towns:
                pairs = _town_pairs(stereo, size, rng)
            else:
                pairs = _cutout_pairs(stereo, size, files, rng)
            for number in range(first, min(first + group, count)):
                write_pair(draft, number, *next(pairs))

        starts = range(0, count, group)
        at_once = 2 * max(cv2.getNumThreads(), 1)
        for index in progress(range(0, len(starts), at_once), "Generating"):
            thread_map(write_group, starts[index : index + at_once])


def _write_flow(root: Path, number: int, first: Array, second: Array, flow: Array) -> None:
    write_picture(root / f"{number:05}_img1.ppm", first)
    write_picture(root / f"{number:05}_img2.ppm", second)
    write_flow(root / f"{number:05}_flow.flo", flow)


def _write_stereo(root: Path, number: int, left: Array, right: Array, flow: Array) -> None:
    name = f"{number:06}_10.png"
    disparity = -flow[..., 0]
    is_storable = (disparity > -0.01) & (disparity < _KITTI_LIMIT)
    write_picture(root / "image_2" / name, left)
    write_picture(root / "image_3" / name, right)
    write_scalars(root / "disp_occ_0" / name, np.where(is_storable, disparity, np.nan))


def _image_files(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{folder}: no images in this folder")
    return files


def _cutout_pairs(
    stereo: bool, size: Size, files: list[Path], rng: Rng
) -> Iterator[tuple[Array, Array, Array]]:
    if files:
        chosen = rng.permutation(len(files))[:_PICTURES_A_PALETTE]
        palette = [_texture(files[index]) for index in chosen]
    else:
        scene = World(int(rng.integers(2**31)), 1).scene()
        palette = [render(scene, _street_camera((448, 256), rng)).image for _ in range(6)]
    palette += [dead_leaves(rng) for _ in range(len(palette) // 3 if files else 24)]
    while True:
        yield cutout_pair(palette, size, sideways if stereo else flying, rng)


@lru_cache(maxsize=64)
def _texture(path: Path) -> Array:
    image = read_image(path)
    scale = min(_TEXTURE_SIDE / min(image.shape[:2]), 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _town_pairs(stereo: bool, size: Size, rng: Rng) -> Iterator[tuple[Array, Array, Array]]:
    world = World(int(rng.integers(2**31)), _PAIRS_A_TOWN)
    camera = _street_camera(size, rng)
    while True:
        if stereo or rng.random() < 0.5:
            camera = _street_camera(size, rng)
        first = render(world.scene(), camera)
        if stereo:
            baseline = rng.uniform(0.2, 0.6) * camera.position[2] / 1.6  # metres, by the height
            right = camera.moved(make_pose(np.eye(3), baseline * camera.rotation[:, 0]))
            second = render(world.scene(), right)
        else:
            world.advance(rng.uniform(0.02, 0.1))  # seconds
            second = render(world.scene(), camera)
        yield first.image, second.image, first.flow_to(second)
        world.advance(0.8)


def _street_camera(size: Size, rng: Rng) -> Camera:
    """A random pinhole camera on the vehicle, which looks ahead or back."""
    focal = size[0] * rng.uniform(0.6, 1.2)
    yaw = rng.normal(0, 0.35)
    if rng.random() < 0.3:
        yaw += np.pi
    position = (1.5, rng.uniform(-0.7, 0.7), rng.uniform(1.1, 2))
    pitch = rng.uniform(0, 0.12)
    roll = rng.normal(0, 0.02)
    intrinsics = intrinsic_matrix(focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2)
    return Camera(size, intrinsics, mounted(position, yaw, pitch, roll))
