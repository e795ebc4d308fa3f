"""A frame's images as arrays."""

from bev.arrays import Array
from bev.errors import concerning
from bev.io.images import read_image
from bev.structures.frame import Frame
from bev.threads import thread_map


def read_images(frame: Frame) -> dict[str, Array]:
    """Each camera's (height, width, 3) RGB uint8 image, at the size of its calibration."""

    def read(name: str) -> Array:
        with concerning(f"camera '{name}'"):
            return read_image(frame.images[name], frame.rig[name].size)

    return dict(zip(frame.images, thread_map(read, frame.images), strict=True))
