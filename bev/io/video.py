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
        self._capture: cv2.VideoCapture | None = None
        self._process = 0  # that opened the capture
        self._last: tuple[int, Array] | None = None  # a frame's number and its pixels

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_capture": None, "_last": None}

    def read(self, number: int) -> Array:
        """(height, width, 3) RGB uint8. Frames count from 0."""
        # A forked loader must not share a file position.
        if self._capture is None or self._process != os.getpid():
            self._capture = cv2.VideoCapture(str(self.path))
            self._process = os.getpid()
            self._last = None
        if self._last and self._last[0] == number:
            return self._last[1]

        following = self._last[0] + 1 if self._last else 0
        if 0 <= number - following <= _LONGEST_SKIP:
            for _ in range(number - following):
                self._capture.grab()
        else:
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, number)
        decoded, bgr = self._capture.read()
        if not decoded:
            self._capture = None
            raise InputError(f"{self.path}: frame {number} cannot be decoded; the video is damaged")
        image = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        self._last = (number, image)
        return image
