"""Frames of a video file, by number, with their true times."""

import os
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice
from bev.io.video_index import (
    Keyframe,
    VideoIndex,
    decode_packets,
    index_video,
    open_stream,
    packets_of,
)

if TYPE_CHECKING:
    from av import VideoFrame

VIDEO_SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
}
_KEPT_FRAMES = 4  # threads ask for frames a little out of order
_LONGEST_SKIP = 16  # frames; decoding so many costs about as much as seeking
_MOST_DECODERS = 32  # in a process, however many videos a dataset has

_decoders: "deque[weakref.ref[_Decoder]]" = deque()


class Video:
    """A video as players show it: trimmed by its edit list, and turned by its rotation tag.

    Reading in order never seeks. Threads and forked processes may share one, and it pickles.

    Attributes:
        count: of frames.
        times: (count,) rising seconds, from the first frame.
        start: seconds that the file puts before its first frame; usually 0.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = index_video(path)
        self.times = self._index.times
        self.start = self._index.start
        self.count = len(self.times)
        self._decoders: dict[int, _Decoder] = {}  # by process: each needs its own file position

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_decoders": {}}

    @property
    def rate(self) -> float:
        """The usual number of frames a second; 1 for a single frame."""
        return float(1 / np.median(np.diff(self.times))) if self.count > 1 else 1.0

    def read(self, number: int) -> Array:
        """(height, width, 3) RGB uint8. Frames count from 0."""
        if not 0 <= number < self.count:
            raise InputError(f"{self.path}: no frame {number}; they are 0 to {self.count - 1}")
        process = os.getpid()
        if process not in self._decoders:
            self._decoders.setdefault(process, _Decoder(self.path, self._index))
        return _as_displayed(self._decoders[process].read(number), self._index.display_matrix)


class _Decoder:
    """One process's place in a video."""

    def __init__(self, path: Path, index: VideoIndex) -> None:
        from av.video.reformatter import VideoReformatter

        self._path = path
        self._index = index
        self._lock = threading.Lock()
        self._converter = VideoReformatter()
        self._frames: Iterator[tuple[int, VideoFrame]] | None = None
        self._recent: deque[tuple[int, VideoFrame]] = deque(maxlen=_KEPT_FRAMES)
        self._has_reported_damage = False

    def read(self, number: int) -> Array:
        with self._lock:
            frame = dict(self._recent).get(number) or self._decode(number)
            if frame.is_corrupt and not self._has_reported_damage:
                self._has_reported_damage = True
                notice(
                    f"{self._path}: frame {number} is damaged. Parts of it, and of those up to "
                    "the next keyframe, are the decoder's guess."
                )
            return self._converter.reformat(frame, format="rgb24", threads=1).to_ndarray()

    def rest(self) -> None:
        """Give back the file and the memory, unless a thread is reading."""
        if self._lock.acquire(blocking=False):
            self._frames = None
            self._recent.clear()
            self._lock.release()

    def _decode(self, number: int) -> "VideoFrame":
        keyframes = self._index.keyframes
        keyframe = keyframes[bisect_right(keyframes, number, key=lambda each: each.frame) - 1]
        if self._frames is None:
            _make_room_for(self)
        is_near = self._recent and keyframe.frame - _LONGEST_SKIP <= self._recent[-1][0] < number
        if self._frames is None or not is_near:
            self._recent.clear()
            self._frames = _frames_from(self._path, self._index.frame_of_packet, keyframe)
        for found, frame in self._frames:
            self._recent.append((found, frame))
            if found == number:
                return frame
            if found > number:
                break
        raise InputError(f"{self._path}: frame {number} cannot be decoded; the video is damaged")


def _make_room_for(decoder: _Decoder) -> None:
    _decoders.append(weakref.ref(decoder))
    if len(_decoders) > _MOST_DECODERS:
        oldest = _decoders.popleft()()
        if oldest:
            oldest.rest()


def _frames_from(
    path: Path, frame_of_packet: Array, keyframe: Keyframe
) -> "Iterator[tuple[int, VideoFrame]]":
    """The frames from the keyframe on, with their numbers."""
    for packet, frame in _decoded_from(path, keyframe):
        number = int(frame_of_packet[packet]) if packet < len(frame_of_packet) else -1
        if number >= keyframe.frame:  # those shown before it need the keyframe before
            yield number, frame


def _decoded_from(path: Path, keyframe: Keyframe) -> "Iterator[tuple[int, VideoFrame]]":
    from av import FFmpegError

    if keyframe.packet:
        with open_stream(path) as (container, stream), suppress(FFmpegError):
            container.seek(keyframe.timestamp, stream=stream)
            packets = packets_of(container, stream)
            landed = next((each for each in packets if (each.pos or 0) >= keyframe.position), None)
            if landed and (landed.pos, landed.size) == (keyframe.position, keyframe.size):
                yield from decode_packets(stream, chain([landed], packets), keyframe.packet)
                return
    # Seeking in a file with no index may overshoot. Counting packets cannot.
    with open_stream(path) as (container, stream):
        packets = islice(packets_of(container, stream), keyframe.packet, None)
        yield from decode_packets(stream, packets, keyframe.packet)


def _as_displayed(rgb: Array, matrix: Array) -> Array:
    """Turn by quarters and mirror, as the display matrix says."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        rgb = cv2.transpose(rgb)
        matrix = matrix[::-1]
    if matrix[0, 0] < 0:
        rgb = cv2.flip(rgb, 1)
    if matrix[1, 1] < 0:
        rgb = cv2.flip(rgb, 0)
    return np.ascontiguousarray(rgb)
