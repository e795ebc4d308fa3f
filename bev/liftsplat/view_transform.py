"""Lift and splat as a module for other people's models: plain tensors in, a grid out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.liftsplat.frustum import SplatTable, frustum_cells
from bev.liftsplat.splat import Table, splat

_MAX_INDEX = torch.iinfo(torch.int32).max


class ViewTransform(nn.Module):
    """From camera features and their depth distributions to a bird's-eye-view grid.

    Each pixel's feature is spread along its ray, weighted by its depth distribution, and the points
    in each cell are summed. The module has no parameters and keeps nothing between calls, so every
    sample may have its own calibration. `reference.view_transform` is the plain twin.

    Args:
        grid: the cells. Rows grow with the ego's x (forward), and columns with its y (left).
        depths: (D,) metres along the optical axis, as a list, an array or a tensor.
        stride: image pixels per feature pixel. Feature (0, 0) is centred on pixel (stride - 1) / 2.
        levels: how many equal slices of `grid.z` to keep apart. They are stacked along the
            channels, lowest first: channel `level * C + c` is feature c at that level.
    """

    def __init__(
        self, grid: Grid, depths: Sequence[float] | Array | Tensor, stride: int, levels: int = 1
    ) -> None:
        super().__init__()
        if not isinstance(grid, Grid):
            raise InputError(f"grid must be a bev.Grid, not {type(grid).__name__}")
        self.grid = grid
        # Not a buffer, which `.half()` would round.
        self.depths = _checked_depths(depths)
        self.stride = _checked_count("stride", stride)
        self.levels = _checked_count("levels", levels)

    def extra_repr(self) -> str:
        return f"{self.grid}, {len(self.depths)} depths, stride={self.stride}, levels={self.levels}"

    def forward(
        self, features: Tensor, depth_probs: Tensor, intrinsics: Tensor, ego_from_camera: Tensor
    ) -> Tensor:
        """Lift and splat a batch of B samples with N pinhole cameras each.

        Args:
            features: (B, N, C, h, w).
            depth_probs: (B, N, D, h, w), used as given: apply the softmax first.
            intrinsics: (B, N, 3, 3), of the images that the features were computed from, after any
                resize, crop, flip or rotation.
            ego_from_camera: (B, N, 4, 4), in metres. A camera's x is right, y down and z forward.
                A camera whose calibration is NaN or singular adds nothing.

        Returns:
            (B, levels * C, rows, columns), in channels-last memory, on the device of `features` and
            in the type of `features * depth_probs`. Gradients reach those two, not the calibration.
        """
        self._check(features, depth_probs, intrinsics, ego_from_camera)
        transform = self._transform
        if torch.compiler.is_compiling():
            # The tables cannot be traced. As a decorator, this would import the compiler for all.
            transform = torch.compiler.disable(transform)
        return transform(features, depth_probs, intrinsics, ego_from_camera)

    def _transform(
        self, features: Tensor, depth_probs: Tensor, intrinsics: Tensor, ego_from_camera: Tensor
    ) -> Tensor:
        batch, _, _, height, width = features.shape
        shape = (batch, *self.grid.shape)
        cell_count = math.prod(shape) * self.levels
        dtype = torch.promote_types(features.dtype, depth_probs.dtype)

        origins, rays = self._rays(intrinsics, ego_from_camera, height, width, features.device)
        depth = depth_probs.movedim(2, 4).flatten(0, 3)  # (pixels, D)
        context = features.movedim(2, 4).flatten(0, 3).to(dtype)  # (pixels, C)

        if features.is_cpu:
            # Most pillars are empty, and a CPU spends its time on memory: visit only the others.
            cells = self._cells_on_cpu(origins.numpy(), rays.numpy())
            table, pillars = _table_of_occupied_pillars(cells, cell_count, self.levels)
            sums = splat(depth, context, table).to(dtype)  # (pillars * levels, C)
            return _Scatter.apply(sums.view(len(pillars), -1), pillars, shape)

        table = _table_of_all_cells(self._cells_on_device(origins, rays), cell_count)
        sums = splat(depth, context, table)[:cell_count].to(dtype)  # (cells, C)
        return sums.reshape(*shape, -1).movedim(3, 1)

    def _rays(
        self,
        intrinsics: Tensor,
        ego_from_camera: Tensor,
        height: int,
        width: int,
        device: torch.device,
    ) -> tuple[Tensor, Tensor]:
        """Origins (B, N, 3) and rays (B, N, h, w, 3) in the ego frame: ray = R K^-1 (u, v, 1)."""
        dtype = torch.promote_types(intrinsics.dtype, ego_from_camera.dtype)
        dtype = torch.promote_types(dtype, torch.float32)
        intrinsics = intrinsics.detach().to(device, dtype)
        ego_from_camera = ego_from_camera.detach().to(device, dtype)

        inverse, failure = torch.linalg.inv_ex(intrinsics)
        inverse.masked_fill_(failure.bool()[..., None, None], math.nan)
        # Written without matmul, which autocast and TF32 would round by centimetres.
        rotation = ego_from_camera[..., :3, :3, None]
        ray_from_pixel = (rotation * inverse[..., None, :, :]).sum(dim=-2)
        per_u, per_v, at_zero = ray_from_pixel[..., None, None].unbind(dim=3)  # (B, N, 3, 1, 1)

        centres = torch.arange(max(height, width), device=device, dtype=dtype)
        centres = centres * self.stride + (self.stride - 1) / 2
        rays = per_u * centres[:width] + (per_v * centres[:height, None] + at_zero)
        return ego_from_camera[..., :3, 3], rays.movedim(2, 4)

    def _cells_on_cpu(self, origins: Array, rays: Array) -> Array:
        """(pixels, D) int32: the flat index of origin + depth * ray in (B, rows, columns, levels).

        A point that is outside the grid, or NaN, gets the number of cells.
        """
        depths = np.array(self.depths)
        per_sample = self.grid.count * self.levels
        samples = []
        for sample, (own_origins, own_rays) in enumerate(zip(origins, rays, strict=True)):
            with np.errstate(invalid="ignore", over="ignore"):  # points beyond any integer
                cells = frustum_cells(
                    own_origins, own_rays, depths, self.grid, levels=self.levels, dtype=rays.dtype
                )
            outside = cells == per_sample
            cells += sample * per_sample
            cells[outside] = len(rays) * per_sample
            samples.append(cells)
        return np.concatenate(samples).reshape(-1, len(depths))

    def _cells_on_device(self, origins: Tensor, rays: Tensor) -> Tensor:
        """The same in PyTorch."""
        grid = self.grid
        batch = len(rays)
        depths = rays.new_tensor(self.depths)
        starts = (grid.x[0], grid.y[0], grid.z[0])
        steps = (grid.cell, grid.cell, (grid.z[1] - grid.z[0]) / self.levels)
        counts = (*grid.shape, self.levels)

        cells = torch.arange(batch, dtype=torch.int32, device=rays.device).view(-1, 1, 1, 1, 1)
        inside = torch.ones_like(cells, dtype=torch.bool)
        for axis, (start, step, count) in enumerate(zip(starts, steps, counts, strict=True)):
            intercept = (origins[:, :, None, None, axis, None] - start) / step  # (B, N, 1, 1, 1)
            slope = rays[..., axis, None] / step  # (B, N, h, w, 1)
            index = (slope * depths + intercept).floor()  # (B, N, h, w, D)
            inside = inside & (index >= 0) & (index < count)
            cells = cells * count + index.int()
        return torch.where(inside, cells, batch * math.prod(counts)).flatten(0, 3)

    def _check(
        self, features: Tensor, depth_probs: Tensor, intrinsics: Tensor, ego_from_camera: Tensor
    ) -> None:
        _check_is_tensor("features", features)
        if features.ndim != 5 or not features.numel():
            raise InputError(
                f"features must be (B, N, C, h, w), with no empty axis, not {tuple(features.shape)}"
            )
        batch, cameras, _, height, width = features.shape
        bins = len(self.depths)
        _check_shape("depth_probs", depth_probs, "D, h, w", (batch, cameras, bins, height, width))
        _check_shape("intrinsics", intrinsics, "3, 3", (batch, cameras, 3, 3))
        _check_shape("ego_from_camera", ego_from_camera, "4, 4", (batch, cameras, 4, 4))
        if not features.is_floating_point():
            raise InputError(f"features must be floating point, not {features.dtype}")
        if depth_probs.device != features.device:
            raise InputError(
                f"features are on {features.device} and depth_probs on {depth_probs.device}; "
                "put them on one device"
            )
        if batch * self.grid.count * self.levels + depth_probs.numel() > _MAX_INDEX:
            raise InputError("the batch has over 2^31 cells and frustum points; split it")


def _table_of_all_cells(cells: Tensor, cell_count: int) -> Table:
    """A table whose sizes do not depend on the calibration, so nothing is read back from a GPU.

    Each pixel's points outside the grid go to a spare cell of its own, after the real ones.
    """
    pixels, bins = cells.shape
    numbers = torch.arange(cell_count + pixels + 1, dtype=torch.int32, device=cells.device)
    spare_cells = numbers[cell_count:-1, None]  # (pixels, 1)
    cells = torch.where(cells < cell_count, cells, spare_cells)
    sorted_cells, points = cells.flatten().sort(stable=True)
    offsets = torch.searchsorted(sorted_cells, numbers)
    return Table(cells, points, points // bins, offsets)


def _table_of_occupied_pillars(cells: Array, cell_count: int, levels: int) -> tuple[Table, Array]:
    """A table of only the pillars that hold a point, and their indices in (B, rows, columns)."""
    table = SplatTable.of(cells, cell_count)
    pillar_offsets = table.offsets[::levels]
    is_occupied = pillar_offsets[1:] != pillar_offsets[:-1]
    is_occupied[0] = True  # the splat needs one cell at least
    pillars = np.flatnonzero(is_occupied)

    # Renumber the cells: those of these pillars from 0, and then the outside.
    kept_cells = np.append(pillars[:, None] * levels + np.arange(levels), cell_count)
    numbers = np.empty(cell_count + 1, np.int32)
    numbers[kept_cells] = np.arange(len(kept_cells))
    table = replace(table, cells=numbers.take(table.cells), offsets=table.offsets[kept_cells])
    return Table.of(table), pillars


class _Scatter(torch.autograd.Function):
    """Puts (pillars, channels) sums into an empty (B, channels, rows, columns) grid, on a CPU."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, pillars: Array, shape: tuple[int, int, int]) -> Tensor:
        ctx.pillars = pillars
        # NumPy takes pages that the system has zeroed already; `torch.zeros` writes them all again.
        memory = np.zeros((math.prod(shape), sums.shape[1] * sums.element_size()), np.uint8)
        memory[pillars] = sums.view(torch.uint8).numpy()
        grid = torch.from_numpy(memory).view(sums.dtype).view(*shape, -1)
        # Detached, because autograd forbids changing a view that a Function returns in place.
        return grid.movedim(3, 1).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The gradient is read in whatever layout it came: a copy would take longer than the splat.
        planes = gradient.flatten(2)  # (B, channels, rows * columns)
        batch, _, per_sample = planes.shape
        sample_starts = np.searchsorted(ctx.pillars, per_sample * np.arange(1, batch))
        parts = []
        for sample, pillars in enumerate(np.split(ctx.pillars, sample_starts)):
            indices = torch.from_numpy(pillars - sample * per_sample)
            if planes[sample].is_contiguous():
                parts.append(planes[sample].index_select(1, indices).T)
            else:
                parts.append(planes[sample].T.index_select(0, indices))
        return (parts[0] if batch == 1 else torch.cat(parts)), None, None


def _checked_depths(depths: Any) -> tuple[float, ...]:
    try:
        values = np.array(depths.tolist() if isinstance(depths, Tensor) else depths, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"depths must be a list of numbers, not {depths!r}") from None
    if values.ndim != 1 or not len(values):
        raise InputError(f"depths must be (D,), one for each depth bin, not {values.shape}")
    if not np.isfinite(values).all() or values.min() < 0:
        raise InputError("depths must be finite metres in front of the camera, 0 or more")
    return tuple(values.tolist())


def _checked_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def _check_is_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def _check_shape(name: str, value: Any, last_axes: str, expected: tuple[int, ...]) -> None:
    _check_is_tensor(name, value)
    if value.shape != expected:
        raise InputError(
            f"{name} must be (B, N, {last_axes}), here {expected}, not {tuple(value.shape)}"
        )
