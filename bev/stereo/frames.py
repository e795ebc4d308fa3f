"""Ranging targets or finding disparity in a pair, or in every frame of a recording."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from bev.arrays import Array, Size, size_of
from bev.datasets.pairs import Pair
from bev.io.fields import write_scalars
from bev.io.images import ImageSource, read_image
from bev.io.pictures import video_writer, write_picture
from bev.stereo import Disparity, StereoModel, StereoPair, Target, find_targets
from bev.viz.fields import draw_scalars
from bev.viz.panels import side_by_side
from bev.viz.targets import draw_targets

# It is given the images' size, for a calibration that states none.
LoadPair = Callable[[Size], StereoPair]
_VIDEO_FPS = 10


def calibrated_frames(
    pairs: Iterable[Pair], load_pair: LoadPair | None
) -> Iterator[tuple[str, ImageSource, ImageSource, StereoPair | None]]:
    """Each named pair of images with its calibration, which is loaded for the first one's size."""
    pair = None
    for name, first, second in pairs:
        if load_pair and pair is None:
            pair = load_pair(size_of(read_image(first)))
        yield name, first, second, pair


def range_targets(
    pairs: Iterable[Pair],
    load_pair: LoadPair,
    plain: bool = False,
    network: StereoModel | None = None,
    picture_of: Callable[[str], Path] | None = None,
    video: Path | None = None,
) -> Iterator[tuple[str, list[Target]]]:
    """Each frame's name and targets, as `find_targets` finds them.

    They are drawn into `video`, or into the file that `picture_of` gives for the frame's name.
    """
    with ExitStack() as stack:
        append = stack.enter_context(video_writer(video, _VIDEO_FPS)) if video else None
        for name, first, second, pair in calibrated_frames(pairs, load_pair):
            assert pair is not None
            left = read_image(first, pair.cameras[0].size)
            right = read_image(second, pair.cameras[1].size)
            targets = find_targets(left, right, pair, plain, network)
            if append:
                append(_picture(left, right, targets))
            elif picture_of:
                write_picture(picture_of(name), _picture(left, right, targets))
            yield name, targets


def _picture(left: Array, right: Array, targets: list[Target]) -> Array:
    left_marks = []
    right_marks = []
    for target in targets:
        caption = f"{target.distance:.3f} m"
        left_marks.append(([edge.points for edge in target.left.edges], caption))
        right_marks.append(([edge.points for edge in target.right.edges], caption))
    return side_by_side(
        {"Left": draw_targets(left, left_marks), "Right": draw_targets(right, right_marks)}
    )


def write_disparity(path: Path, disparity: Disparity) -> None:
    """With the uncertainty, a picture and any depth beside it."""
    write_scalars(path, disparity.pixels)
    write_scalars(path.with_suffix(".sigma.pfm"), disparity.sigma)
    if disparity.pair:
        write_scalars(path.with_suffix(".depth.pfm"), disparity.depth)
    preview = side_by_side(
        {"Left image": disparity.image, "Disparity": draw_scalars(disparity.pixels)}
    )
    write_picture(path.with_suffix(".preview.jpg"), preview)
