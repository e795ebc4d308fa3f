import numpy as np
import pytest

from bev.calibration.swaps import miniature, swapped_cameras
from bev.geometry.miscalibration import miscalibrated


@pytest.fixture(scope="module")
def miniatures(sighting):
    return {name: miniature(image) for name, image in sighting[0].images.items()}


@pytest.mark.parametrize("pair", [("CAM_FRONT", "CAM_BACK"), ("CAM_FRONT_LEFT", "CAM_FRONT_RIGHT")])
def test_swapped_pictures_are_found(miniatures, sighting, pair):
    swapped = miniatures | {name: miniatures[other] for name, other in (pair, pair[::-1])}
    assert swapped_cameras(swapped, sighting[0].rig) == pair


def test_other_faults_are_not_taken_for_a_swap(miniatures, sighting):
    rig = sighting[0].rig
    rng = np.random.default_rng(0)
    assert swapped_cameras(miniatures, rig) == ()
    assert swapped_cameras(miniatures, miscalibrated(rig, 3, rng)) == ()
    assert swapped_cameras(miniatures | {"CAM_FRONT": miniatures["CAM_FRONT"] // 3}, rig) == ()
    assert (
        swapped_cameras({name: rng.permutation(each) for name, each in miniatures.items()}, rig)
        == ()
    )
    for count in range(len(rig)):
        assert swapped_cameras(dict(list(miniatures.items())[:count]), rig) == ()
