"""A differentiable lens, and the warp z'p' = K R K^-1 z p + K t between two frames.

Optics are (n, 6): fx, fy, cx, cy in pixels, and k1, k2 of `lenses.RadialTangential`.
Images are (n, channels, rows, columns).
"""

import torch
from torch import Tensor
from torch.nn import functional

from bev.geometry.lenses import radial_factor

# These bounds keep values and gradients finite while the optics and the depth are still wrong.
_LEAST_DEPTH = 1e-3
_LEAST_RADIAL_FACTOR = 0.3
_WIDEST_SLOPE = 3  # of a ray against the optical axis

_UNDISTORT_STEPS = 8


def _split(optics: Tensor) -> tuple[Tensor, ...]:
    """Focal lengths, principal point and radial terms, each (n, 2, 1, 1)."""
    return optics[:, :, None, None].split(2, dim=1)


def _radial_factor(plane: Tensor, radial_terms: Tensor) -> Tensor:
    """(n, 2, rows, columns) on the plane z = 1 -> (n, 1, rows, columns)."""
    squared_radius = plane[:, :1].square() + plane[:, 1:].square()
    return radial_factor(squared_radius, radial_terms.split(1, dim=1))


def lens_rays(optics: Tensor, rows: int, columns: int) -> Tensor:
    """(n, 3, rows, columns): each pixel's ray, one unit deep."""
    focals, centre, radial_terms = _split(optics)
    u = torch.arange(columns, device=optics.device)
    v = torch.arange(rows, device=optics.device)
    pixels = torch.stack(torch.meshgrid(u, v, indexing="xy"))  # (2, rows, columns)
    distorted = (pixels - centre) / focals  # (n, 2, rows, columns)
    plane = distorted
    for _ in range(_UNDISTORT_STEPS):
        plane = distorted / _radial_factor(plane, radial_terms).clamp(min=_LEAST_RADIAL_FACTOR)
    return functional.pad(plane, (0, 0, 0, 0, 0, 1), value=1.0)


def project(points: Tensor, optics: Tensor) -> Tensor:
    """(n, 3, rows, columns) in the camera's frame -> (n, 2, rows, columns) pixels."""
    focals, centre, radial_terms = _split(optics)
    plane = points[:, :2] / points[:, 2:].clamp(min=_LEAST_DEPTH)
    plane = plane.clamp(-_WIDEST_SLOPE, _WIDEST_SLOPE)
    return plane * _radial_factor(plane, radial_terms) * focals + centre


def rotate(rotation: Tensor, vectors: Tensor) -> Tensor:
    """(n, 3, 3) times (n, 3, rows, columns)."""
    return (rotation @ vectors.flatten(2)).reshape(vectors.shape)


def rotation_of(vector: Tensor) -> Tensor:
    """(n, 3) axis times angle -> (n, 3, 3): the exponential of its cross-product matrix."""
    identity = torch.eye(3, device=vector.device)
    return torch.matrix_exp(torch.linalg.cross(identity[None], vector[:, None]))


def sample(images: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The images at (n, 2, rows, columns) pixel positions, and whether each position is inside."""
    height, width = images.shape[2:]
    last_pixel = pixels.new_tensor([width - 1, height - 1])[:, None, None]
    grid = pixels * (2 / last_pixel) - 1  # -1 to 1 across the image
    sampled = functional.grid_sample(
        images, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True
    )
    inside = (grid.abs() <= 1).all(dim=1, keepdim=True)
    return sampled, inside
