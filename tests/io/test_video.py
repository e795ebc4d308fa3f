import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest

from bev import InputError
from bev.io.pictures import video_writer
from bev.io.signatures import is_signed, sign
from bev.io.video import Video
from tests.videos import X264, number_in, numbered, write_video

ORANGE = np.full((32, 48, 3), (230, 120, 20), np.uint8)
OPEN_GOP = X264 | {"x264-params": "b-adapt=0:scenecut=0:open-gop=1"}
UNEVEN = np.r_[0:13, 19:40, 40:100:3, 100:120]  # dropped frames, and a slower part


def numbers_in(video, order=None):
    return [number_in(video.read(int(each))) for each in order or range(video.count)]


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        (".mp4", "libx264", X264),
        (".mp4", "libx264", OPEN_GOP),
        (".mov", "libx265", {"x265-params": "keyint=10:min-keyint=10:log-level=none:pools=none"}),
        (".mp4", "libsvtav1", {"g": "10", "preset": "11"}),
        (".mkv", "libx264", OPEN_GOP),
        (".ts", "libx264", X264),
        (".m2ts", "libx264", OPEN_GOP),
        (".webm", "libvpx-vp9", {"g": "10", "deadline": "realtime"}),
        (".webm", "libvpx", {"g": "10", "auto-alt-ref": "1"}),
        (".avi", "mjpeg", {}),
        (".avi", "mpeg4", {"g": "10"}),
        (".flv", "libx264", X264),
    ],
)
def test_true_times_and_exact_seeking_at_a_variable_rate(tmp_path, suffix, codec, options):
    video = Video(write_video(tmp_path / f"a{suffix}", UNEVEN, 25, codec, options))
    np.testing.assert_allclose(video.times, UNEVEN / 25, atol=1e-6)
    assert video.start == 0 and numbers_in(video) == UNEVEN.tolist()
    order = np.random.default_rng(0).permutation(video.count).tolist()[:30]
    assert numbers_in(video, order) == UNEVEN[order].tolist()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "libx264", X264),
        ("a.avi", "mpeg4", {"g": "10", "bf": "2"}),
        ("a.mpg", "mpeg2video", {"g": "10", "bf": "2"}),
        ("a.mpg", "libx264", X264),
        ("a.h264", "libx264", X264),
    ],
)
def test_reordered_frames_in_files_that_do_not_stamp_them(tmp_path, name, codec, options):
    video = Video(write_video(tmp_path / name, range(45), 25, codec, options))
    np.testing.assert_allclose(video.times, np.arange(45) / 25, atol=1e-6)
    assert numbers_in(video, range(44, -1, -1)) == list(range(44, -1, -1))


def test_an_edit_list_hides_frames(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", range(-7, 40)))
    np.testing.assert_allclose(video.times, np.arange(40) / 25)
    assert numbers_in(video, [39, 0, 2, 3, 25]) == [39, 0, 2, 3, 25]


def test_transport_streams_that_are_cut_or_joined(tmp_path, caplog):
    content = write_video(tmp_path / "a.ts", range(40), options=OPEN_GOP).read_bytes()
    (tmp_path / "cut.ts").write_bytes(content[len(content) // 188 // 3 * 188 :])
    video = Video(tmp_path / "cut.ts")
    assert 10 < video.count < 30 and numbers_in(video) == list(range(40 - video.count, 40))
    (tmp_path / "joined.ts").write_bytes(content * 2)
    video = Video(tmp_path / "joined.ts")
    np.testing.assert_allclose(video.times, np.arange(80) / 25, atol=1e-6)
    assert numbers_in(video, [75, 5, 52]) == [35, 5, 12] and "runs back at frame 40" in caplog.text


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_the_rotation_tag_is_applied(tmp_path, degrees, mirror):
    picture = numbered(0)
    picture[:16, :40] = 255
    path = write_video(tmp_path / "a.mp4", [0], draw=lambda _: picture)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1 << 14]]) * (1 << 16)
    matrix[:, 0] *= -1 if mirror else 1
    content = bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44  # the track header's matrix
    content[at : at + 36] = matrix.round().astype(">i4").tobytes()
    path.write_bytes(content)
    expected = np.rot90(picture, degrees // 90)[:, :: -1 if mirror else 1]
    np.testing.assert_array_equal(Video(path).read(0) > 127, expected > 127)


def test_threads_and_a_pickled_copy_read_the_right_frames(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", range(60)))
    with ThreadPoolExecutor(4) as pool:
        assert list(map(number_in, pool.map(video.read, range(60)))) == list(range(60))
    assert numbers_in(pickle.loads(pickle.dumps(video)), [41, 3]) == [41, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_loader_leaves_its_parents_place(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", range(60)))
    video.read(5)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(number_in(video.read(47))), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 47 and numbers_in(video, range(6, 60)) == list(range(6, 60))


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_many_videos_keep_few_files_open(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(9))
    before = len(list(Path("/proc/self/fd").iterdir()))
    videos = [Video(path) for _ in range(60)]
    for number in (1, 2):
        assert {number_in(video.read(number)) for video in videos} == {number}
    assert len(list(Path("/proc/self/fd").iterdir())) - before <= 32


def test_a_file_that_is_no_video_or_is_cut_off(tmp_path, caplog):
    path = tmp_path / "a.mp4"
    for content in (b"", b"not a video" * 99):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.mp4.*damaged or empty"):
            Video(path)
    with video_writer(path, 10) as append:
        for number in range(20):
            append(numbered(number))
    path.write_bytes(path.read_bytes()[:-3])
    assert numbers_in(Video(path)) == list(range(19)) and "cut off" in caplog.text
    with pytest.raises(InputError, match="no frame 19"):
        Video(path).read(19)


@pytest.mark.parametrize("suffix", ".mp4 .MOV .m4v .mkv .webm .avi .mpg .mpeg .ts".split())
def test_a_signed_video_keeps_its_colours_and_rate(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    path = Path(f"12:30{suffix}" if os.name == "posix" else f"a{suffix}")
    with video_writer(path, 12.5) as append:
        for _ in range(5):
            append(ORANGE)
    sign(path, "predict")
    video = Video(path)
    assert is_signed(path, "predict")
    np.testing.assert_allclose(video.times, np.arange(5) / 12.5, atol=1e-3)
    np.testing.assert_allclose(video.read(4), ORANGE.astype(int), atol=6)


@pytest.mark.parametrize("size", [(1, 1), (47, 31)])
def test_an_mp4_of_any_size_is_what_browsers_play(tmp_path, size):
    path = tmp_path / "a.mp4"
    with video_writer(path, 10) as append:
        append(ORANGE[: size[1], : size[0]])
        append(ORANGE)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert (codec.width, codec.height) == (size[0] + 1, size[1] + 1)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_images_need_no_pyav():
    program = """import sys, pathlib; sys.modules["av"] = None
import bev.datasets.opening, bev.datasets.pairs, bev.io.pictures, bev.io.video
bev.io.video.Video(pathlib.Path("a.mp4"))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "InputError: a.mp4: video needs PyAV" in done.stderr
