"""Which images of different cameras belong to one frame."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from bev.errors import InputError

Matches = list[
    tuple[str, dict[str, int]]
]  # a frame's name, and which image each camera gives to it
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SMALLEST_TIMESTAMP = 1e9  # seconds since 1970, or any finer unit


def natural_key(name: str) -> list[tuple[float, str]]:
    """Sorts 1, 2, 10, and 0.25 before 0.5."""
    parts = re.split(f"({_NUMBER.pattern})", name)
    return [(float(part), part) if index % 2 else (0.0, part) for index, part in enumerate(parts)]


def match_names(stems: Mapping[str, Sequence[str]]) -> Matches:
    """Match by timestamp where file names end in one; else by name; else by their last number."""
    numbers = {camera: _last_numbers(camera, names) for camera, names in stems.items()}
    numbered = all(len(set(values)) == len(stems[camera]) for camera, values in numbers.items())
    if all(len(names) == 1 for names in stems.values()):
        return [(next(iter(stems.values()))[0], dict.fromkeys(stems, 0))]
    everything = [value for values in numbers.values() for value in values]
    if numbered and (
        min(everything) >= _SMALLEST_TIMESTAMP or any(value % 1 for value in everything)
    ):
        matches = match_times(numbers, stems)
    else:
        by_name = _match_keys(stems, stems)
        by_number = _match_keys(numbers, stems) if numbered else by_name
        matches = by_name if len(by_name) <= len(by_number) else by_number
    if len(stems) > 1 and all(len(images) == 1 for _, images in matches):
        examples = " and ".join(f"{camera}/{names[0]}" for camera, names in list(stems.items())[:2])
        raise InputError(
            f"no two cameras share a frame ({examples}); name images by frame number or by timestamp"
        )
    return matches


def match_times(
    times: Mapping[str, Sequence[float]], names: Mapping[str, Sequence[str]]
) -> Matches:
    """The camera with the most images sets the frames; an image joins the nearest within half their interval."""
    cameras = sorted(times, key=lambda camera: -len(times[camera]))
    intervals = np.diff(sorted(times[cameras[0]]))
    tolerance = 0.501 * np.median(intervals) if len(intervals) else np.inf
    frames: list[tuple[float, str, dict[str, int]]] = []
    for camera in cameras:
        own, anchors = (
            np.asarray(times[camera], float),
            np.array([-np.inf, *(frame[0] for frame in frames), np.inf]),
        )
        after = np.searchsorted(anchors, own)
        nearest = after - (own - anchors[after - 1] <= anchors[after] - own)
        gaps = np.abs(anchors[nearest] - own)
        for image in np.argsort(gaps, kind="stable").tolist():
            if gaps[image] >= tolerance or gaps[image] == np.inf:
                frames.append((own[image], names[camera][image], {camera: image}))
            else:
                frames[nearest[image] - 1][2].setdefault(camera, image)
        frames.sort(key=lambda frame: frame[0])
    return [(name, images) for _, name, images in frames]


def _last_numbers(camera: str, names: Sequence[str]) -> list[float]:
    return [
        float(found[-1])
        for name in names
        if (found := _NUMBER.findall(name.removesuffix(f"_{camera}")))
    ]


def _match_keys(
    keys: Mapping[str, Sequence[object]], names: Mapping[str, Sequence[str]]
) -> Matches:
    frames: dict[object, tuple[str, dict[str, int]]] = {}
    for camera, own in keys.items():
        for image, key in enumerate(own):
            frames.setdefault(key, (names[camera][image], {}))[1][camera] = image
    if all(isinstance(key, float) for key in frames):
        return [frames[key] for key in sorted(frames)]  # type: ignore[type-var]
    return sorted(frames.values(), key=lambda frame: natural_key(frame[0]))
