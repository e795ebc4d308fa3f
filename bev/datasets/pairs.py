"""Pairs of images, left and right or earlier and later, from files, folders and videos."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.camera_files import images_in
from bev.datasets.matching import Match, match_names, match_videos
from bev.datasets.name_stamps import stamps_in
from bev.errors import InputError, concerning, notice
from bev.io.images import ImageSource, read_image
from bev.io.video import VIDEO_SUFFIXES, Video

Pair = tuple[str, ImageSource, ImageSource]  # a name, and the two images

_MOST_NAMED = 3  # of the frames that are skipped
_LONG_INTERVAL = 1.5  # times the usual one
_LARGEST_SKEW = 0.005  # seconds


def is_sequence(path: Path) -> bool:
    """A folder or a video."""
    return path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES


def frames_of(path: Path) -> dict[str, ImageSource]:
    """The frames of a folder, a video or one image, by name and in order."""
    return timed_frames_of(path)[0]


def timed_frames_of(path: Path) -> tuple[dict[str, ImageSource], Array | None]:
    """`frames_of`, and their (frames,) seconds if the video or the names have them."""
    if _is_video(path):
        video = Video(path)
        return _of_video(video), video.times
    frames = _of_files(path)
    names = list(frames)
    with concerning(path):
        stamps = stamps_in(names)
    if not stamps:
        return frames, None
    order = np.argsort(stamps.values)
    frames = {names[index]: frames[names[index]] for index in order}
    return frames, stamps.values[order] if stamps.are_seconds else None


def is_footage(path: Path) -> bool:
    """A video, or a folder of frames with no true flow among them."""
    if path.is_dir():
        return bool(images_in(path)) and not any(path.glob("*.flo"))
    return is_sequence(path)


def consecutive_pairs(path: Path) -> list[Pair]:
    """Each is named for its first frame."""
    frames, times = timed_frames_of(path)
    if len(frames) < 2:
        raise InputError(f"{path}: there is only one frame")
    if times is not None:
        _report_gaps(path, list(frames), np.diff(times))
    return [(name, first, second) for (name, first), (_, second) in pairwise(frames.items())]


def named_stereo_pairs(left: Path, right: Path | None) -> tuple[list[str], Iterable[Pair]]:
    """`stereo_pairs`, and their names before any image is decoded."""
    if right is None:
        return list(frames_of(left)), stereo_pairs(left)
    pairs = list(stereo_pairs(left, right))
    return [name for name, *_ in pairs], pairs


def stereo_pairs(left: Path, right: Path | None = None) -> Iterator[Pair]:
    """The frames that `left` and `right` share, matched as the cameras of a recording are.

    Without `right`, each frame holds both images side by side. One folder given twice holds
    images with `left` and with `right` in their names.
    """
    if right is None:
        yield from _halves(left)
        return
    paths = {"left": left, "right": right}
    videos = {side: Video(path) for side, path in paths.items() if _is_video(path)}
    sides = {
        side: _of_video(videos[side]) if side in videos else _of_files(path)
        for side, path in paths.items()
    }
    if left.is_dir() and left.resolve() == right.resolve():
        for side, frames in sides.items():
            sides[side] = {name: each for name, each in frames.items() if side in name.lower()}
        if not all(sides.values()):
            raise InputError(
                f"{left}: in a single folder, the images need `left` and `right` in their names"
            )
    if len(videos) == 2:
        matches, _ = match_videos(videos)
        _report_skew(videos["left"], videos["right"], matches)
    else:
        with concerning(left):
            matches = match_names({side: list(frames) for side, frames in sides.items()})
    _report_unpaired(matches)
    left_images = list(sides["left"].values())
    right_images = list(sides["right"].values())
    for name, images in matches:
        if len(images) == 2:
            yield name, left_images[images["left"]], right_images[images["right"]]


def _is_video(path: Path) -> bool:
    return is_sequence(path) and not path.is_dir()


def _of_video(video: Video) -> dict[str, ImageSource]:
    return {str(number): partial(video.read, number) for number in range(video.count)}


def _of_files(path: Path) -> dict[str, ImageSource]:
    images = images_in(path) if path.is_dir() else [path]
    if not images:
        others = sorted({each.suffix for each in path.glob("[!.]*.*") if each.is_file()})
        hint = f"; {', '.join(others[:3])} is not read as an image" if others else ""
        raise InputError(f"{path}: no images in this folder{hint}")
    return {image.stem: image for image in images}


def _report_gaps(path: Path, names: list[str], intervals: Array) -> None:
    """Flow is in pixels a pair, so it jumps where frames were dropped."""
    usual = np.median(intervals)
    count = np.count_nonzero(intervals > _LONG_INTERVAL * usual)
    if count:
        notice(
            f"{path}: {count} of {len(intervals)} pairs span more than the usual {usual:.3g} s, "
            f"up to {intervals.max():.3g} s after frame {names[intervals.argmax()]}."
        )


def _report_unpaired(matches: list[Match]) -> None:
    unpaired = [match for match in matches if len(match.images) == 1]
    for name, images in unpaired[:_MOST_NAMED]:
        notice(f"Skipping frame {name}: it has only a {next(iter(images))} image.")
    if len(unpaired) > _MOST_NAMED:
        notice(f"Skipping {len(unpaired) - _MOST_NAMED} more frames that have only one image.")


def _report_skew(left: Video, right: Video, matches: list[Match]) -> None:
    """Rates that do not divide each other pair frames that were not taken together."""
    pairs = [images for _, images in matches if len(images) == 2]
    offsets = [left.times[each["left"]] - right.times[each["right"]] for each in pairs]
    if offsets and np.ptp(offsets) > _LARGEST_SKEW:
        notice(
            f"{left.path} has {left.rate:.4g} frames a second and {right.path} {right.rate:.4g}; "
            f"the time between a pair's images varies by {1000 * np.ptp(offsets):.0f} ms, which "
            "gives a wrong depth to what moves."
        )


def _halves(path: Path) -> Iterator[Pair]:
    for name, source in frames_of(path).items():
        both = read_image(source)
        if both.shape[1] % 2:
            raise InputError(
                f"{path}: a side-by-side frame has an even width; or give the right image too"
            )
        left, right = np.hsplit(both, 2)
        yield name, left, right
