import numpy as np
import pytest
import torch

from bev.geometry.grid import Grid
from bev.liftsplat import reference
from bev.liftsplat.column_splat import column_splat
from bev.liftsplat.columns import ColumnTables
from bev.liftsplat.frustum import SplatTable, frustum_cells
from bev.liftsplat.splat import Table, splat

CELLS = 50


@pytest.fixture(autouse=True)
def valid_sparse_matrices():
    """PyTorch's kernels write out of bounds when given an invalid one."""
    with torch.sparse.check_sparse_tensor_invariants():
        yield


def twin(depth, features, cells, count):
    return reference.splat(depth, features, torch.from_numpy(cells).flatten(0, 2), count)


def random_cells(case, rng):
    cells = rng.integers(0, CELLS + 15, (3, 4, 5, 6)).clip(max=CELLS).astype(np.int32)
    if case != "many":
        cells[:] = CELLS
    if case == "one":
        cells[1, 2, 3, 4] = 7
    return np.full((1, 1, 1, 1), 7, np.int32) if case == "only one" else cells


def value_and_gradients(function, depth, features, upstream):
    leaves = depth.clone().requires_grad_(), features.clone().requires_grad_()
    value = function(*leaves)
    return value, *torch.autograd.grad(value, leaves, upstream.to(value.dtype))


@pytest.mark.parametrize("pooling", ["sparse", "cumsum"])
@pytest.mark.parametrize("case", ["many", "one", "only one", "none"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_value_and_gradient_match_the_float64_twin(pooling, case, dtype):
    torch.manual_seed(0)
    cells = random_cells(case, np.random.default_rng(0))
    pixels, table = cells[..., 0].size, Table.of(SplatTable.of(cells, CELLS))
    depth, features, upstream = (
        torch.rand(pixels, cells.shape[3]).to(dtype),
        torch.randn(pixels, 8).to(dtype),
        torch.randn(CELLS, 8),
    )
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        actual = value_and_gradients(
            lambda *inputs: splat(*inputs, table, pooling), depth, features, upstream
        )
    expected = value_and_gradients(
        lambda *inputs: twin(*inputs, cells, CELLS), depth.double(), features.double(), upstream
    )
    # The sum is never taken in half precision; only gradients are rounded to their inputs' type.
    torch.testing.assert_close(actual[0].double(), expected[0], atol=1e-5, rtol=1e-5)
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):
        torch.testing.assert_close(
            ours.double(), theirs, atol=1e-5, rtol=1e-2 if dtype == torch.bfloat16 else 1e-5
        )


@pytest.mark.parametrize("pooling", ["sparse", "cumsum"])
@pytest.mark.parametrize("count", [40_000, 160_000])
def test_a_batch_of_full_size_frames_with_different_numbers_of_views(pooling, count):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    frames = [
        rng.integers(0, count * 1.1, (views, 8, 22, 41)).clip(max=count).astype(np.int32)
        for views in (6, 2)
    ]
    table = Table.of(SplatTable.join([SplatTable.of(cells, count) for cells in frames]))
    depth, features, upstream = (
        torch.randn(8 * 176, 41).softmax(1),
        torch.randn(8 * 176, 16) + 1,
        torch.randn(2 * count, 16),
    )

    def separately(depth, features):
        parts = zip(depth.split(6 * 176), features.split(6 * 176), frames, strict=True)
        return torch.cat([twin(*part, count) for part in parts])

    actual = value_and_gradients(
        lambda *inputs: splat(*inputs, table, pooling), depth, features, upstream
    )
    for ours, theirs in zip(
        actual,
        value_and_gradients(separately, depth.double(), features.double(), upstream),
        strict=True,
    ):
        torch.testing.assert_close(ours.double(), theirs, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("case", ["many", "one", "only one", "none"])
@pytest.mark.parametrize("coherent", [False, True])
def test_the_exported_form_matches_the_twin(case, coherent):
    torch.manual_seed(0)
    cells = random_cells(case, np.random.default_rng(1))
    if coherent:
        cells[:, 1:3] = cells[:, :1]
    depth = torch.rand(cells.shape)
    features = torch.randn(*cells.shape[:3], 8)
    tables = [torch.from_numpy(table) for table in ColumnTables.of(cells, CELLS)]
    expected = twin(depth.flatten(0, 2), features.flatten(0, 2), cells, CELLS)
    torch.testing.assert_close(column_splat(depth, features, *tables), expected)
    torch.testing.assert_close(reference.column_splat(depth, features, *tables), expected)


@pytest.mark.parametrize("truncate", [False, True])
def test_the_frustum_matches_its_twin(truncate):
    rng = np.random.default_rng(0)
    grid = Grid(x=(-6, 10), y=(-4, 5), z=(-2, 3))
    origins = rng.normal(size=(3, 3))
    rays = rng.normal(size=(3, 4, 5, 3))
    rays[0, 1] = np.nan
    depths = np.linspace(0.5, 9, 11)
    points = reference.frustum_points(*map(torch.from_numpy, (origins, rays, depths)))
    expected = reference.grid_cells(points, grid, truncate=truncate).numpy()
    assert 0.2 < (expected < grid.count).mean() < 0.8
    np.testing.assert_array_equal(frustum_cells(origins, rays, depths, grid, truncate), expected)


def test_the_splat_compiles_as_one_graph():
    torch.manual_seed(0)
    cells = random_cells("many", np.random.default_rng(0))
    table = Table.of(SplatTable.of(cells, CELLS))
    inputs = [torch.rand(60, 6), torch.randn(60, 8), torch.randn(CELLS, 8)]
    compiled = torch.compile(splat, backend="aot_eager", fullgraph=True)
    actual = value_and_gradients(lambda *each: compiled(*each, table), *inputs)
    expected = value_and_gradients(lambda *each: twin(*each, cells, CELLS), *inputs)
    torch.testing.assert_close(actual, expected)
