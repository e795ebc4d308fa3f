"""Frames of a video file, by number."""

import os
from pathlib import Path

import cv2

from bev.arrays import Array
from bev.errors import InputError
from bev.io.pictures import count_packets

VIDEO_SUFFIXES = {".mp4", ".avi", ".mov", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg"}
_LONGEST_SKIP = 64  # frames; further than this, seeking is quicker than decoding


class Video:
    """Holds one frame at a time. Reading in order never seeks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rate = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FPS)
        self.count = count_packets(path)
        if not self.count:
            raise InputError(f"{path}: the video is missing, damaged or empty")
        self._reader: tuple[int, cv2.VideoCapture] | None = None
        self._last: tuple[int, Array] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_reader": None, "_last": None}

    def read(self, number: int) -> Array:
        """RGB."""
        if (
            self._reader is None or self._reader[0] != os.getpid()
        ):  # a forked loader must not share a file position
            self._reader, self._last = (os.getpid(), cv2.VideoCapture(str(self.path))), None
        capture, last = self._reader[1], self._last
        if last and last[0] == number:
            return last[1]
        ahead = number - (last[0] + 1 if last else 0)
        if 0 <= ahead <= _LONGEST_SKIP:
            for _ in range(ahead):
                capture.grab()
        else:
            capture.set(cv2.CAP_PROP_POS_FRAMES, number)
        decoded, image = capture.read()
        if not decoded:
            self._reader = None
            raise InputError(f"{self.path}: frame {number} cannot be decoded; the video is damaged")
        self._last = number, cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        return self._last[1]
