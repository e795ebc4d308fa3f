"""Writing pictures, videos and animations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
from PIL import Image

from bev.arrays import Array, size_of
from bev.errors import InputError
from bev.io.files import atomic, write_bytes
from bev.io.video_index import import_av

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import OutputContainer

_JPEG_QUALITY = 90  # `bev.io.output_kinds` knows our pictures by its quantisation table
_CONTAINERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
    ".mpg": "vob",
    ".mpeg": "vob",
    ".ts": "mpegts",
}
# No B-frames: AVI cannot say when they are shown.
_H264 = ("libx264", {"crf": "18", "preset": "veryfast", "bf": "0"})
_VP9 = ("libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "8"})
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M
_NTSC_DENOMINATOR = 1001  # 29.97 frames a second are 30000 / 1001
_RATES = (0.001, 1000)  # frames a second; Matroska counts milliseconds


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
    """Yield a function that appends an RGB picture; all take the size of the first.

    The video is H.264, or VP9 in a .webm, with `rate` frames a second. An odd width or height
    gains a pixel.
    """
    av = import_av(path)
    container_name = _CONTAINERS.get(path.suffix.lower())
    if not container_name:
        raise InputError(f"{path}: name a video .mp4, or one of {', '.join(list(_CONTAINERS)[1:])}")
    if not _RATES[0] <= rate <= _RATES[1]:
        raise InputError(f"{path}: a video has {_RATES[0]} to {_RATES[1]} frames a second")
    size: list[int] = []
    count = 0

    def append(rgb: Array) -> None:
        nonlocal count
        if not size:
            size.extend(size_of(rgb))
            stream.codec_context.width = size[0] + size[0] % 2
            stream.codec_context.height = size[1] + size[1] % 2
        picture = cv2.copyMakeBorder(
            cv2.resize(rgb, size), 0, size[1] % 2, 0, size[0] % 2, cv2.BORDER_REPLICATE
        )
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU601", threads=1)
        frame.pts = count
        container.mux(stream.encode(frame))
        count += 1

    with atomic(path) as draft:
        # With the index first, a browser plays the file while it loads.
        options = {"movflags": "+faststart"} if container_name in ("mp4", "mov") else {}
        try:
            with av.open(str(draft.absolute()), "w", container_name, options=options) as container:
                stream = _add_stream(container, rate)
                yield append
                if not count:
                    raise InputError(f"{path}: there is no picture to make a video of")
                container.mux(stream.encode())
        except av.FFmpegError as error:
            hint = "; is the disk full?" if isinstance(error, OSError) else ""
            raise InputError(f"{path}: cannot write this video ({error.strerror}){hint}") from None


def _add_stream(container: "OutputContainer", rate: float) -> "VideoStream":
    codec, options = _VP9 if container.format.name == "webm" else _H264
    fraction = Fraction(rate).limit_denominator(_NTSC_DENOMINATOR)
    stream = cast("VideoStream", container.add_stream(codec, fraction, options))
    stream.codec_context.pix_fmt = "yuv420p"
    stream.codec_context.colorspace = _BT601  # untagged, a player guesses it from the size
    stream.codec_context.thread_count = 1  # as for a decoder, a forked loader must find none
    return stream


def write_animation(path: Path, pictures: Sequence[Array], rate: float) -> None:
    """A looping GIF or WebP, by the file's suffix, of `rate` pictures a second."""
    frames = [Image.fromarray(picture) for picture in pictures]
    if path.suffix == ".gif":
        frames = [frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
    with atomic(path) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=1000 / rate, loop=0)
