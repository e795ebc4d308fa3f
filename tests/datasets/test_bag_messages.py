from array import array
from types import SimpleNamespace as Message

import cv2
import numpy as np
import pytest

from bev.datasets.bags.messages import image_to_rgb, is_depth, is_rectified
from bev.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
COLOUR = (200, 90, 30)


def raw(pixels, encoding, padding=0, big=False):
    """As rclpy gives it."""
    height, width = pixels.shape[:2]
    ordered = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<"))
    rows = np.pad(ordered.reshape(height, -1).view(np.uint8), ((0, 0), (0, padding)))
    return Message(
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=big,
        step=rows.shape[1],
        data=array("B", rows.tobytes()),
    )


def mosaic(pattern):
    cell = np.array([COLOUR["rgb".index(letter)] for letter in pattern], np.uint8)
    return np.tile(cell.reshape(2, 2), (3, 4))


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("order", ["rgb", "bgr", "rgba", "bgra", "mono"])
@pytest.mark.parametrize(("bits", "big"), [(8, False), (16, False), (16, True)])
def test_raw_layouts(order, bits, big, padding):
    channels = [0] if order == "mono" else ["rgba".index(letter) for letter in order]
    pixels = np.dstack([RGB, np.full((6, 8), 255, np.uint8)])[..., channels]
    if bits == 16:
        pixels = pixels.astype(np.uint16) * 256 + 7
    expected = RGB[..., [0, 0, 0]] if order == "mono" else RGB
    assert np.array_equal(image_to_rgb(raw(pixels, f"{order}{bits}", padding, big)), expected)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    assert (image_to_rgb(raw(mosaic(pattern), f"bayer_{pattern}8")) == COLOUR).all()
    png = cv2.imencode(".png", mosaic(pattern))[1]
    compressed = Message(format=f"bayer_{pattern}8; png compressed ", data=png)
    assert (image_to_rgb(compressed) == COLOUR).all()


@pytest.mark.parametrize(
    ("encoding", "pair"), [("yuv422", (90, 81, 240, 81)), ("yuv422_yuy2", (81, 90, 81, 240))]
)
def test_yuv_red(encoding, pair):
    pixels = np.tile(np.array(pair, np.uint8).reshape(1, 2, 2), (6, 4, 1))
    assert np.abs(image_to_rgb(raw(pixels, encoding, padding=4)) - np.array([255, 0, 0])).max() < 3


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("png", RGB[..., ::-1]),
        ("rgb8; png compressed bgr8", RGB[..., ::-1]),
        ("rgb8; png compressed rgb8", RGB),
    ],
)
def test_compressed_channel_order(name, stored):
    message = Message(format=name, data=cv2.imencode(".png", stored)[1])
    assert np.array_equal(image_to_rgb(message), RGB)


def test_twelve_bits_are_asked_for():
    message = raw(RGB[..., 0].astype(np.uint16) * 16, "mono16")
    with pytest.raises(InputError, match="`bits`"):
        image_to_rgb(message)
    assert np.array_equal(image_to_rgb(message, bits=12)[..., 1], RGB[..., 0])


def test_unreadable_images_are_named():
    short = raw(RGB, "rgb8")
    short.data = short.data[:-1]
    for message, words in [
        (short, "143 bytes"),
        (raw(RGB, "hsv8"), "'hsv8'"),
        (Message(format="h264", data=b"1"), "is video"),
        (Message(format="jpeg", data=b"1234"), "damaged"),
    ]:
        with pytest.raises(InputError, match=words):
            image_to_rgb(message)


@pytest.mark.parametrize(
    ("topic", "encoding", "expected"),
    [
        ("/camera/image_raw", "16UC1", True),
        ("/camera/image_raw", "32FC1; compressedDepth png", True),
        ("/camera/depth/image_rect_raw", "mono16", True),
        ("/camera/aligned_depth_to_color/image_raw/compressed", "png", True),
        ("/camera/depth_image", "rgb8", True),
        ("/depth_camera/image_raw", "rgb8", False),
        ("/thermal/image_raw", "mono16", False),
    ],
)
def test_depth_topics(topic, encoding, expected):
    assert is_depth(topic, Message(encoding=encoding)) == expected


def test_rectified_topics():
    assert is_rectified("/front/image_rect_color/compressed")
    assert not is_rectified("/direct/image_unrectified")
