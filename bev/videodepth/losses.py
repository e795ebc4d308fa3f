"""The losses of Gordon et al. (2019).

A pixel p at depth z lands in its partner frame at p', at depth z':

    z' p' = K R K^-1 z p + K t

A batch holds each pair in both directions: rolling it by half gives the partners.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev.nn.losses import masked_mean
from bev.ops.warp import lens_rays, project, rotate, sample
from bev.videodepth.networks import Motion

_SCALES = 3
_OCCLUDED = 1.1  # a point is hidden if it lands this many times as far as what the partner sees
_SSIM_C1 = 1e-4
_SSIM_C2 = 9e-4


class Warped(NamedTuple):
    """What the partner frame has where each pixel lands. Each is (n, channels, height, width)."""

    image: Tensor
    depth: Tensor
    translation: Tensor
    own_depth: Tensor  # z': of the pixel's point, from the partner's camera
    inside: Tensor  # it lands in the partner's picture
    visible: Tensor  # and is not occluded there


def partners(batch: Tensor) -> Tensor:
    """Each entry's other frame."""
    return batch.roll(len(batch) // 2, dims=0)


def warp(images: Tensor, depth: Tensor, motion: Motion, optics: Tensor) -> Warped:
    """Move each pixel's point into the partner's camera, and sample the partner there."""
    points = lens_rays(optics, *depth.shape[2:]) * depth
    points = rotate(motion.rotation, points) + motion.translation
    theirs = partners(torch.cat([images, depth, motion.translation], dim=1))
    sampled, inside = sample(theirs, project(points, optics))
    image, their_depth, translation = sampled.split([3, 1, 3], dim=1)
    own_depth = points[:, 2:]
    inside = inside & (own_depth > 0)
    visible = inside & (own_depth <= _OCCLUDED * their_depth)
    return Warped(image, their_depth, translation, own_depth, inside, visible)


def multiscale_losses(
    images: Tensor, depth: Tensor, motion: Motion, optics: Tensor
) -> dict[str, Tensor]:
    """The mean over three scales: at a coarse one, a guess that is far off still has a gradient."""
    totals: dict[str, Tensor] = {}
    for scale in range(_SCALES):
        if scale:
            images, depth, motion, optics = _halved(images, depth, motion, optics)
        for name, loss in consistency_losses(images, depth, motion, optics).items():
            totals[name] = totals.get(name, 0) + loss / _SCALES
    return totals


def consistency_losses(
    images: Tensor, depth: Tensor, motion: Motion, optics: Tensor
) -> dict[str, Tensor]:
    """Unweighted, by the names of `VideoLoss`. Images run from 0 to 1.

    With a bar for the partner's value at p':

        reconstruction    |I - I_bar|
        ssim              (1 - SSIM(I, I_bar)) / 2
        depth             |z' - z_bar| / (z' + z_bar)
        rotation          |R_bar R - 1|^2 / (2 |R - 1|^2)
        translation       |R_bar t + t_bar|^2 / (|t|^2 + |t_bar|^2)
    """
    warped = warp(images, depth, motion, optics)
    colour_error = (warped.image - images).abs().mean(dim=1, keepdim=True)
    depth_error = (warped.own_depth - warped.depth).abs() / (warped.own_depth.abs() + warped.depth)

    # A window is no single pixel, so its occlusion is soft: it counts less where depths disagree.
    variance = masked_mean(depth_error.square(), warped.inside).detach() + 1e-4
    agreement = variance / (depth_error.detach().square() + variance) * warped.inside

    back = partners(motion.rotation)
    rotation_error = _from_identity(back @ motion.rotation)
    rotation_error = rotation_error / (2 * _from_identity(motion.rotation) + 1e-5)
    round_trip = rotate(back, motion.translation) + warped.translation
    lengths = (motion.translation.square() + warped.translation.square()).sum(dim=1, keepdim=True)
    translation_error = round_trip.square().sum(dim=1, keepdim=True) / (lengths + 1e-3)
    return {
        "reconstruction": masked_mean(colour_error, warped.visible),
        "ssim": masked_mean(_dissimilarity(images, warped.image), _window_means(agreement)),
        "depth": masked_mean(depth_error, warped.visible),
        "rotation": rotation_error.mean(),
        "translation": masked_mean(translation_error, warped.visible),
    }


def smoothness_loss(images: Tensor, depth: Tensor, residual: Tensor) -> Tensor:
    """|grad d| exp(-|grad I|) of the normalised inverse depth d, plus |grad residual motion|."""
    inverse_depth = 1 / depth
    normalised = inverse_depth / inverse_depth.mean(dim=(2, 3), keepdim=True)
    total = depth.new_zeros(())
    for axis in (2, 3):
        edges = images.diff(dim=axis).abs().mean(dim=1, keepdim=True)
        total = total + (normalised.diff(dim=axis).abs() * (-edges).exp()).mean()
        total = total + residual.diff(dim=axis).abs().mean()
    return total


def point_loss(depth: Tensor, point_depths: Tensor) -> Tensor:
    """|log(depth / point's depth)| at the bundle adjustment's points. This is not in the paper."""
    log_ratio = (depth / point_depths.clamp(min=1e-3)).log()
    return masked_mean(log_ratio.abs(), point_depths > 0)


def _from_identity(rotation: Tensor) -> Tensor:
    """(n, 3, 3) -> (n,): |R - 1|^2."""
    return (rotation - torch.eye(3, device=rotation.device)).square().sum(dim=(1, 2))


def _window_means(values: Tensor) -> Tensor:
    """Over every whole 3 x 3 window."""
    rows = values[:, :, :-2] + values[:, :, 1:-1] + values[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _dissimilarity(first: Tensor, second: Tensor) -> Tensor:
    """(1 - SSIM) / 2 of the grey levels, over 3 x 3 windows."""
    x = first.mean(dim=1, keepdim=True)
    y = second.mean(dim=1, keepdim=True)
    moments = _window_means(torch.cat([x, y, x * x + y * y, x * y], dim=1))
    mean_x, mean_y, mean_squares, mean_product = moments.split(1, dim=1)
    squared_means = mean_x.square() + mean_y.square()
    product_of_means = mean_x * mean_y
    variances = mean_squares - squared_means
    covariance = mean_product - product_of_means
    numerator = (2 * product_of_means + _SSIM_C1) * (2 * covariance + _SSIM_C2)
    denominator = (squared_means + _SSIM_C1) * (variances + _SSIM_C2)
    return (1 - numerator / denominator) / 2


def _halved(
    images: Tensor, depth: Tensor, motion: Motion, optics: Tensor
) -> tuple[Tensor, Tensor, Motion, Tensor]:
    """The same at half the size."""
    images = functional.avg_pool2d(images, 2)
    depth = functional.avg_pool2d(depth, 2)
    motion = motion._replace(translation=functional.avg_pool2d(motion.translation, 2))
    focal, centre, radial = optics.split(2, dim=1)
    optics = torch.cat([focal / 2, centre / 2 - 0.25, radial], dim=1)
    return images, depth, motion, optics
