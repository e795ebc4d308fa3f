"""A bag's images, grouped into frames by their stamps."""

from functools import partial

import numpy as np

from bev.arrays import Array
from bev.datasets.bags.contents import Contents, ImageTopic, read_rgb
from bev.datasets.bags.messages import NANOSECONDS
from bev.datasets.bags.settings import settings_files
from bev.datasets.matching import match_times
from bev.datasets.shots import Shot
from bev.errors import InputError, notice
from bev.io.images import ImageSource

_MOST_LATENCY = 2.0  # seconds by which one camera's images may arrive later than another's
_NAME_DIGITS = 19  # of Unix time in nanoseconds; a simulator's clock is padded to them


def pair_images(contents: Contents, topics: dict[str, ImageTopic]) -> list[Shot]:
    """Each frame is named for its stamp in nanoseconds. Its images are read on demand."""
    stamps = {camera: _stamps(contents, topic) for camera, topic in topics.items()}
    if not contents.settings.stamps:
        _refuse_other_clocks(contents, topics, stamps)
    origin = min(own.min() for own in stamps.values())
    seconds = {}
    names = {}
    addresses = {}
    for camera, topic in topics.items():
        distinct, firsts = np.unique(stamps[camera], return_index=True)
        seconds[camera] = ((distinct - origin) / NANOSECONDS).tolist()
        names[camera] = [str(stamp).zfill(_NAME_DIGITS) for stamp in distinct.tolist()]
        addresses[camera] = [topic.addresses[image] for image in firsts]
        if len(distinct) < len(topic.stamps):
            notice(
                f"{contents.path}: skipping {len(topic.stamps) - len(distinct)} images of "
                f"{topic.name}, which repeat another's stamp."
            )

    read = partial(read_rgb, contents.path, contents.settings.bits)
    shots = []
    for match in match_times(seconds, names):
        stamp = int(match.name)
        images: dict[str, ImageSource] = {}
        delays = {}
        for camera in filter(match.images.__contains__, topics):
            image = match.images[camera]
            images[camera] = partial(read, topics[camera].channel, addresses[camera][image])
            delays[camera] = (int(names[camera][image]) - stamp) / NANOSECONDS
        shots.append(Shot(match.name, images, stamp / NANOSECONDS, delays))
    return shots


def _stamps(contents: Contents, topic: ImageTopic) -> Array:
    """(images,) nanoseconds. Some drivers never set the header's."""
    if contents.settings.stamps == "recorded":
        return np.array(topic.log_times, np.int64)
    is_stuck = len(topic.stamps) > 1 and len(set(topic.stamps)) == 1
    is_unset = not any(topic.stamps) and any(topic.log_times)
    if is_stuck or is_unset:
        notice(
            f"{contents.path}: {topic.name} has no header stamps; "
            "using the times at which its images were recorded."
        )
        return np.array(topic.log_times, np.int64)
    return np.array(topic.stamps, np.int64)


def _refuse_other_clocks(
    contents: Contents, topics: dict[str, ImageTopic], stamps: dict[str, Array]
) -> None:
    """On one clock, the cameras' stamps all lag the recorder's time by about as much."""
    lags = {
        topic.name: np.median(np.array(topic.log_times) - stamps[camera]) / NANOSECONDS
        for camera, topic in topics.items()
    }
    first = min(lags, key=lags.__getitem__)
    last = max(lags, key=lags.__getitem__)
    # A converter may write one camera after another, and the same stamps prove one clock.
    starts = [own.min() / NANOSECONDS for own in stamps.values()]
    if lags[last] - lags[first] > _MOST_LATENCY and np.ptp(starts) > _MOST_LATENCY:
        raise InputError(
            f"{last} is stamped {lags[last] - lags[first]:.1f} s before the images of {first} "
            "that were recorded with it, so they are on different clocks; write "
            f"`stamps: recorded` in {settings_files(contents.path)[0]} to go by the recorder's, "
            "or `stamps: header` if they are right"
        )
