"""Files that are damaged, too large or dangerous, and writes that fail."""

import contextlib
import errno
import pickle
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bev
from bev.flow import FlowModel
from bev.geometry.stock_rigs import fisheye_rig
from bev.io.configs import shipped
from bev.io.fields import read_flow, read_scalars, write_flow, write_scalars
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.liftsplat.config import load_config
from bev.stereo import StereoModel, StereoPair
from bev.videodepth.model import DepthModel

FIXTURES = Path(__file__).with_name("fixtures")
PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"-",
    b"9999999999",
    b"1e999",
    b"nan",
    b"[",
    b"}",
    b":",
    b"\n",
    b" ",
    b"null",
    b"&a *a",
    b'"',
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3
)


def survives(reader, path, content, edits):
    """Reading a damaged copy gives a result or an InputError, and nothing else."""
    for place, length, piece in edits:
        at = int(place**2 * len(content))
        content = content[:at] + piece + content[at + length :]
    path.write_bytes(content)
    with contextlib.suppress(bev.InputError):
        assert reader(path) is not None


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    write_flow(folder / "a.flo", np.ones((3, 4, 2)))
    write_flow(folder / "a.png", np.ones((3, 4, 2)))
    write_scalars(folder / "a.pfm", np.ones((3, 4)))
    write_picture(folder / "a.jpg", np.ones((8, 8, 3), np.uint8))
    fisheye_rig().save(folder / "rig.yaml")
    (folder / "config.yaml").write_bytes(shipped("lss.yaml").read_bytes())
    bev.Result(("vehicle",), np.zeros((1, 2, 2)), bev.Grid((0, 1), (0, 1))).save(folder / "a.npz")
    return folder


READERS = {
    "a.flo": read_flow,
    "a.png": read_flow,
    "a.pfm": read_scalars,
    "a.jpg": read_image,
    "rig.yaml": bev.Rig.load,
}
READERS |= {"config.yaml": load_config, "a.npz": bev.Result.load}


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=120)
@given(edits=EDITS)
def test_fuzzing_our_formats(samples, name, edits):
    survives(READERS[name], samples / f"damaged-{name}", (samples / name).read_bytes(), edits)


@settings(max_examples=300)
@given(edits=EDITS, choice=st.integers(0, 999))
def test_fuzzing_calibration_files(shared, samples, edits, choice):
    files = sorted(
        path for path in (shared / "data/calibration/files").rglob("*.*") if path.suffix != ".mat"
    )
    source = files[choice % len(files)]
    survives(
        lambda path: StereoPair.load(path, (640, 480)),
        samples / f"damaged{source.suffix}",
        source.read_bytes(),
        edits,
    )


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    content = bytearray(cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1])
    content[16:24] = struct.pack(">II", 30_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(bev.InputError, match=r"huge\.png: over the limit"):
        read_image(tmp_path / "huge.png")


def test_twelve_bits_in_sixteen_are_not_read_as_black(tmp_path):
    cv2.imwrite(str(tmp_path / "raw.png"), np.full((4, 4), 3000, np.uint16))
    with pytest.raises(bev.InputError, match="white is unknown"):
        read_image(tmp_path / "raw.png")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("load", [bev.load, StereoModel.load, FlowModel.load, DepthModel.load])
def test_foreign_truncated_and_dangerous_weights(tmp_path, load):
    torch.save({"state_dict": Trap(tmp_path / "ran")}, tmp_path / "trap.pt")
    torch.save({"weight": torch.zeros(2)}, tmp_path / "foreign.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), 2))
    (tmp_path / "cut.safetensors").write_bytes(shipped("stereo.safetensors").read_bytes()[:-100])
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x09")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(bev.InputError, match=path.name):
            load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_output_whole(cli, tmp_path, monkeypatch, fault):
    assert cli("stereo", "target", "--out", out := tmp_path / "target.svg")[0] == 0
    earlier, write = out.read_bytes(), Path.write_bytes

    def half(path, content):
        write(path, content[: len(content) // 2])
        raise fault

    monkeypatch.setattr(Path, "write_bytes", half)
    assert cli("stereo", "target", "--out", out, "--diameter", 0.2)[0] != 0
    assert out.read_bytes() == earlier and list(tmp_path.iterdir()) == [out]


def test_files_of_format_version_1_open_and_mean_the_same():
    model, rig = (
        bev.load(FIXTURES / "weights-v1.safetensors"),
        bev.Rig.load(FIXTURES / "rig-v1.yaml"),
    )
    assert [camera.lens.name for camera in rig.values()] == ["pinhole", "radtan", "fisheye"]
    images = {
        name: np.indices((*rig[name].size[::-1], 3)).prod(axis=0).astype(np.uint8) for name in rig
    }
    expected = bev.Result.load(FIXTURES / "map-v1.npz")
    assert (
        np.ptp(expected.probs) > 0.2
        and np.abs(model.predict(images, rig).probs - expected.probs).mean() < 2e-3
    )
