"""Pairs of images, left and right or earlier and later, from files, folders and videos."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from bev.datasets.matching import match_names
from bev.datasets.recordings import images_in
from bev.errors import InputError, concerning, notice
from bev.io.images import ImageSource, read_image
from bev.io.video import VIDEO_SUFFIXES, Video

Pair = tuple[str, ImageSource, ImageSource]  # a name, and the two images


def is_sequence(path: Path) -> bool:
    """A folder or a video."""
    return path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES


def frames_of(path: Path) -> dict[str, ImageSource]:
    """The frames of a folder, a video or one image, by name and in order."""
    if not is_sequence(path):
        return {path.stem: path}
    if not path.is_dir():
        video = Video(path)
        return {str(number): partial(video.read, number) for number in range(video.count)}
    images = images_in(path)
    if not images:
        raise InputError(f"{path}: no images in this folder")
    return {image.stem: image for image in images}


def is_footage(path: Path) -> bool:
    """A video, or a folder of frames with no true flow among them."""
    if path.is_dir():
        return bool(images_in(path)) and not any(path.glob("*.flo"))
    return is_sequence(path)


def consecutive_pairs(path: Path) -> list[Pair]:
    """Each is named for its first frame."""
    frames = frames_of(path)
    if len(frames) < 2:
        raise InputError(f"{path}: there is only one frame")
    return [(name, first, second) for (name, first), (_, second) in pairwise(frames.items())]


def named_stereo_pairs(left: Path, right: Path | None) -> tuple[list[str], Iterable[Pair]]:
    """`stereo_pairs`, and their names before any image is decoded."""
    if right is None:
        return list(frames_of(left)), stereo_pairs(left)
    pairs = list(stereo_pairs(left, right))
    return [name for name, *_ in pairs], pairs


def stereo_pairs(left: Path, right: Path | None = None) -> Iterator[Pair]:
    """The frames that `left` and `right` share.

    Without `right`, each frame holds both images side by side. One folder given twice holds
    images with `left` and with `right` in their names.
    """
    if right is None:
        yield from _halves(left)
        return
    sides = {"left": frames_of(left), "right": frames_of(right)}
    if left.is_dir() and left.resolve() == right.resolve():
        for side, frames in sides.items():
            sides[side] = {name: each for name, each in frames.items() if side in name.lower()}
        if not all(sides.values()):
            raise InputError(
                f"{left}: in a single folder, the images need `left` and `right` in their names"
            )
    with concerning(left):
        matches = match_names({side: list(frames) for side, frames in sides.items()})
    left_images = list(sides["left"].values())
    right_images = list(sides["right"].values())
    for name, images in matches:
        if len(images) == 2:
            yield name, left_images[images["left"]], right_images[images["right"]]
        else:
            notice(f"Skipping frame {name}: it has only a {next(iter(images))} image.")


def _halves(path: Path) -> Iterator[Pair]:
    for name, source in frames_of(path).items():
        both = read_image(source)
        if both.shape[1] % 2:
            raise InputError(
                f"{path}: a side-by-side frame has an even width; or give the right image too"
            )
        left, right = np.hsplit(both, 2)
        yield name, left, right
