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


@pytest.mark.parametrize("suffix", [".webp", ".png", ".tif", ".avif"])
def test_other_formats_are_turned_too(tmp_path, suffix):
    if suffix not in Image.registered_extensions():
        pytest.skip("this Pillow has no AVIF")
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"turned{suffix}"
    options = {"quality": 98} if suffix in (".webp", ".avif") else {}
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif, **options)
    assert np.abs(read_image(path, (101, 61)).astype(int) - RGB).mean() < 4


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_sensors_bits_are_read_if_stated_and_else_refused(tmp_path, bits):
    white = 2**bits - 1
    raw = (GREY / 255 * white).round().astype(np.uint16)
    header = f"P5\n# raw\n101 61\n{white}\n".encode()
    (tmp_path / "a.pgm").write_bytes(header + raw.astype(">u2").tobytes())
    Image.fromarray(raw).save(tmp_path / "a.tif", tiffinfo={281: white})
    for name in ("a.pgm", "a.tif"):
        np.testing.assert_array_equal(read_image(tmp_path / name)[..., 0], GREY)
    cv2.imwrite(str(tmp_path / "a.png"), raw)
    with pytest.raises(InputError, match=f"image of {bits} bits, or a dark one of 16"):
        read_image(tmp_path / "a.png")


def test_a_dark_image_that_was_widened_to_16_bits_is_read(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), (GREY // 8).astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 0], GREY // 8)


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ([], (0.6, 1)),
        ([], (0.3, 0.6)),
        ([cv2.IMWRITE_JPEG_RST_INTERVAL, 4], (0.6, 1)),
        ([cv2.IMWRITE_JPEG_RST_INTERVAL, 4], (0.3, 0.5)),
        ([cv2.IMWRITE_JPEG_PROGRESSIVE, 1], (0.6, 1)),
    ],
)
def test_a_jpeg_that_lost_data_but_ends_well_is_refused(tmp_path, options, lost):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    noise[-32:, -32:] = 128  # as a decoder fills in
    content = cv2.imencode(".jpg", noise, options)[1].tobytes()
    path = tmp_path / "a.jpg"
    path.write_bytes(content + b"a phone's trailer")
    assert read_image(path).shape == noise.shape
    start, end = (int(share * (len(content) - 2)) for share in lost)
    path.write_bytes(content[:start] + content[end:])
    for shrink in (1, 4):
        with pytest.raises(InputError, match=r"a\.jpg.*damaged"):
            read_image(path, shrink=shrink)


@pytest.mark.parametrize(("mode", "suffix"), [("P", ".png"), ("CMYK", ".jpg"), ("CMYK", ".tif")])
def test_palettes_and_cmyk_give_their_colours(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    expected = np.asarray(image.convert("RGB"), int)
    np.testing.assert_array_equal(read_image(image), expected)
    image.save(tmp_path / f"a{suffix}")
    assert np.abs(read_image(tmp_path / f"a{suffix}") - expected).mean() < 3


def test_sound_files_that_are_not_read_are_not_called_damaged(tmp_path):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64))
    with pytest.raises(InputError, match=r"HEIC.*convert it"):
        read_image(tmp_path / "a.heic")
    for pixels in (RGB, GREY):
        cv2.imwrite(str(tmp_path / "a.tif"), pixels.astype(np.float32))
        with pytest.raises(InputError, match=r"float32 values.*white is unknown"):
            read_image(tmp_path / "a.tif")
