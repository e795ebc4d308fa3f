"""Which frames a video file shows, when, and where decoding can start to reach each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice
from bev.io.images import check_image_size

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_DAMAGED = "the video is missing, damaged or empty"
_FREE_RUNNING_FORMATS = ("mpegts", "mpeg")  # their clocks start anywhere
_LEAST_DELAY = 0.09  # seconds; a muxer may start a video this late to make room for its sound
_TICK = 1e-6  # seconds between frames that have one timestamp
_USUAL_RATE = 25  # FFmpeg's, for a stream that states none


class PacketInfo(NamedTuple):
    """One coded frame. Timestamps are in the stream's time base."""

    pts: int | None
    dts: int | None
    position: int | None  # in the file
    size: int
    is_keyframe: bool
    is_hidden: bool  # by an edit list, or cut off


class Keyframe(NamedTuple):
    """A place where decoding can start."""

    frame: int
    packet: int  # its number, in the file's order
    timestamp: int = 0
    position: int = 0
    size: int = 0


@dataclass(frozen=True)
class VideoIndex:
    """Packets count in the file's order, and frames in the order that they are shown."""

    times: Array  # (frames,) seconds from the first frame
    start: float  # seconds that the file puts before its first frame
    frame_of_packet: Array  # (packets,); -1 for one that is not shown
    keyframes: list[Keyframe]  # the first is the start of the file
    display_matrix: Array  # (2, 2): a stored pixel (u, v) is shown at (u, v) @ this


def import_av(path: Path) -> ModuleType:
    """PyAV, which a board that reads only images need not have."""
    try:
        import av
    except ImportError:
        raise InputError(f"{path}: video needs PyAV; run `pip install av`") from None
    return av


@contextmanager
def open_stream(path: Path) -> "Iterator[tuple[InputContainer, VideoStream]]":
    """The file and its main video stream."""
    av = import_av(path)
    if not path.is_file():
        raise InputError(f"{path}: {_DAMAGED}")
    try:
        # FFmpeg takes a relative name with a colon, such as 12:30.mp4, for a URL.
        container = av.open(str(path.absolute()))
    except UnicodeDecodeError:  # in a camera's tags; PyAV 19 no longer raises it
        container = av.open(str(path.absolute()), metadata_errors="ignore")
    except PermissionError:
        raise InputError(f"{path}: no permission to read this video") from None
    except av.FFmpegError:
        raise InputError(f"{path}: {_DAMAGED}") from None
    with container:
        stream = container.streams.best("video")
        if stream is None:
            raise InputError(f"{path}: {_DAMAGED}: it has no stream of pictures")
        if stream.codec_context is None:
            raise InputError(f"{path}: PyAV has no decoder for this video; convert it to H.264")
        # A forked loader hangs when it frees a decoder whose threads stayed in its parent.
        stream.codec_context.thread_count = 1
        yield container, stream


def packets_of(container: "InputContainer", stream: "VideoStream") -> "Iterator[Packet]":
    """The stream's packets from where the file stands, as far as it can be read."""
    from av import FFmpegError

    with suppress(FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def decode_packets(
    stream: "VideoStream", packets: "Iterable[Packet]", first: int = 0
) -> "Iterator[tuple[int, VideoFrame]]":
    """Each frame that can be decoded, with its packet's number; those count from `first`."""
    from av import FFmpegError

    def decoded(packet: "Packet | None") -> "list[tuple[int, VideoFrame]]":
        try:
            frames = stream.codec_context.decode(packet)
        except FFmpegError:
            return []
        return [(frame.pts, frame) for frame in frames if frame.pts is not None]

    for number, packet in enumerate(packets, first):
        packet.pts = number  # the decoder hands it on; a file's own may be absent or repeated
        yield from decoded(packet)
    yield from decoded(None)


def index_video(path: Path) -> VideoIndex:
    """Read every packet, and decode no more than is needed to know the frames' order."""
    infos: list[PacketInfo] = []

    def noted(packets: "Iterable[Packet]") -> "Iterator[Packet]":
        for packet in packets:
            is_cut_off = packet.is_corrupt and (packet.pos or 0) + packet.size >= file_size
            if is_cut_off:
                notice(f"{path}: the video is cut off; reading the frames that are whole.")
            is_hidden = packet.is_discard or is_cut_off
            stamps = (packet.pts, packet.dts)
            infos.append(
                PacketInfo(*stamps, packet.pos, packet.size, packet.is_keyframe, is_hidden)
            )
            yield packet

    with open_stream(path) as (container, stream):
        file_size = path.stat().st_size
        check_image_size(stream.codec_context.width, stream.codec_context.height, path)
        packets = noted(packets_of(container, stream))
        first_packet, first_frame = next(decode_packets(stream, packets), (0, None))
        if first_frame is None:
            raise InputError(f"{path}: {_DAMAGED}")
        for _ in packets:
            pass
        container_name = container.format.name
        is_plain = _timestamps_give_order(infos, container_name, stream, first_frame)
        time_base = float(stream.time_base or 1)
        rate = float(stream.guessed_rate or _USUAL_RATE)

    shown = _shown_by_timestamp(infos, first_packet) if is_plain else _shown_by_decoding(path)
    shown = [number for number in shown if not infos[number].is_hidden]
    if not shown:
        raise InputError(f"{path}: {_DAMAGED}")
    stamps = [infos[each].dts if container_name == "avi" else infos[each].pts for each in shown]
    if None in stamps:
        notice(f"{path}: the frames have no timestamps; taking {rate:g} frames a second.")
        times = np.arange(len(shown)) / rate
    else:
        times = np.array(stamps, np.float64) * time_base
        times = _rising(times, path) if _clock_restarts(infos) else np.sort(times)
    is_late = times[0] >= _LEAST_DELAY and infos[0].dts != 0
    frame_of_packet = np.full(len(infos), -1)
    frame_of_packet[shown] = np.arange(len(shown))
    return VideoIndex(
        times=_distinct(times - times[0]),
        start=float(times[0]) if is_late and container_name not in _FREE_RUNNING_FORMATS else 0.0,
        frame_of_packet=frame_of_packet,
        keyframes=_keyframes(infos, frame_of_packet),
        display_matrix=_display_matrix(first_frame),
    )


def _timestamps_give_order(
    infos: list[PacketInfo], container_name: str, stream: "VideoStream", frame: "VideoFrame"
) -> bool:
    """Whether each packet is one frame, and its timestamp says when that is shown."""
    stamps = [info.pts for info in infos if not info.is_hidden]
    known = [stamp for stamp in stamps if stamp is not None]
    if len(set(known)) < len(stamps) or _clock_restarts(infos):
        return False
    codec = stream.codec_context
    # VP8 has packets that are never shown, and interlaced H.264 may have one for each field.
    if codec.name == "vp8" or (codec.name == "h264" and frame.interlaced_frame):
        return False
    is_stamped_in_file_order = container_name == "avi" or known == sorted(known)
    return not (codec.has_b_frames and is_stamped_in_file_order)


def _shown_by_timestamp(infos: list[PacketInfo], first_packet: int) -> list[int]:
    """A stream that was cut between keyframes starts with packets that cannot be decoded."""
    stamps = np.array([info.pts or 0 for info in infos])
    order = np.argsort(stamps, kind="stable")
    return order[stamps[order] >= stamps[first_packet]].tolist()


def _shown_by_decoding(path: Path) -> list[int]:
    with open_stream(path) as (container, stream):
        numbers = (number for number, _ in decode_packets(stream, packets_of(container, stream)))
        return list(dict.fromkeys(numbers))


def _clock_restarts(infos: list[PacketInfo]) -> bool:
    stamps = [info.dts for info in infos if info.dts is not None and not info.is_hidden]
    return stamps != sorted(stamps)


def _rising(times: Array, path: Path) -> Array:
    """Files that were joined end to end each bring their own clock."""
    steps = np.diff(times)
    if (steps < 0).any() and (steps > 0).any():
        notice(
            f"{path}: the clock runs back at frame {np.argmax(steps < 0) + 1}; "
            "taking the parts to follow each other with no gap."
        )
        steps[steps < 0] = np.median(steps[steps > 0])
    return times[0] + np.concatenate([[0], np.cumsum(np.abs(steps))])


def _distinct(times: Array) -> Array:
    repeats = np.arange(len(times)) - np.searchsorted(times, times)
    return times + _TICK * repeats


def _keyframes(infos: list[PacketInfo], frame_of_packet: Array) -> list[Keyframe]:
    """Those that can be found again by their place in the file, which an edit list may repeat."""
    uses = Counter(info.position for info in infos if info.is_keyframe)
    keyframes = [Keyframe(frame=0, packet=0)]
    for packet, info in enumerate(infos):
        if not info.is_keyframe or info.position is None or uses[info.position] > 1:
            continue
        frame = int(frame_of_packet[packet])
        if frame > keyframes[-1].frame:
            timestamp = (info.pts or 0) if info.dts is None else info.dts
            keyframes.append(Keyframe(frame, packet, timestamp, info.position, info.size))
    return keyframes


def _display_matrix(frame: "VideoFrame") -> Array:
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return np.eye(2)
    return np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(float)
