import cv2
import numpy as np
import pytest
from PIL import Image

from bev import InputError
from bev.io.images import read_image

GREY = cv2.resize(
    np.random.default_rng(0).integers(0, 255, (5, 7), np.uint8),
    (101, 61),
    interpolation=cv2.INTER_CUBIC,
)
RGB = np.dstack([GREY, 255 - GREY, GREY // 2])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (RGB[..., ::-1].astype(np.uint16) * 257, RGB),
        (np.dstack([RGB[..., ::-1], GREY]), RGB),
    ],
)
def test_grey_16_bit_and_alpha(tmp_path, stored, expected):
    (tmp_path / "é.PNG").write_bytes(cv2.imencode(".png", stored)[1].tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "é.PNG", (101, 61)), expected)


def test_an_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    assert np.abs(read_image(tmp_path / "turned.jpg", (101, 61)).astype(int) - RGB).mean() < 3


@pytest.mark.parametrize("shrink", [2, 4])
def test_files_and_arrays_shrink_alike(tmp_path, shrink):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", quality=98)
    from_file, from_array = (
        read_image(source, (101, 61), shrink)[:15, :25] for source in (tmp_path / "a.jpg", RGB)
    )
    assert np.abs(from_file.astype(int) - from_array).mean() < 3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_truncated_file_is_refused(tmp_path, suffix, share):
    content = cv2.imencode(suffix, RGB)[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=f"cut{suffix}.*truncated"):
        read_image(path)


@pytest.mark.parametrize("pixels", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:50]])
def test_the_wrong_array_is_refused(pixels):
    with pytest.raises(InputError):
        read_image(pixels, (101, 61))
