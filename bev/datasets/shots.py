"""The frames of a recording before they have poses, and how messages list them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from bev.io.images import ImageSource

_MOST_LISTED = 5  # stretches of frames in a message


class Shot(NamedTuple):
    """The images of one frame of a recording."""

    name: str
    images: dict[str, ImageSource]
    time: float | None  # seconds
    delays: Mapping[str, float]  # seconds from `time` to each camera's exposure, if known


def listed(shots: Sequence[Shot], chosen: Sequence[bool]) -> str:
    """The names of the chosen frames, as in "frames 3, 7 to 9 and 12 more"."""
    stretches = []
    for is_chosen, group in groupby(zip(chosen, shots, strict=True), key=lambda pair: pair[0]):
        if is_chosen:
            stretches.append([shot.name for _, shot in group])
    shown = [
        names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        for names in stretches[:_MOST_LISTED]
    ]
    rest = sum(map(len, stretches[_MOST_LISTED:]))
    noun = "frame" if sum(chosen) == 1 else "frames"
    return f"{noun} {', '.join(shown)}" + (f" and {rest} more" if rest else "")
