"""Tiny videos whose frames show their own numbers."""

from fractions import Fraction

import av
import numpy as np

BITS = 8
X264 = {"g": "10", "bf": "2", "x264-params": "b-adapt=0:scenecut=0"}


def numbered(number):
    """Black and white stripes, one for each bit."""
    stripes = np.repeat((number >> np.arange(BITS)) & 1, 8).astype(np.uint8) * 255
    return np.tile(stripes[None, :, None], (64, 1, 3))


def number_in(image):
    return int((image[32, 4::8, 1] > 127) @ (1 << np.arange(BITS)))


def write_video(path, ticks, rate=25, codec="libx264", options=X264, draw=numbered):
    """Frame `tick` shows that number, at `tick / rate` seconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.codec_context.width = stream.codec_context.height = 64
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(draw(abs(int(tick))), "rgb24")
            frame.pts = int(tick)
            frame.time_base = Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
