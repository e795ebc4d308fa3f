"""Lift and splat as the paper writes them (sections 3.1 and 3.2): slow, and short enough to check.

Each function is the plain twin of a fast one, and the tests hold the two equal:

    frustum_points, grid_cells    frustum.frustum_cells
    splat                         splat.splat
    column_splat                  column_splat.column_splat, on the tables of columns.py
    view_transform                view_transform.ViewTransform
"""

import torch
from torch import Tensor

from bev.geometry.grid import Grid


def frustum_points(origins: Tensor, rays: Tensor, depths: Tensor) -> Tensor:
    """The point at each depth along each pixel's ray: p = origin + d * ray.

    origins (views, 3), rays (views, h, w, 3), depths (D,) -> (views, h, w, D, 3) metres.
    """
    origins = origins[:, None, None, None, :]  # (views, 1, 1, 1, 3)
    rays = rays[:, :, :, None, :]  # (views, h, w, 1, 3)
    return origins + depths[:, None] * rays


def grid_cells(points: Tensor, grid: Grid, levels: int = 1, truncate: bool = False) -> Tensor:
    """(..., 3) metres -> (...) the flat index of each point's cell in (rows, columns, levels).

    A point that is outside the grid, or NaN, gets the number of cells. `truncate` rounds toward
    zero, as the original code does.
    """
    rows, columns = grid.shape
    to_index = torch.trunc if truncate else torch.floor
    x, y, z = points.unbind(dim=-1)
    row = to_index((x - grid.x[0]) / grid.cell)
    column = to_index((y - grid.y[0]) / grid.cell)
    level = to_index((z - grid.z[0]) / (grid.z[1] - grid.z[0]) * levels)

    inside = (row >= 0) & (row < rows)
    inside &= (column >= 0) & (column < columns)
    inside &= (level >= 0) & (level < levels)
    cells = (row.long() * columns + column.long()) * levels + level.long()
    return torch.where(inside, cells, grid.count * levels)


def splat(depth: Tensor, features: Tensor, cells: Tensor, cell_count: int) -> Tensor:
    """Lift each pixel's feature c to every depth d, and sum the points of each cell.

        c_d = alpha_d * c        (equation 1; alpha is the pixel's depth distribution)

    depth (pixels, D), features (pixels, C), cells (pixels, D) -> (cell_count, C).
    """
    lifted = depth[:, :, None] * features[:, None, :]  # (pixels, D, C)
    inside = cells < cell_count  # (pixels, D)
    sums = lifted.new_zeros(cell_count, features.shape[1])  # (cells, C)
    return sums.index_add(0, cells[inside], lifted[inside])


def column_splat(
    depth: Tensor, features: Tensor, slot_points: Tensor, shared_slots: Tensor, cell_sources: Tensor
) -> Tensor:
    """What an export's three gathers compute, as loops over `ColumnTables`.

    depth (views, h, w, D), features (views, h, w, C) -> (cells, C). Index 0 stands for a zero.
    """
    width = features.shape[2]
    point_depths = depth.flatten()  # (views * h * w * D,)
    zero = features.new_zeros(features.shape[3])  # (C,)

    # A slot sums depth times feature over pixels of one image column that land in one cell.
    sources = [zero]
    for image_column, slots in enumerate(slot_points.tolist()):
        view, column = divmod(image_column, width)
        for points in slots:
            total = zero
            for row, point in enumerate(points):
                if point:
                    total = total + point_depths[point - 1] * features[view, row, column]
            sources.append(total)

    # A cell with several slots gets their sum as one more source.
    for slots in shared_slots.T.tolist():
        sources.append(sum((sources[slot] for slot in slots), zero))

    return torch.stack([sources[source] for source in cell_sources.tolist()])


def view_transform(
    features: Tensor,
    depth_probs: Tensor,
    intrinsics: Tensor,
    ego_from_camera: Tensor,
    grid: Grid,
    depths: Tensor,
    stride: int,
    levels: int = 1,
) -> Tensor:
    """(B, N, C, h, w), (B, N, D, h, w), (B, N, 3, 3), (B, N, 4, 4) -> (B, levels * C, rows, cols).

    The ray of pixel (u, v) is R K^-1 (u, v, 1), so that depth is along the optical axis.
    """
    height, width = features.shape[3:]
    u = torch.arange(width).to(intrinsics) * stride + (stride - 1) / 2  # (w,)
    v = torch.arange(height).to(intrinsics) * stride + (stride - 1) / 2  # (h,)
    u, v = torch.meshgrid(u, v, indexing="xy")  # (h, w) each
    pixels = torch.stack([u, v, torch.ones_like(u)], dim=-1)  # (h, w, 3)

    grids = []
    for sample in range(len(features)):
        rotations = ego_from_camera[sample, :, :3, :3]  # (N, 3, 3)
        origins = ego_from_camera[sample, :, :3, 3]  # (N, 3)
        ray_from_pixel = rotations @ intrinsics[sample].inverse()  # (N, 3, 3)
        rays = torch.einsum("nij,hwj->nhwi", ray_from_pixel, pixels)  # (N, h, w, 3)
        points = frustum_points(origins, rays, depths)  # (N, h, w, D, 3)
        cells = grid_cells(points, grid, levels).flatten(0, 2)  # (pixels, D)

        alpha = depth_probs[sample].movedim(1, 3).flatten(0, 2)  # (pixels, D)
        context = features[sample].movedim(1, 3).flatten(0, 2)  # (pixels, C)
        sums = splat(alpha, context, cells, grid.count * levels)  # (rows * columns * levels, C)
        grids.append(sums.reshape(*grid.shape, -1).movedim(2, 0))  # (levels * C, rows, columns)
    return torch.stack(grids)
