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

LoadPair = Callable[
    [Size], StereoPair
]  # given the images' size, for a calibration that states none


def calibrated_frames(
    pairs: Iterable[Pair], load_pair: LoadPair | None
) -> Iterator[tuple[str, ImageSource, ImageSource, StereoPair | None]]:
    pair = None
    for name, first, second in pairs:
        pair = pair or (load_pair(size_of(read_image(first))) if load_pair else None)
        yield name, first, second, pair


def range_targets(
    pairs: Iterable[Pair],
    load_pair: LoadPair,
    plain: bool = False,
    network: StereoModel | None = None,
    picture_of: Callable[[str], Path] | None = None,
    video: Path | None = None,
) -> Iterator[tuple[str, list[Target]]]:
    """What was found is drawn into `video`, or into the file that `picture_of` gives for the frame's name."""
    with ExitStack() as stack:
        append = stack.enter_context(video_writer(video, 10)) if video else None
        for name, first, second, pair in calibrated_frames(pairs, load_pair):
            assert pair is not None
            images = [
                read_image(first, pair.cameras[0].size),
                read_image(second, pair.cameras[1].size),
            ]
            targets = find_targets(images[0], images[1], pair, plain, network)
            if append:
                append(_picture(images, targets))
            elif picture_of:
                write_picture(picture_of(name), _picture(images, targets))
            yield name, targets


def _picture(images: list[Array], targets: list[Target]) -> Array:
    def marked(image: Array, side: str) -> Array:
        return draw_targets(
            image,
            (
                ([edge.points for edge in getattr(each, side).edges], f"{each.distance:.3f} m")
                for each in targets
            ),
        )

    return side_by_side([marked(images[0], "left"), marked(images[1], "right")])


def write_disparity(path: Path, found: Disparity) -> None:
    """With the uncertainty, a picture and any depth beside it."""
    write_scalars(path, found.pixels)
    write_scalars(path.with_suffix(".sigma.pfm"), found.sigma)
    if found.pair:
        write_scalars(path.with_suffix(".depth.pfm"), found.depth)
    write_picture(
        path.with_suffix(".preview.jpg"), side_by_side([found.image, draw_scalars(found.pixels)])
    )
