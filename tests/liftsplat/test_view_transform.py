import copy
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from bev import Grid, InputError
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import mounted
from bev.liftsplat import ViewTransform, reference
from tests.training.fake_cuda import fake_cuda

GRID = Grid(x=(-8, 12), y=(-6, 6), z=(-1, 3), cell=1.0)
DEPTHS = [1.1, 2.3, 4.7, 8.9, 15.3]
STRIDE = 8
CHANNELS = 4


def random_inputs(seed=0, batch=2, cameras=3, dtype=torch.float64):
    """Each camera of each sample has its own pose, and the intrinsics of a sheared image."""
    rng = np.random.default_rng(seed)
    count = batch * cameras
    poses = [mounted(rng.uniform(0, 2, 3), *rng.normal(0, (3, 0.2, 0.2))) for _ in range(count)]
    intrinsics = np.tile(intrinsic_matrix(40, 40, 28, 16), (count, 1, 1))
    intrinsics[:, :2] += rng.normal(0, 3, (count, 2, 3))
    arrays = [
        rng.normal(size=(batch, cameras, CHANNELS, 4, 7)),
        rng.random((batch, cameras, len(DEPTHS), 4, 7)),
        intrinsics.reshape(batch, cameras, 3, 3),
        np.reshape(poses, (batch, cameras, 4, 4)),
    ]
    return [torch.tensor(array, dtype=dtype) for array in arrays]


def twin(*inputs, levels=1):
    depths = torch.tensor(DEPTHS, dtype=torch.float64)
    return reference.view_transform(
        *(each.double() for each in inputs), GRID, depths, STRIDE, levels
    )


def value_and_gradients(function, inputs, device="cpu"):
    features, depth_probs, *calibration = (each.detach().to(device) for each in inputs)
    value = function(features.requires_grad_(), depth_probs.requires_grad_(), *calibration)
    assert value.device.type == device
    upstream = torch.arange(value.numel()).reshape(value.shape).sin().to(device)
    (value * upstream).sum().backward()
    return [each.detach().cpu().double() for each in (value, features.grad, depth_probs.grad)]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    is_real = request.param == "cpu" or torch.cuda.is_available()
    with nullcontext() if is_real else fake_cuda(), torch.sparse.check_sparse_tensor_invariants():
        yield request.param


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_value_and_gradients_match_the_twin_with_a_new_calibration_each_call(device, levels, dtype):
    transform = ViewTransform(GRID, DEPTHS, STRIDE, levels)
    tolerance = 1e-12 if dtype == torch.float64 else 1e-5
    for seed in range(3):
        inputs = random_inputs(seed, batch=seed + 1, dtype=dtype)
        actual = value_and_gradients(transform, inputs, device)
        expected = value_and_gradients(lambda *each: twin(*each, levels=levels), inputs)
        assert actual[0].any()
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_a_pixel_lands_where_it_looks():
    """Feature (0, 3) is pixel (27.5, 3.5). At 8.9 m it is 4.45 m to the right and 0.89 m up."""
    features = torch.zeros(1, 1, 2, 4, 7)
    features[0, 0, :, 0, 3] = torch.tensor([2.0, 3.0])
    depth_probs = torch.zeros(1, 1, len(DEPTHS), 4, 7)
    depth_probs[:, :, 3] = 0.5
    intrinsics = torch.tensor(intrinsic_matrix(10, 10, 22.5, 4.5))[None, None]
    pose = torch.tensor(mounted((1, 0, 1.5), yaw=0))[None, None]
    grid = ViewTransform(GRID, DEPTHS, STRIDE, levels=4)(features, depth_probs, intrinsics, pose)
    by_level = grid[0].unflatten(0, (4, 2))
    assert by_level[3, :, 17, 1].tolist() == [1.0, 1.5]  # z = 2.39, x = 9.9, y = -4.45
    assert grid.count_nonzero() == 2


@pytest.mark.parametrize("broken", [float("nan"), float("inf"), 0.0])
def test_a_camera_without_a_calibration_adds_nothing(device, broken):
    inputs = random_inputs()
    expected = value_and_gradients(twin, [each[:, :1] for each in inputs])
    inputs[2][:, 1] = broken
    inputs[3][:, 2, 0, 3] = float("nan")
    value, *gradients = value_and_gradients(ViewTransform(GRID, DEPTHS, STRIDE), inputs, device)
    torch.testing.assert_close([value, *(each[:, :1] for each in gradients)], expected)
    assert not any(each[:, 1:].any() for each in gradients)


def test_no_point_in_the_grid_gives_zeros_and_zero_gradients(device):
    inputs = random_inputs()
    inputs[3][..., 0, 3] = 1e30
    value, *gradients = value_and_gradients(ViewTransform(GRID, DEPTHS, STRIDE), inputs, device)
    assert value.shape == (2, CHANNELS, *GRID.shape)
    assert not any(each.any() for each in (value, *gradients))


def test_every_point_in_one_cell():
    transform = ViewTransform(Grid((-99, 99), (-99, 99), (-99, 99), cell=198), DEPTHS, STRIDE)

    def total(features, depth_probs, *_):
        return torch.einsum("bnchw,bndhw->bc", features, depth_probs)[..., None, None]

    inputs = random_inputs(batch=1)
    expected = value_and_gradients(total, inputs)
    torch.testing.assert_close(value_and_gradients(transform, inputs), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rounds_the_sums_and_not_the_geometry(device, dtype):
    features, depth_probs, *calibration = random_inputs(dtype=torch.float32)
    inputs = [features.to(dtype), depth_probs.to(dtype), *calibration]
    expected = value_and_gradients(twin, inputs)
    transform = ViewTransform(GRID, torch.tensor(DEPTHS), STRIDE).to(device, dtype)
    assert transform.depths == pytest.approx(DEPTHS)
    assert transform(*(each.to(device) for each in inputs)).dtype == dtype
    for enabled in (False, True):
        with torch.autocast(device, dtype, enabled=enabled):
            actual = value_and_gradients(transform, inputs, device)
        torch.testing.assert_close(actual, expected, atol=0.03, rtol=0.02)


def test_any_memory_layout_in_and_in_place_changes_out():
    transform = ViewTransform(GRID, DEPTHS, STRIDE, levels=2)
    inputs = random_inputs()
    strided = [each.mT.contiguous().mT for each in inputs]
    strided[2] = inputs[2][:1, :1].expand_as(inputs[2])
    actual = value_and_gradients(lambda *each: transform(*each).relu_(), strided)
    expected = value_and_gradients(lambda *each: twin(*each, levels=2).relu(), strided)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "transposed", "constant"])
def test_any_memory_layout_of_the_gradient(layout):
    features, *others = random_inputs(batch=3)
    others[2][1] = float("nan")  # a sample with no point
    grid = ViewTransform(GRID, DEPTHS, STRIDE, levels=2)(features.requires_grad_(), *others)
    values = torch.arange(grid.numel()).reshape(grid.shape).double().sin()
    upstream = {
        "contiguous": values,
        "channels last": values.contiguous(memory_format=torch.channels_last),
        "transposed": values.mT.contiguous().mT,
        "constant": values[1, 1, 1, 1].expand_as(grid),
    }[layout]
    expected = torch.autograd.grad(twin(features, *others, levels=2), features, upstream)
    torch.testing.assert_close(torch.autograd.grad(grid, features, upstream), expected)


@pytest.mark.parametrize("kind", [list, np.array, lambda each: torch.tensor(each).requires_grad_()])
def test_depths_of_any_kind_and_no_state(kind):
    transform = copy.deepcopy(ViewTransform(GRID, kind(DEPTHS), np.int64(STRIDE)))
    inputs = random_inputs()
    with torch.inference_mode():
        torch.testing.assert_close(transform(*inputs), twin(*inputs))
    assert not transform.state_dict()


def test_inside_a_compiled_model():
    transform = ViewTransform(GRID, DEPTHS, STRIDE)

    def model(features, *others):
        return transform(features * 2, *others) / 2

    inputs = random_inputs()
    actual = value_and_gradients(torch.compile(model, backend="aot_eager"), inputs)
    torch.testing.assert_close(actual, value_and_gradients(twin, inputs))


def test_nothing_is_read_back_from_another_device():
    """Tensors on the `meta` device have no values to read."""
    features, *others = (each.to("meta") for each in random_inputs())
    grid = ViewTransform(GRID, DEPTHS, STRIDE)(features.requires_grad_(), *others)
    grid.sum().backward()
    assert grid.shape == (2, CHANNELS, *GRID.shape)
    assert features.grad.is_meta


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda each: each[0], r"features must be \(B, N, C, h, w\)"),
        (0, lambda each: each[:, :0], "no empty axis"),
        (0, lambda each: each.long(), "floating point"),
        (1, lambda each: each[:, :, :4], r"depth_probs .* here \(2, 3, 5, 4, 7\), not \(2, 3, 4,"),
        (1, lambda each: each.to("meta"), "one device"),
        (2, lambda each: each[0], r"intrinsics must be \(B, N, 3, 3\)"),
        (2, lambda each: each.numpy(), "intrinsics must be a torch.Tensor"),
        (3, lambda each: each[:, :, :3], r"ego_from_camera must be \(B, N, 4, 4\)"),
    ],
)
def test_a_wrong_input_is_named(index, change, message):
    inputs = random_inputs()
    inputs[index] = change(inputs[index])
    with pytest.raises(InputError, match=message):
        ViewTransform(GRID, DEPTHS, STRIDE)(*inputs)


@pytest.mark.parametrize(
    "wrong",
    [{"grid": (200, 200)}, {"stride": 0}, {"stride": 2.5}, {"levels": 0}]
    + [{"depths": each} for each in (41, [], [[1.0]], [-1.0], [np.nan], "far")],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        ViewTransform(**{"grid": GRID, "depths": DEPTHS, "stride": STRIDE, **wrong})


def test_torch_is_imported_on_first_use_and_a_step_warns_of_nothing():
    code = """
import sys, warnings, bev.liftsplat
assert "torch" not in sys.modules
import torch, scipy.sparse
transform = bev.liftsplat.ViewTransform(bev.Grid(), [2.0], 1)
ones = torch.ones(1, 1, 1, 2, 2, requires_grad=True)
warnings.simplefilter("error")
transform(ones, ones, torch.eye(3)[None, None], torch.eye(4)[None, None]).sum().backward()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
