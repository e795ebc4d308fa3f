import numpy as np
import pytest
from msgspec.structs import replace

from bev.geometry.stock_rigs import nuscenes_rig
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.virtual_cameras import fitted_views, virtual_cameras


def fitted(recipe):
    preset, *overrides = recipe.split()
    config = load_config(preset, overrides)
    return replace(
        config, image=fitted_views(ModelMetadata(config, nuscenes_rig(), ""), [nuscenes_rig()])
    )


@pytest.mark.parametrize(
    "recipe", ["fast", "lss", "accurate", "fast image.size=480,224", "lss image.size=800,448"]
)
def test_the_views_lie_within_the_images(recipe):
    config = fitted(recipe)
    width, height = config.image.size
    for virtual in virtual_cameras(nuscenes_rig(), ModelMetadata(config, nuscenes_rig(), "")):
        rays = virtual.view.camera.rays(np.array([[width / 2, 0], [width / 2, height - 1]]))
        top, bottom = virtual.source.project_rays(rays)[0][:, 1]
        assert top > -30 and bottom < 930, virtual.name


def test_the_presets_and_a_given_horizon_stay():
    assert fitted("fast").image.horizon == pytest.approx(0.3, abs=0.011)
    assert fitted("lss").image.crop_end == 0.89
    assert fitted("fast image.size=480,224 image.horizon=0.3").image.horizon == 0.3
