"""Ranging circle targets in a pair, or in every frame of a recording."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from bev.arrays import Array
from bev.datasets.images import read_image
from bev.datasets.pairs import is_sequence, stereo_pairs
from bev.datasets.video import VIDEO_SUFFIXES
from bev.geometry.camera import Size
from bev.stereo import StereoPair, Target, find_targets
from bev.viz.output import video_writer, write_picture
from bev.viz.panels import side_by_side
from bev.viz.targets import draw_targets


def range_targets(
    left: Path,
    right: Path | None,
    load_pair: Callable[[Size], StereoPair],
    plain: bool = False,
    out: Path | None = None,
) -> Iterator[tuple[str, list[Target]]]:
    """`load_pair` is given the images' size. `out` is a picture for one pair; a video or a folder for several."""
    pair = None
    with ExitStack() as stack:
        append = stack.enter_context(video_writer(out, 10)) if out and out.suffix.lower() in VIDEO_SUFFIXES else None
        for name, *sources in stereo_pairs(left, right):
            if pair is None:
                height, width = read_image(sources[0]).shape[:2]
                pair = load_pair((width, height))
            images = [read_image(source, camera.size) for source, camera in zip(sources, pair.cameras, strict=True)]
            targets = find_targets(images[0], images[1], pair, plain)
            if append:
                append(_picture(images, targets))
            elif out:
                write_picture(out / f"{name}.jpg" if is_sequence(left) else out, _picture(images, targets))
            yield name, targets


def _picture(images: list[Array], targets: list[Target]) -> Array:
    def marked(image: Array, side: str) -> Array:
        return draw_targets(
            image, (([edge.points for edge in getattr(each, side).edges], f"{each.distance:.3f} m") for each in targets)
        )

    return side_by_side([marked(images[0], "left"), marked(images[1], "right")])
