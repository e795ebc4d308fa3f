"""Finding pairs with true disparity or flow, in the layouts of the public sets."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.fields import read_flow, read_scalars
from bev.io.images import read_pair, size_text


class Matched(NamedTuple):
    """Two images, and the file of their true disparity or flow."""

    name: str
    first: Path
    second: Path
    truth_file: Path
    read_truth: Callable[[Path], Array]

    def load(self) -> tuple[Array, Array, Array]:
        """Both images, and (rows, columns) disparity or (rows, columns, 2) flow."""
        first, second = read_pair(self.first, self.second)
        truth = self.read_truth(self.truth_file)
        if truth.shape[:2] != first.shape[:2]:
            raise InputError(
                f"{self.truth_file} is {size_text(truth)}, but {self.first} is {size_text(first)}"
            )
        return first, second, truth


def _by_width(full_width: int, path: Path) -> Array:
    """Middlebury's smaller copies keep the full size's disparities."""
    stored = read_scalars(path, 1)
    return stored / np.float32(max(round(full_width / stored.shape[1]), 1))


# The truth's file -> the two images beside it, and its reader.
_MIDDLEBURY: dict[str, tuple[str, str, Callable[[Path], Array]]] = {
    "disp0GT.pfm": ("im0.png", "im1.png", read_scalars),
    "disp0.pfm": ("im0.png", "im1.png", read_scalars),
    "disp1.png": ("view1.png", "view5.png", partial(_by_width, 1330)),
    "disp2.png": ("im2.png", "im6.png", partial(_by_width, 1800)),
    "disp2.pgm": ("im2.*", "im6.*", partial(read_scalars, steps=8)),
    "truedisp.pgm": ("imL.*", "imR.*", partial(read_scalars, steps=16)),
}
_KITTI_CAMERAS = (("image_2", "image_3"), ("colored_0", "colored_1"), ("image_0", "image_1"))
_KITTI_DISPARITIES = ("disp_occ_0", "disp_occ", "disp_noc_0", "disp_noc")  # the first found counts
_KITTI_FLOWS = ("flow_occ", "flow_noc")


def stereo_set(root: Path) -> list[Matched]:
    """Every Middlebury scene and KITTI pair under `root`."""
    pairs = []
    for folder in _folders(root):
        name = folder.relative_to(root.parent).as_posix()
        pairs += _middlebury_stereo(folder, name)
        for truth, left, right in _kitti(folder, _KITTI_DISPARITIES):
            pairs.append(Matched(f"{name}/{truth.stem}", left, right, truth, read_scalars))
    return _checked(root, pairs, "Middlebury or KITTI stereo pairs with true disparity")


def flow_set(root: Path) -> list[Matched]:
    """Every Flying Chairs, Sintel, Middlebury and KITTI pair under `root`."""
    pairs = []
    for folder in _folders(root):
        for first, second, truth in _flow_files(folder):
            name = first.relative_to(root.parent).with_suffix("").as_posix()
            pairs.append(Matched(name, first, second, truth, read_flow))
    return _checked(root, pairs, "Flying Chairs, Sintel, Middlebury or KITTI pairs with true flow")


def _middlebury_stereo(folder: Path, name: str) -> list[Matched]:
    for truth, (left_pattern, right_pattern, reader) in _MIDDLEBURY.items():
        if (folder / truth).is_file():
            left = next(folder.glob(left_pattern), folder / left_pattern)
            right = next(folder.glob(right_pattern), folder / right_pattern)
            return [Matched(name, left, right, folder / truth, reader)]
    return []


def _flow_files(folder: Path) -> Iterator[tuple[Path, Path, Path]]:
    """The first image, the second, and the true flow."""
    for truth in sorted(folder.glob("[!.]*.flo")):
        yield from _beside_flo(truth)
    for truth, left, _ in _kitti(folder, _KITTI_FLOWS):
        yield left, left.with_name(left.name.replace("_10.", "_11.")), truth


def _beside_flo(path: Path) -> Iterator[tuple[Path, Path, Path]]:
    scene = path.parent.name
    above = path.parent.parent.parent
    chairs = re.fullmatch(r"(.*)(_flow|-gt)", path.stem)
    sintel = re.fullmatch(r"frame_(\d+)", path.stem)
    if chairs:
        endings = ("_img1", "_img2") if chairs[2] == "_flow" else ("-img0", "-img1")
        first, second = (path.with_name(f"{chairs[1]}{ending}.ppm") for ending in endings)
        yield first, second, path
    elif sintel:
        following = f"frame_{int(sintel[1]) + 1:04}"
        for version in ("clean", "final"):
            folder = above / version / scene
            if folder.is_dir():
                yield folder / f"{path.stem}.png", folder / f"{following}.png", path
    elif path.stem == "flow10":  # Middlebury
        is_beside = path.with_name("frame10.png").exists()
        folder = path.parent if is_beside else above / "other-data" / scene
        yield folder / "frame10.png", folder / "frame11.png", path


def _kitti(folder: Path, truth_folders: tuple[str, ...]) -> Iterator[tuple[Path, Path, Path]]:
    """Each true field, with its left image and its right."""
    truths = [folder / name for name in truth_folders if (folder / name).is_dir()]
    if not truths:
        return
    cameras = [names for names in _KITTI_CAMERAS if (folder / names[0]).is_dir()]
    left, right = (cameras or _KITTI_CAMERAS)[0]
    for path in sorted(truths[0].glob("[!.]*.png")):
        yield path, folder / left / path.name, folder / right / path.name


def _folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder")

    def is_visible(folder: Path) -> bool:
        return not any(part.startswith(".") for part in folder.relative_to(root).parts)

    return sorted(filter(is_visible, root.glob("**/")))


def _checked(root: Path, pairs: list[Matched], expected: str) -> list[Matched]:
    if not pairs:
        raise InputError(f"{root}: found no {expected}")
    for pair in pairs:
        for image in (pair.first, pair.second):
            if not image.is_file():
                raise InputError(
                    f"{image}: the image is missing, though {pair.truth_file} is there"
                )
    return pairs
