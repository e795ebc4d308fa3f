"""The losses of Gordon et al. A batch holds each pair in both directions: rolling it by half gives the partners."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev.nn.losses import masked_mean
from bev.ops.warp import lens_rays, project, rotate, sample
from bev.videodepth.networks import Motion

_BEHIND = (
    1.1  # a point is hidden if it lands this much further than what the other frame sees there
)


class Warped(NamedTuple):
    """What the partner frame has where each pixel lands."""

    image: Tensor
    depth: Tensor
    translation: Tensor
    own_depth: Tensor  # of the pixel's point, from the partner's camera
    inside: Tensor
    visible: Tensor


def partners(batch: Tensor) -> Tensor:
    return batch.roll(len(batch) // 2, dims=0)


def warp(images: Tensor, depth: Tensor, motion: Motion, optics: Tensor) -> Warped:
    points = (
        rotate(motion.rotation, lens_rays(optics, *depth.shape[2:]) * depth) + motion.translation
    )
    sampled, inside = sample(
        partners(torch.cat([images, depth, motion.translation], dim=1)), project(points, optics)
    )
    image, their_depth, translation = sampled.split([3, 1, 3], dim=1)
    inside = inside & (points[:, 2:] > 0)
    return Warped(
        image,
        their_depth,
        translation,
        points[:, 2:],
        inside,
        inside & (points[:, 2:] <= _BEHIND * their_depth),
    )


def consistency_losses(
    images: Tensor, depth: Tensor, motion: Motion, optics: Tensor
) -> dict[str, Tensor]:
    """Unweighted, by the names of `VideoLoss`. Images run from 0 to 1."""
    warped = warp(images, depth, motion, optics)
    gap = (warped.own_depth - warped.depth).abs() / (warped.own_depth.abs() + warped.depth)
    # A window is no single pixel, so its occlusion is soft: it counts for less where the depths disagree.
    variance = masked_mean(gap.square(), warped.inside).detach() + 1e-4
    agreement = _window_means(variance / (gap.detach().square() + variance) * warped.inside)
    round_trip = partners(motion.rotation) @ motion.rotation
    left_over = rotate(partners(motion.rotation), motion.translation) + warped.translation
    lengths = (motion.translation.square() + warped.translation.square()).sum(dim=1, keepdim=True)
    return {
        "reconstruction": masked_mean(
            (warped.image - images).abs().mean(dim=1, keepdim=True), warped.visible
        ),
        "ssim": masked_mean(_dissimilarity(images, warped.image), agreement),
        "depth": masked_mean(gap, warped.visible),
        "rotation": (_turn(round_trip) / (2 * _turn(motion.rotation) + 1e-5)).mean(),
        "translation": masked_mean(
            left_over.square().sum(dim=1, keepdim=True) / (lengths + 1e-3), warped.visible
        ),
    }


def smoothness_loss(images: Tensor, depth: Tensor, residual: Tensor) -> Tensor:
    """Of the normalised inverse depth, except across the image's edges; and of the residual motion."""
    nearness, total = 1 / depth / (1 / depth).mean(dim=(2, 3), keepdim=True), depth.new_zeros(())
    for axis in (2, 3):
        edges = images.diff(dim=axis).abs().mean(dim=1, keepdim=True)
        total = (
            total
            + (nearness.diff(dim=axis).abs() * (-edges).exp()).mean()
            + residual.diff(dim=axis).abs().mean()
        )
    return total


def _turn(rotation: Tensor) -> Tensor:
    return (rotation - torch.eye(3, device=rotation.device)).square().sum(dim=(1, 2))


def _window_means(values: Tensor) -> Tensor:
    rows = values[:, :, :-2] + values[:, :, 1:-1] + values[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _dissimilarity(first: Tensor, second: Tensor) -> Tensor:
    """(1 - SSIM) / 2 of the grey levels, over 3 x 3 windows."""
    x, y = first.mean(dim=1, keepdim=True), second.mean(dim=1, keepdim=True)
    mean_x, mean_y, squares, product = _window_means(
        torch.cat([x, y, x * x + y * y, x * y], dim=1)
    ).split(1, dim=1)
    means, cross = mean_x.square() + mean_y.square(), mean_x * mean_y
    similarity = (
        (2 * cross + 1e-4)
        * (2 * (product - cross) + 9e-4)
        / ((means + 1e-4) * (squares - means + 9e-4))
    )
    return (1 - similarity) / 2


def halved(
    images: Tensor, depth: Tensor, motion: Motion, optics: Tensor
) -> tuple[Tensor, Tensor, Motion, Tensor]:
    """The same at half the size, where a first guess that is far off still has a gradient."""
    images, depth, translation = (
        functional.avg_pool2d(each, 2) for each in (images, depth, motion.translation)
    )
    optics = torch.cat([optics[:, :2] / 2, optics[:, 2:4] / 2 - 0.25, optics[:, 4:]], dim=1)
    return images, depth, motion._replace(translation=translation), optics
