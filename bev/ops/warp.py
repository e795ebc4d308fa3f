"""A differentiable lens, and the warp z'p' = K R K^-1 z p + K t between two frames.

Optics are (n, 6): fx, fy, cx, cy in pixels, and the radial terms k1, k2. Images are (n, channels, rows, columns).
"""

import torch
from torch import Tensor
from torch.nn import functional

_NEAREST = 1e-3


def _stretch(plane: Tensor, optics: Tensor) -> Tensor:
    square = plane[:, :1].square() + plane[:, 1:].square()
    return 1 + square * (optics[:, 4:5] + square * optics[:, 5:6])


def lens_rays(optics: Tensor, rows: int, columns: int) -> Tensor:
    """(n, 3, rows, columns): each pixel's ray, one unit deep."""
    axes = (torch.arange(side, device=optics.device) for side in (columns, rows))
    optics = optics[:, :, None, None]
    plane = distorted = (
        torch.stack(torch.meshgrid(*axes, indexing="xy")) - optics[:, 2:4]
    ) / optics[:, :2]
    for _ in range(8):
        plane = distorted / _stretch(plane, optics).clamp(min=0.3)
    return functional.pad(plane, (0, 0, 0, 0, 0, 1), value=1.0)


def project(points: Tensor, optics: Tensor) -> Tensor:
    """(n, 3, rows, columns) in the camera's frame -> (n, 2, rows, columns) pixels."""
    optics, plane = (
        optics[:, :, None, None],
        (points[:, :2] / points[:, 2:].clamp(min=_NEAREST)).clamp(-3, 3),
    )
    return plane * _stretch(plane, optics) * optics[:, :2] + optics[:, 2:4]


def rotate(rotation: Tensor, vectors: Tensor) -> Tensor:
    return (rotation @ vectors.flatten(2)).reshape(vectors.shape)


def rotation_of(vector: Tensor) -> Tensor:
    """(n, 3) axis times angle -> (n, 3, 3)."""
    return torch.matrix_exp(
        torch.linalg.cross(torch.eye(3, device=vector.device)[None], vector[:, None])
    )


def sample(images: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The images at (n, 2, ...) pixel positions, and whether each position is inside."""
    last = pixels.new_tensor(images.shape[:1:-1])[:, None, None] - 1
    grid = pixels * (2 / last) - 1
    sampled = functional.grid_sample(
        images, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True
    )
    return sampled, (grid.abs() <= 1).all(dim=1, keepdim=True)
