"""Writing pictures, videos and animations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
from PIL import Image

from bev.arrays import Array, size_of
from bev.errors import InputError
from bev.io.files import atomic, write_bytes

_JPEG_QUALITY = 90  # `bev.io.output_kinds` knows our pictures by its quantisation table


def write_picture(path: Path, rgb: Array) -> None:
    """Write (height, width, 3) uint8, in the format of the suffix."""
    if not cv2.haveImageWriter(path.name):
        raise InputError(f"{path}: name a picture .png or .jpg")
    write_bytes(path, encode_picture(rgb, path.suffix))


def encode_picture(rgb: Array, suffix: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if suffix in (".jpg", ".jpeg") else []
    _, encoded = cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)
    return encoded.tobytes()


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends an RGB picture; all take the size of the first."""
    writer = cv2.VideoWriter()
    size: list[int] = []
    count = 0

    def append(rgb: Array) -> None:
        nonlocal count
        if not size:
            size.extend(side // 2 * 2 for side in size_of(rgb))  # the codec needs even sides
            if not writer.open(str(draft), cv2.VideoWriter.fourcc(*"mp4v"), rate, size):
                raise InputError(
                    f"{path}: cannot write this video; name it .mp4 or .avi, on a disk with room"
                )
        writer.write(cv2.cvtColor(cv2.resize(rgb, size), cv2.COLOR_RGB2BGR))
        count += 1

    with atomic(path) as draft:
        try:
            yield append
        finally:
            writer.release()
        # OpenCV does not report a write that fails.
        stored = count_packets(draft)
        if stored < count:
            raise InputError(
                f"{path}: only {stored} of {count} frames could be written; is the disk full?"
            )


def count_packets(path: Path) -> int:
    """The number of a video's frames, without decoding them.

    The count in its header is an estimate, and outlives a truncation.
    """
    packets = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    count = 0
    while packets.grab():
        count += 1
    packets.release()
    return count


def write_animation(path: Path, pictures: Sequence[Array], rate: float) -> None:
    """A looping GIF or WebP, by the file's suffix, of `rate` pictures a second."""
    frames = [Image.fromarray(picture) for picture in pictures]
    if path.suffix == ".gif":
        frames = [frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
    with atomic(path) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=1000 / rate, loop=0)
