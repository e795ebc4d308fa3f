import cv2
import numpy as np
import pytest
import yaml

from bev import Grid
from bev.planning import Layers, occupancy_grid, save_nav2_map

GRID = Grid((-2, 8), (-1, 4))


@pytest.fixture
def layers():
    obstacles = np.zeros(GRID.shape)
    drivable = np.ones(GRID.shape)
    seen = np.ones(GRID.shape, bool)
    blind = np.zeros(GRID.shape, bool)
    obstacles[14, 8] = 0.55
    obstacles[15, 8] = 0.3
    drivable[16, 8] = 0.4
    seen[:2] = False
    drivable[:2] = 0
    blind[1] = True
    obstacles[:2, 3] = 0.9
    return Layers(obstacles, drivable, grid=GRID, seen=seen, blind=blind)


def test_what_blocks_is_lethal_and_what_was_not_seen_is_unknown(layers):
    occupancy = occupancy_grid(layers)
    assert (occupancy.width, occupancy.height, occupancy.origin, occupancy.data.dtype) == (
        20,
        10,
        (-2, -1),
        np.int8,
    )
    expected = np.zeros((10, 20))
    expected[8, 14:17] = 100, 30, 100
    expected[:, :2] = -1
    expected[3, 1] = 100
    assert occupancy.data.tolist() == expected.ravel().tolist()
    assert occupancy_grid(layers, threshold=0.25).data[8 * 20 + 15] == 100


def test_the_map_server_reads_the_same_three_states(layers, tmp_path):
    save_nav2_map(layers, tmp_path / "map.yaml")
    description = yaml.safe_load((tmp_path / "map.yaml").read_text())
    darkness = (
        1
        - cv2.imread(str(tmp_path / description["image"]), cv2.IMREAD_UNCHANGED)[::-1].ravel() / 255
    )
    read = np.select(
        [darkness > description["occupied_thresh"], darkness < description["free_thresh"]],
        [100, 0],
        -1,
    )
    data = occupancy_grid(layers).data
    assert (
        description["mode"] == "trinary" and read.tolist() == np.where(data == 30, 0, data).tolist()
    )
