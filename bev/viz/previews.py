"""A frame's images, for pictures."""

from bev.arrays import Array
from bev.io.images import read_image
from bev.structures.frame import Frame
from bev.threads import thread_map
from bev.viz.panels import TILE_WIDTH

_MOST_ENLARGED = 1.2  # a preview may be this much narrower than its tile


def previews(frame: Frame) -> dict[str, Array]:
    """The frame's images, decoded no larger than a picture needs."""

    def preview(name: str) -> Array:
        size = frame.rig[name].size
        allowed_shrink = max(int(size[0] / TILE_WIDTH * _MOST_ENLARGED), 1)
        power_of_two = 2 ** (allowed_shrink.bit_length() - 1)
        return read_image(frame.images[name], size, power_of_two)

    return dict(zip(frame.images, thread_map(preview, frame.images), strict=True))
