"""Which images of different cameras belong to one frame."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.name_stamps import NUMBER, Stamps, stamps_in
from bev.errors import InputError, notice
from bev.io.video import Video

_HALF_AN_INTERVAL = 0.501  # with a margin for rounding


class Match(NamedTuple):
    """One frame."""

    name: str
    images: dict[str, int]  # which of its images each camera gives; the first names the frame


def natural_key(name: str) -> list[tuple[float, str]]:
    """Sorts 1, 2, 10, and 0.25 before 0.5."""
    parts = re.split(f"({NUMBER.pattern})", name)  # text and numbers, by turns
    return [(float(part), part) if index % 2 else (0.0, part) for index, part in enumerate(parts)]


def match_names(stems: Mapping[str, Sequence[str]]) -> list[Match]:
    """Match by timestamp where file names have one; else by name; else by their last number.

    `stems` are the names of each camera's images, without their suffixes.
    """
    if all(len(names) == 1 for names in stems.values()):
        first_camera = next(iter(stems))
        return [Match(stems[first_camera][0], dict.fromkeys(stems, 0))]
    stamps = _stamps(stems)
    if stamps:
        matches = _match_stamps(stamps, stems)
    else:
        numbers = _frame_numbers(stems)
        by_name = _match_keys(stems, stems)
        by_number = _match_keys(numbers, stems) if numbers else by_name
        matches = min(by_name, by_number, key=len)
    if len(stems) > 1 and all(len(match.images) == 1 for match in matches):
        examples = [f"{camera}/{names[0]}" for camera, names in stems.items()]
        raise InputError(
            f"no two cameras share a frame ({' and '.join(examples[:2])}); "
            "name images by frame number or by timestamp"
        )
    return matches


def times_in_names(stems: Mapping[str, Sequence[str]], matches: list[Match]) -> Array | None:
    """(frames,) seconds, if the names that `match_names` matched have timestamps."""
    stamps = _stamps(stems)
    if not stamps or not all(own.are_seconds for own in stamps.values()):
        return None
    times = frame_times({camera: own.values.tolist() for camera, own in stamps.items()}, matches)
    return times if (np.diff(times) >= 0).all() else None


def match_videos(videos: Mapping[str, Video]) -> tuple[list[Match], Array]:
    """The frames, named by number, and their (frames,) seconds."""
    times = _times_of_videos(videos)
    matches = match_times(times, {camera: [""] * len(own) for camera, own in times.items()})
    numbered = [Match(str(number), match.images) for number, match in enumerate(matches)]
    return numbered, frame_times(times, matches)


def _times_of_videos(videos: Mapping[str, Video]) -> dict[str, list[float]]:
    """Each camera's seconds, on one clock.

    Videos start together, unless their files give them different starts on one clock.
    """
    starts = {camera: video.start for camera, video in videos.items()}
    earliest = min(starts.values())
    last = max(starts, key=starts.__getitem__)
    overlap = all(starts[last] <= video.start + video.times[-1] for video in videos.values())
    if starts[last] > earliest:
        reading = "the first" if overlap else "the second, or they would share no frame"
        notice(
            f"{videos[last].path}: its timestamps start {starts[last] - earliest:.3f} s after "
            f"another camera's. It may have started late, or have its own clock; "
            f"taking {reading}."
        )
    return {
        camera: (video.times + (video.start - earliest if overlap else 0)).tolist()
        for camera, video in videos.items()
    }


def frame_times(times: Mapping[str, Sequence[float]], matches: list[Match]) -> Array:
    """(frames,): a frame's time is that of the image which names it."""
    naming_images = (next(iter(match.images.items())) for match in matches)
    return np.array([times[camera][image] for camera, image in naming_images])


def match_times(
    times: Mapping[str, Sequence[float]], names: Mapping[str, Sequence[str]]
) -> list[Match]:
    """The camera with the most images sets the frames.

    Another's image joins the nearest frame within half their interval, or else starts a frame.
    """
    cameras = sorted(times, key=lambda camera: -len(times[camera]))
    intervals = np.diff(sorted(times[cameras[0]]))
    tolerance = _HALF_AN_INTERVAL * np.median(intervals) if len(intervals) else np.inf
    frames: list[tuple[float, Match]] = []
    for camera in cameras:
        own = np.asarray(times[camera], float)
        anchors = np.array([-np.inf, *(time for time, _ in frames), np.inf])
        after = np.searchsorted(anchors, own)
        earlier_is_nearer = own - anchors[after - 1] <= anchors[after] - own
        nearest = np.where(earlier_is_nearer, after - 1, after)
        gaps = np.abs(anchors[nearest] - own)
        for image in np.argsort(gaps, kind="stable").tolist():
            if gaps[image] >= tolerance:
                frames.append((own[image], Match(names[camera][image], {camera: image})))
            else:
                _, match = frames[nearest[image] - 1]
                match.images.setdefault(camera, image)
        frames.sort(key=lambda frame: frame[0])
    return [match for _, match in frames]


def _stamps(stems: Mapping[str, Sequence[str]]) -> dict[str, Stamps] | None:
    """Each camera's timestamps, if all have them."""
    stamps = {}
    for camera, names in stems.items():
        own = stamps_in([name.removesuffix(f"_{camera}") for name in names])
        if not own:
            return None
        stamps[camera] = own
    return stamps


def _match_stamps(stamps: Mapping[str, Stamps], stems: Mapping[str, Sequence[str]]) -> list[Match]:
    """By time. A frame number after the timestamp is a second opinion."""
    by_time = match_times({camera: own.values.tolist() for camera, own in stamps.items()}, stems)
    numbers = _frame_numbers({camera: own.rests for camera, own in stamps.items()})
    if not numbers:
        return by_time
    by_number = _match_keys(numbers, stems)
    if all(len(match.images) == 1 for match in by_time):  # each camera has its own clock
        return by_number
    numbered = {image: match for match in by_number for image in match.images.items()}
    for match in by_time:
        other = numbered[next(iter(match.images.items()))]
        if len(match.images) == len(other.images) and match.images != other.images:
            notice(
                f"By their times, one frame is {_listed(match, stems)}; by their numbers, it is "
                f"{_listed(other, stems)}. Going by time."
            )
            break
    return by_time


def _listed(match: Match, stems: Mapping[str, Sequence[str]]) -> str:
    names = (f"{camera}/{stems[camera][image]}" for camera, image in match.images.items())
    return " and ".join(names)


def _frame_numbers(stems: Mapping[str, Sequence[str]]) -> dict[str, list[float]] | None:
    """The last number of each name, if it is whole and tells each camera's images apart."""
    numbers = {}
    for camera, names in stems.items():
        in_names = (NUMBER.findall(name.removesuffix(f"_{camera}")) for name in names)
        numbers[camera] = [float(found[-1]) for found in in_names if found]
        if len(set(numbers[camera])) < len(names) or any(each % 1 for each in numbers[camera]):
            return None
    return numbers


def _match_keys(
    keys: Mapping[str, Sequence[object]], names: Mapping[str, Sequence[str]]
) -> list[Match]:
    """Images with equal keys are one frame."""
    frames: dict[object, Match] = {}
    for camera, own in keys.items():
        for image, key in enumerate(own):
            match = frames.setdefault(key, Match(names[camera][image], {}))
            match.images[camera] = image
    if all(isinstance(key, float) for key in frames):
        return [frames[key] for key in sorted(frames)]  # type: ignore[type-var]
    return sorted(frames.values(), key=lambda match: natural_key(match.name))
