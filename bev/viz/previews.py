"""A frame's images, for pictures."""

from bev.arrays import Array
from bev.io.images import read_image
from bev.structures.frame import Frame
from bev.threads import thread_map
from bev.viz.panels import TILE_WIDTH


def previews(frame: Frame) -> dict[str, Array]:
    """The frame's images, decoded no larger than a picture needs."""

    def preview(name: str) -> Array:
        size = frame.rig[name].size
        return read_image(
            frame.images[name], size, 1 << max(int(size[0] / TILE_WIDTH * 1.2).bit_length() - 1, 0)
        )

    return dict(zip(frame.images, thread_map(preview, frame.images), strict=True))
