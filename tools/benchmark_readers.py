"""Time reading a video against PyAV's own loop that decodes it to RGB.

Ours includes opening the file and finding every frame's time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np

from bev.io.video import Video

FRAMES = (100, 1000)
SIZE = (1280, 720)
RATE = 30


def write_clip(path: Path, count: int) -> None:
    """A drifting texture in H.264, with B-frames and a keyframe every second, as cameras write."""
    coarse = np.random.default_rng(0).integers(0, 255, (45, 80, 3), np.uint8)
    texture = cv2.resize(coarse, SIZE, interpolation=cv2.INTER_CUBIC)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "superfast", "g": str(RATE)})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for number in range(count):
            picture = np.roll(texture, (number, 3 * number), (0, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


def read_with_pyav(path: Path) -> None:
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            frame.to_ndarray(format="rgb24")


def read_with_bev(path: Path) -> None:
    video = Video(path)
    for number in range(video.count):
        video.read(number)


def seconds(work: Callable[[], None]) -> tuple[float, float]:
    """By the clock, and of CPU time."""
    clock = time.perf_counter()
    cpu = time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cpu


def compare(path: Path, rounds: int) -> None:
    """The readers take turns, so that a change in the machine's load touches both."""
    readers = [partial(read, path) for read in (read_with_pyav, read_with_bev)]
    taken = np.array([[seconds(reader) for reader in readers] for _ in range(rounds)])
    theirs, ours = np.median(taken[..., 0], axis=0)
    cpu_ratio = median(taken[:, 1, 1] / taken[:, 0, 1])
    times = f"{1000 * theirs:.0f} | {1000 * ours:.0f}"
    print(f"| {Video(path).count} | {times} | {ours / theirs:.2f} | {cpu_ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, help="by default, made-up 720p clips")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Frames | PyAV, ms | bev, ms | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    for path in options.videos:
        compare(path, options.rounds)
    if not options.videos:
        with tempfile.TemporaryDirectory() as folder:
            for count in FRAMES:
                path = Path(folder, f"{count}.mp4")
                write_clip(path, count)
                compare(path, options.rounds)


if __name__ == "__main__":
    main()
