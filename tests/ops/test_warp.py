import numpy as np
import pytest
import torch

from bev import Camera
from bev.geometry.camera import intrinsic_matrix, pixel_grid
from bev.geometry.lenses import make_lens
from bev.ops.warp import lens_rays, project


@pytest.mark.parametrize("radial_terms", [(0.0, 0.0), (-0.15, 0.03), (0.1, -0.02)])
def test_the_differentiable_lens_is_the_rigs_lens(radial_terms):
    intrinsics = (40.0, 42.0, 15.0, 12.5)
    lens = make_lens("radtan", (*radial_terms, 0, 0))
    camera = Camera((32, 24), intrinsic_matrix(*intrinsics), lens=lens)
    optics = torch.tensor([[*intrinsics, *radial_terms]])
    pixels = pixel_grid(camera.size)
    rays = camera.rays(pixels)

    ours = lens_rays(optics, 24, 32)[0].movedim(0, 2)
    np.testing.assert_allclose(ours, rays / rays[..., 2:], atol=1e-5)
    projected = project(torch.from_numpy(rays).movedim(2, 0)[None], optics)[0].movedim(0, 2)
    np.testing.assert_allclose(projected, pixels, atol=1e-4)
