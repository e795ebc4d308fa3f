import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError
from bev.datasets.matched_sets import flow_set, stereo_set
from bev.evaluation.dense_scores import flow_scores, interpolation_error
from bev.io.fields import read_flow, read_scalars, write_flow, write_scalars


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["a.flo", "a.png", "b.pfm", "b.PNG"]))
def test_round_trips_keep_values_and_gaps(tmp_path_factory, rows, columns, name):
    path, rng = tmp_path_factory.getbasetemp() / name, np.random.default_rng(rows)
    is_flow = name.startswith("a")
    values = (
        rng.uniform(-200, 200, (rows, columns, 2))
        if is_flow
        else rng.uniform(0.1, 200, (rows, columns))
    )
    values[rng.random((rows, columns)) < 0.3] = np.nan
    (write_flow if is_flow else write_scalars)(path, values)
    np.testing.assert_allclose((read_flow if is_flow else read_scalars)(path), values, atol=1 / 127)


def test_opencv_reads_our_files(tmp_path):
    flow = np.random.default_rng(0).normal(size=(4, 5, 2)).astype(np.float32)
    write_flow(tmp_path / "a.flo", flow)
    write_scalars(tmp_path / "a.pfm", flow[..., 0])
    assert np.array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), flow)
    assert np.array_equal(cv2.imread(str(tmp_path / "a.pfm"), cv2.IMREAD_UNCHANGED), flow[..., 0])


def test_broken_files_and_overflow_are_named(tmp_path):
    write_flow(path := tmp_path / "cut.flo", np.zeros((4, 5, 2)))
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=r"cut\.flo: truncated.*5 x 4"):
        read_flow(path)
    cv2.imwrite(str(tmp_path / "picture.png"), np.zeros((4, 5, 3), np.uint8))
    with pytest.raises(InputError, match="not a flow file"):
        read_flow(tmp_path / "picture.png")
    with pytest.raises(InputError, match="cannot hold"):
        write_flow(tmp_path / "fast.png", np.full((2, 2, 2), 600.0))


def test_the_public_flow_layouts(shared):
    loaded = [pair.load() for pair in flow_set(shared / "data/flow")]
    errors = sorted(flow_scores(np.zeros_like(truth), truth)["epe"] for *_, truth in loaded)
    assert errors == pytest.approx([1.26, 2.98, 3.73, 3.80, 4.51, 10.65], abs=0.01)


def test_each_stereo_layouts_scale_is_the_one_that_aligns_its_images(shared):
    pairs = stereo_set(shared / "data/stereo")
    assert len(pairs) == 35
    for pair in {pair.name.rpartition("/")[0]: pair for pair in pairs}.values():
        left, right, truth = pair.load()
        flow = np.dstack([-np.nan_to_num(truth, nan=1e4), np.zeros_like(truth)])
        errors = [
            interpolation_error(left, right, flow * np.float32(scale)) for scale in (1, 0.8, 1.25)
        ]
        assert np.argmin(errors) == 0, pair.name


def test_flow_in_a_pfm_of_three_channels(tmp_path):
    stored = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    (tmp_path / "a.pfm").write_bytes(b"PF\n3 2\n-1.0\n" + stored[::-1].astype("<f4").tobytes())
    np.testing.assert_array_equal(read_flow(tmp_path / "a.pfm"), stored[..., :2])
    with pytest.raises(InputError, match="it has three"):
        read_scalars(tmp_path / "a.pfm")
    write_scalars(tmp_path / "b.pfm", stored[..., 0])
    with pytest.raises(InputError, match="one channel, as disparity"):
        read_flow(tmp_path / "b.pfm")
