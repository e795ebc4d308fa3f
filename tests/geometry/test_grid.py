import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import Grid, InputError
from bev.geometry.poses import planar_pose
from bev.geometry.raster import fill, ring_edges
from bev.geometry.road_map import MapLayer
from bev.liftsplat.frustum import frustum_cells

seeds = st.integers(0, 2**32 - 1)
SMALL = Grid((-4, 6), (-3, 5), cell=0.5)


def test_the_first_cell_and_the_edges():
    points = np.array([[-50, -50], [-49.51, -49.5], [0, 0], [-50.01, 0], [0, 50], [np.nan, 0]])
    assert Grid().cells(points).tolist() == [0, 1, 100 * 200 + 100, 40000, 40000, 40000]


@pytest.mark.parametrize(
    "bad", [{"cell": 0}, {"cell": 0.3}, {"x": (5, -5)}, {"cell": 0.001}, {"y": (0, np.inf)}]
)
def test_impossible_grids(bad):
    with pytest.raises(InputError):
        Grid(**bad)


@given(seeds)
def test_fill_takes_the_cells_whose_centre_is_inside(seed):
    rng = np.random.default_rng(seed)
    angles = np.arange(7) * 2 * np.pi / 7 + rng.uniform(0, 0.8, 7)
    ring = rng.uniform(-3, 3, 2) + rng.uniform(1, 8, (7, 1)) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    depth = np.array(
        [
            cv2.pointPolygonTest(ring.astype(np.float32), p, True)
            for p in SMALL.centres().reshape(-1, 2)
        ]
    )
    decided = np.abs(depth) > 1e-4
    np.testing.assert_array_equal(
        fill(ring_edges(ring), SMALL).ravel()[decided], depth[decided] > 0
    )


def test_map_layers_overlap_have_holes_and_may_run_either_way():
    def square(half):
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half + 900.0

    layer = MapLayer.of_areas([square(3), square(1)[::-1], square(3) + 500], holes=[square(2)])
    reach = np.abs(SMALL.centres()).max(axis=-1)
    drawn = layer.draw(SMALL, planar_pose(-900, -900, 0))
    np.testing.assert_array_equal(drawn, (reach < 1) | ((reach > 2) & (reach < 3)))


def test_a_line_is_one_metre_wide():
    drawn = MapLayer.of_lines([np.array([[-99, 1.1], [0, 1.1], [99, 1.1]])]).draw(SMALL, np.eye(4))
    np.testing.assert_array_equal(drawn, np.abs(SMALL.centres()[..., 1] - 1.1) < 0.5)


@given(seeds)
def test_frustum_cells_are_those_of_the_points(seed):
    rng = np.random.default_rng(seed)
    origins, rays, depths = (
        rng.normal(size=(2, 3)),
        rng.normal(size=(2, 3, 4, 3)),
        np.linspace(1, 9, 5),
    )
    rays[0, 0, 0] = np.nan
    points = origins[:, None, None, None] + rays[..., None, :] * depths[:, None]
    expected = np.where(np.abs(points[..., 2]) < 10, SMALL.cells(points), SMALL.count)
    np.testing.assert_array_equal(frustum_cells(origins, rays, depths, SMALL), expected)
