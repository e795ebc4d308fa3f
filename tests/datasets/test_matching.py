from datetime import datetime, timezone

import numpy as np
import pytest

from bev import InputError
from bev.datasets.clips import open_clip
from bev.datasets.matching import match_names, times_in_names
from bev.datasets.name_stamps import stamps_in
from bev.datasets.pairs import consecutive_pairs, stereo_pairs
from bev.io.images import read_image
from tests.videos import number_in, write_video

NEW_YEAR = 1735689600  # midnight, UTC


def clock(form, digits=6):
    def name(nanoseconds):
        text = datetime.fromtimestamp(nanoseconds // 10**9, timezone.utc).strftime(form)
        return text.replace("@", f"{nanoseconds % 10**9:09d}"[:digits])

    return name


def split(form):
    return lambda nanoseconds: form.format(*divmod(nanoseconds, 10**9))


FORMS = [
    clock("%Y-%m-%d_%H-%M-%S.@", 3),
    clock("cam2_%Y-%m-%dT%H:%M:%S.@Z"),
    clock("%Y_%m_%d_%H_%M_%S_@"),
    clock("%Y-%m-%d-%H-%M-%S-@", 3),
    clock("IMG_%Y%m%d_%H%M%S_@", 3),
    clock("%Y%m%d_%H%M%S@", 3),
    clock("%Y%m%d%H%M%S@"),
    clock("%d.%m.%Y %H.%M.%S.@", 3),
    clock("%m-%d-%Y_%H-%M-%S.@", 3),
    clock("%H-%M-%S.@", 3),
    split("{}_{:09d}"),
    split("{}-{}"),
    split("image_raw_{}.{}"),
    split("{}{}"),
    split("{}.{:09d}_cam0"),
    split("n015-2018-07-24-11-22-45+0800__CAM_FRONT__{}{:09d}"),
    lambda nanoseconds: str(nanoseconds / 1e9),
    lambda nanoseconds: f"{nanoseconds // 10**9}.{nanoseconds % 10**9 // 1000}",
]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("interval", [0.034, 20.013])
def test_every_way_to_write_a_time_pairs_rightly_across_midnight(name, interval):
    rng = np.random.default_rng(0)
    left = NEW_YEAR + interval * np.arange(-20, 20) + rng.uniform(0.001, 0.003, 40)
    kept = np.delete(np.arange(40), [0, 7, 8])
    stems = {
        side: [name(int(time * 1e9)) for time in times]
        for side, times in {"left": left, "right": left[kept] + 0.007}.items()
    }
    matches = match_names(stems)
    assert [images["left"] for _, images in matches] == list(range(40))
    assert [images["left"] for _, images in matches if "right" in images] == kept.tolist()
    times = times_in_names(stems, matches)
    np.testing.assert_allclose(times - times[0], left - left[0], atol=0.0011)


@pytest.mark.parametrize(
    "form",
    [
        "{:010d}",
        "2024-05-01_12-30-10_{:03d}",
        "20240501_123010_{:06d}",
        "1700000000_{}",
        "cam_0_{:09d}",
        "01_02_{:02d}",
    ],
)
def test_frame_numbers_are_not_times(form):
    assert stamps_in([form.format(number) for number in range(1, 12)]) is None


def test_names_with_two_readings_show_both(caplog):
    with pytest.raises(InputError, match=r"may be 0\.970000 s .* or 0\.097000 s"):
        stamps_in(["1700000000.97", "1700000000.131"])
    assert stamps_in(["30m50.125", "31m10.125"]) is None
    assert "31m10.125 comes before 30m50.125; by all their numbers, it comes after" in caplog.text
    names = {
        side: [f"170000000{second}.5_{second + slip}" for second in range(5)]
        for side, slip in (("left", 0), ("right", 1))
    }
    assert all(images["left"] == images["right"] for _, images in match_names(names))
    assert "by their numbers, it is left/1700000001.5_1 and right/1700000000.5_1" in caplog.text


def test_a_folder_is_in_the_order_of_its_times(tmp_path):
    nanoseconds = 9_658_000 + 34_000_000 * np.arange(6)
    names = [f"image_raw_1738133056.{each}" for each in nanoseconds]
    for name in names:
        (tmp_path / f"{name}.jpg").touch()
    assert [name for name, *_ in consecutive_pairs(tmp_path)] == names[:-1]
    np.testing.assert_allclose(open_clip(tmp_path).times - 1738133056, nanoseconds / 1e9, atol=1e-6)


def test_a_clip_has_its_videos_true_times(tmp_path, caplog):
    path = write_video(tmp_path / "a.mp4", [0, 1, 2, 9, 10], 10)
    np.testing.assert_allclose(open_clip(path).times, [0, 0.1, 0.2, 0.9, 1])
    np.testing.assert_allclose(open_clip(path, rate=2).times, [0, 0.5, 1, 1.5, 2])
    assert len(consecutive_pairs(path)) == 4 and "up to 0.7 s after frame 2" in caplog.text


@pytest.mark.parametrize("right", [range(0, 30, 2), [0, 1, 2, *range(9, 30)], range(8, 30)])
def test_stereo_videos_are_paired_by_time(tmp_path, right):
    pairs = stereo_pairs(
        write_video(tmp_path / "left.mp4", range(30), 30),
        write_video(tmp_path / "right.mp4", right, 30),
    )
    shown = [[int(name), *(number_in(read_image(each)) for each in both)] for name, *both in pairs]
    assert shown == [[tick] * 3 for tick in right]


def test_stereo_videos_whose_rates_do_not_divide_get_a_notice(tmp_path, caplog):
    left = write_video(tmp_path / "left.mp4", range(12), 30)
    assert len(list(stereo_pairs(left, write_video(tmp_path / "right.mp4", range(10), 25)))) == 10
    assert "wrong depth to what moves" in caplog.text
