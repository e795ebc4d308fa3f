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


def stereo_set(root: Path) -> list[Matched]:
    """Every Middlebury scene and KITTI pair under `root`."""

    def found() -> Iterator[Matched]:
        for folder in _folders(root):
            name = folder.relative_to(root.parent).as_posix()
            for truth, (left, right, reader) in _MIDDLEBURY.items():
                if (folder / truth).is_file():
                    sides = (next(folder.glob(side), folder / side) for side in (left, right))
                    yield Matched(name, next(sides), next(sides), folder / truth, reader)
                    break
            for path, left, right in _kitti(folder, "disp_occ_0 disp_occ disp_noc_0 disp_noc"):
                images = folder / left / path.name, folder / right / path.name
                yield Matched(f"{name}/{path.stem}", *images, path, read_scalars)

    return _checked(root, list(found()), "Middlebury or KITTI stereo pairs with true disparity")


def flow_set(root: Path) -> list[Matched]:
    """Every Flying Chairs, Sintel, Middlebury and KITTI pair under `root`."""

    def found() -> Iterator[tuple[Path, Path, Path]]:
        for folder in _folders(root):
            for path in sorted(folder.glob("[!.]*.flo")):
                yield from _beside_flo(path)
            for path, left, _ in _kitti(folder, "flow_occ flow_noc"):
                yield (
                    folder / left / path.name,
                    folder / left / path.name.replace("_10.", "_11."),
                    path,
                )

    pairs = [
        Matched(each[0].relative_to(root.parent).with_suffix("").as_posix(), *each, read_flow)
        for each in found()
    ]
    return _checked(root, pairs, "Flying Chairs, Sintel, Middlebury or KITTI pairs with true flow")


def _beside_flo(path: Path) -> Iterator[tuple[Path, Path, Path]]:
    scene, above = path.parent.name, path.parent.parent.parent
    if chairs := re.fullmatch(r"(.*)(_flow|-gt)", path.stem):
        endings = ("_img1", "_img2") if chairs[2] == "_flow" else ("-img0", "-img1")
        first, second = (path.with_name(f"{chairs[1]}{ending}.ppm") for ending in endings)
        yield first, second, path
    elif sintel := re.fullmatch(r"frame_(\d+)", path.stem):
        for folder in (above / version / scene for version in ("clean", "final")):
            if folder.is_dir():
                yield (
                    folder / f"{path.stem}.png",
                    folder / f"frame_{int(sintel[1]) + 1:04}.png",
                    path,
                )
    elif path.stem == "flow10":
        folder = (
            path.parent if path.with_name("frame10.png").exists() else above / "other-data" / scene
        )
        yield folder / "frame10.png", folder / "frame11.png", path


def _kitti(folder: Path, truth_folders: str) -> Iterator[tuple[Path, str, str]]:
    truths = next(
        (folder / name for name in truth_folders.split() if (folder / name).is_dir()), None
    )
    if truths:
        cameras = next(
            (names for names in _KITTI_CAMERAS if (folder / names[0]).is_dir()), _KITTI_CAMERAS[0]
        )
        for path in sorted(truths.glob("[!.]*.png")):
            yield path, *cameras


def _folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder")
    return sorted(
        path
        for path in root.glob("**/")
        if not any(part[0] == "." for part in path.relative_to(root).parts)
    )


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
