"""Which images of different cameras belong to one frame."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.timestamps import SMALLEST_TIMESTAMP, seconds_in_names
from bev.errors import InputError

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_HALF_AN_INTERVAL = 0.501  # with a margin for rounding


class Match(NamedTuple):
    """One frame."""

    name: str
    images: dict[str, int]  # which of its images each camera gives; the first names the frame


def natural_key(name: str) -> list[tuple[float, str]]:
    """Sorts 1, 2, 10, and 0.25 before 0.5."""
    parts = re.split(f"({_NUMBER.pattern})", name)  # text and numbers, by turns
    return [(float(part), part) if index % 2 else (0.0, part) for index, part in enumerate(parts)]


def match_names(stems: Mapping[str, Sequence[str]]) -> list[Match]:
    """Match by timestamp where file names end in one; else by name; else by their last number.

    `stems` are the names of each camera's images, without their suffixes.
    """
    if all(len(names) == 1 for names in stems.values()):
        first_camera = next(iter(stems))
        return [Match(stems[first_camera][0], dict.fromkeys(stems, 0))]
    numbers = _distinct_numbers(stems)
    if numbers and _are_timestamps(numbers):
        matches = match_times(numbers, stems)
    else:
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
    """(frames,) seconds, if the names that `match_names` matched end in timestamps."""
    numbers = _distinct_numbers(stems)
    if not numbers or not _are_timestamps(numbers):
        return None
    return seconds_in_names(frame_times(numbers, matches))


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


def _distinct_numbers(stems: Mapping[str, Sequence[str]]) -> dict[str, list[float]] | None:
    """The last number of each name, if that tells each camera's images apart."""
    numbers = {}
    for camera, names in stems.items():
        in_names = (_NUMBER.findall(name.removesuffix(f"_{camera}")) for name in names)
        numbers[camera] = [float(found[-1]) for found in in_names if found]
        if len(set(numbers[camera])) < len(names):
            return None
    return numbers


def _are_timestamps(numbers: Mapping[str, Sequence[float]]) -> bool:
    values = np.concatenate(list(numbers.values()))
    return bool(values.min() >= SMALLEST_TIMESTAMP or (values % 1).any())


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
