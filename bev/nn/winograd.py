"""A 3 x 3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Winograd's F(4 x 4, 3 x 3) makes each 4 x 4 tile Y of the output from a 6 x 6 tile d of the input
and the kernel g:

    Y = A^T [ (G g G^T) * (B^T d B) ] A

Here tiles are flattened, so that each transform is one Kronecker product, and `*` with its sum
over the input channels is 36 matrix products.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array

_KERNEL = 3
_OUTPUT_TILE = 4
_INPUT_TILE = _OUTPUT_TILE + _KERNEL - 1

# Toom-Cook: the product of two polynomials, from its values at five points and at infinity.
_POINTS = np.array([0.0, 1, -1, 2, -2])


def _evaluation(terms: int) -> Array:
    """(6, terms): from a polynomial's coefficients to its values at the points."""
    return np.vstack([_POINTS[:, None] ** np.arange(terms), np.eye(terms)[-1]])


_ALONG_ONE_AXIS = {
    "kernel": _evaluation(_KERNEL),  # G
    "input": np.linalg.inv(_evaluation(_INPUT_TILE)).T,  # B^T
    "output": _evaluation(_OUTPUT_TILE).T,  # A^T
}


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, by oneDNN: MKL runs at half its speed on AMD's processors."""
    if not (torch.is_inference_mode_enabled() and torch.backends.mkl.is_available()):
        return left @ right
    if left.ndim == 3:
        return torch.stack([_product(*pair) for pair in zip(left, right, strict=True)])
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class WinogradConv(nn.Module):
    """Stands in for a stride-1 convolution with padding 1 and a bias.

    It pays off from about 128 channels.
    """

    kernel_transform: Tensor
    input_transform: Tensor
    output_transform: Tensor

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        kernel = plain.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)  # (9, inputs, outputs)
        self.kernel = nn.Parameter(kernel.contiguous())
        assert plain.bias is not None
        self.bias = plain.bias
        for name, matrix in _ALONG_ONE_AXIS.items():
            both_axes = torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)
            self.register_buffer(f"{name}_transform", both_axes)
        self._transformed = self._transform_kernel().detach()

    def _transform_kernel(self) -> Tensor:
        """(36, inputs, outputs)."""
        return (self.kernel_transform @ self.kernel.flatten(1)).unflatten(1, self.kernel.shape[1:])

    def forward(self, x: Tensor) -> Tensor:
        count, channels, rows, columns = map(int, x.shape)
        down = math.ceil(rows / _OUTPUT_TILE)
        across = math.ceil(columns / _OUTPUT_TILE)
        # An export stores the small kernel; its runtime transforms it once, on loading.
        kernel = self._transform_kernel() if torch.compiler.is_exporting() else self._transformed

        x = _input_tiles(x, down, across)  # (36, tiles * inputs)
        x = _product(self.input_transform, x).reshape(_INPUT_TILE**2, -1, channels)
        x = _product(x, kernel)  # (36, tiles, outputs)
        x = _product(self.output_transform, x.flatten(1))  # (16, tiles * outputs)

        x = x.reshape(_OUTPUT_TILE, _OUTPUT_TILE, count, down, across, -1)
        x = x.permute(2, 3, 0, 4, 1, 5)
        x = x.reshape(count, _OUTPUT_TILE * down, _OUTPUT_TILE * across, -1)
        return (x[:, :rows, :columns] + self.bias).permute(0, 3, 1, 2)


def _input_tiles(x: Tensor, down: int, across: int) -> Tensor:
    """(n, channels, rows, columns) -> (36, n * down * across * channels): overlapping tiles."""
    count, channels, rows, columns = map(int, x.shape)
    height = _OUTPUT_TILE * down + _KERNEL - 1
    width = _OUTPUT_TILE * across + _KERNEL - 1
    padding = (0, 0, 1, width - columns - 1, 1, height - rows - 1)
    padded = functional.pad(x.permute(0, 2, 3, 1), padding)  # (n, height, width, channels)

    pixels = np.arange(count * height * width).reshape(count, height, width)
    picks = [
        pixels[:, row::_OUTPUT_TILE, column::_OUTPUT_TILE][:, :down, :across]
        for row, column in np.ndindex(_INPUT_TILE, _INPUT_TILE)
    ]
    tiles = padded.reshape(-1, channels).index_select(0, torch.tensor(np.stack(picks).ravel()))
    return tiles.reshape(_INPUT_TILE**2, -1)
