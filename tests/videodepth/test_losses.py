import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bev.geometry.camera import Camera, intrinsic_matrix, pixel_grid
from bev.geometry.lenses import make_lens
from bev.geometry.poses import invert, mounted
from bev.geometry.warping import warp_back
from bev.ops.warp import lens_rays, project, rotation_of
from bev.sim.render import render
from bev.sim.world import World
from bev.videodepth.losses import consistency_losses, warp
from bev.videodepth.networks import Motion
from bev.videodepth.samples import optics_of

CAMERA = Camera(
    (320, 128),
    intrinsic_matrix(210, 205, 155, 55),
    mounted((1.5, 0, 1.6), 0.1, 0.03),
    make_lens("radtan", (-0.1, 0.02, 0, 0)),
)


@given(st.floats(-0.2, 0.15), st.floats(0, 0.03), st.floats(45, 90))
def test_the_differentiable_lens_is_the_cameras(k1, k2, focal):
    camera = Camera(
        (48, 30),
        intrinsic_matrix(focal, focal * 1.1, 22, 16),
        lens=make_lens("radtan", (k1, k2, 0, 0)),
    )
    optics, rays = torch.from_numpy(optics_of(camera))[None], camera.rays(pixel_grid(camera.size))
    np.testing.assert_allclose(
        lens_rays(optics, 30, 48)[0].permute(1, 2, 0), rays / rays[..., 2:], atol=1e-4
    )
    pixels = project(torch.from_numpy(rays).permute(2, 0, 1)[None].float(), optics)
    np.testing.assert_allclose(pixels[0].permute(1, 2, 0), pixel_grid(camera.size), atol=1e-2)


def test_rotation_vectors():
    vectors = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    np.testing.assert_allclose(
        rotation_of(torch.from_numpy(vectors)), Rotation.from_rotvec(vectors).as_matrix(), atol=1e-5
    )


@pytest.fixture(scope="module")
def truth():
    """Two frames with a bus that moves beside the camera: the arguments of the losses, and the renderings."""
    world = World(1, 10)
    views = [render(world.scene(), CAMERA)]
    world.advance(0.2)
    views.append(render(world.scene(), CAMERA))
    rotations, shifts, residuals = [], [], []
    for ours, theirs in (views, views[::-1]):
        move = invert(theirs.camera.ego_from_camera) @ ours.camera.ego_from_camera
        points = (
            ours.camera.position
            + ours.camera.rays(pixel_grid(CAMERA.size)) * np.minimum(ours.distance, 1e3)[..., None]
        )
        own = np.concatenate([theirs.scene.poses @ invert(ours.scene.poses), np.eye(4)[None]])[
            ours.things
        ]
        travelled = (own[..., :3, :3] @ points[..., None])[..., 0] + own[..., :3, 3] - points
        rotations.append(move[:3, :3])
        shifts.append(move[:3, 3, None, None])
        residuals.append((travelled @ theirs.camera.rotation).transpose(2, 0, 1))

    def stacked(arrays):
        return torch.from_numpy(np.stack(arrays)).float()

    images = stacked([view.image.transpose(2, 0, 1) / 255 for view in views])
    depth = stacked([np.minimum(view.depth(), 1e3)[None] for view in views])
    motion = Motion(stacked(rotations), stacked(shifts) + stacked(residuals), stacked(residuals))
    return (images, depth, motion, stacked([optics_of(CAMERA)] * 2)), views


def photometric(*arguments):
    losses = consistency_losses(*arguments)
    return float(0.85 * losses["reconstruction"] + 3 * losses["ssim"])


def test_true_depth_motion_and_intrinsics_minimise_the_loss(truth):
    images, depth, motion, optics = truth[0]
    best, nudge = photometric(*truth[0]), rotation_of(torch.tensor([[0, 0.004, 0], [0, -0.004, 0]]))
    for factor in (0.85, 1.15):
        assert photometric(images, depth * factor, motion, optics) > best
        assert (
            photometric(
                images, depth, motion._replace(translation=motion.translation * factor), optics
            )
            > best
        )
        assert (
            photometric(images, depth, motion, optics * torch.tensor([1, 1, factor, 1, 1, 1]))
            > best
        )
    turned = motion._replace(rotation=nudge @ motion.rotation)
    assert photometric(images, depth, turned, optics) > best
    losses = consistency_losses(*truth[0])
    assert losses["rotation"] < 1e-3 and losses["translation"] < 0.02 and losses["depth"] < 0.01
    one_way = motion._replace(
        rotation=nudge[:1] @ motion.rotation, translation=motion.translation.abs()
    )
    assert consistency_losses(images, depth, one_way, optics)["rotation"] > 0.01
    assert consistency_losses(images, depth, one_way, optics)["translation"] > 0.5


def test_occluded_pixels_drop_out(truth):
    arguments, (first, second) = truth
    warped, seen_there = (
        warp(*arguments),
        warp_back(second.depth().clip(0, 1e3).astype(np.float32), first.flow_to(second))[0],
    )
    inside, visible = warped.inside[0, 0].numpy(), warped.visible[0, 0].numpy()
    covered = inside & (seen_there < 0.6 * first.depth().clip(0, 1e3))
    assert (
        covered.sum() > 50
        and visible[covered].mean() < 0.1
        and visible[inside & ~covered].mean() > 0.9
    )


def test_the_residual_field_explains_a_moving_vehicle(truth):
    images, depth, motion, optics = truth[0]
    moving = motion.residual.norm(dim=1, keepdim=True) > 0.2

    def error(candidate):
        warped = warp(images, depth, candidate, optics)
        return (
            (warped.image - images).abs().mean(dim=1, keepdim=True)[moving & warped.inside].mean()
        )

    assert (
        moving.sum() > 1000
        and error(motion)
        < error(motion._replace(translation=motion.translation - motion.residual)) / 3
    )
