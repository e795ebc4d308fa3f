import numpy as np
import pytest
from PIL import Image

from bev import Grid, InputError
from bev.datasets.rasters import read_raster, white_is_ignored
from bev.structures.frame import IGNORED, Raster

GRID = Grid((0, 1), (0, 3), cell=1.0)


def read_folder(folder, rows, mode="L"):
    """Each row of three pixels is one frame's raster."""
    paths = [folder / f"{number}.png" for number in range(len(rows))]
    for path, row in zip(paths, rows, strict=True):
        image = Image.fromarray(np.array([row], np.uint16 if mode == "I;16" else np.uint8))
        if mode == "P":
            image.putpalette([0, 0, 0, 128, 0, 0] + [224, 224, 192] * 254)
        image.convert(mode).save(path)
    ignored = white_is_ignored(paths)
    return [read_raster(Raster(path, ignored), GRID, np.eye(4))[0, ::-1].tolist() for path in paths]


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "I;16"])
def test_255_is_unlabelled_where_the_class_is_1(tmp_path, mode):
    assert read_folder(tmp_path, [[0, 1, 255], [0, 0, 255]], mode) == [
        [0, 1, IGNORED],
        [0, 0, IGNORED],
    ]


@pytest.mark.parametrize(
    "row", [[0, 255, 0], [0, 1, 0], [1, 255, 40]], ids=["white", "ones", "soft edges"]
)
def test_the_class_is_otherwise_white_or_1(tmp_path, row):
    assert read_folder(tmp_path, [row]) == [[0, 1, 0]]


def test_a_folder_that_could_mean_either_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"0\.png marks its class with 1.*1\.png"):
        read_folder(tmp_path, [[0, 1, 0], [255, 255, 255]])
