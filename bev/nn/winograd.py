"""A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications (Lavin and Gray, 2016)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Toom-Cook: the product of two polynomials, from its values at five points and at infinity.
_POINTS = np.array([0.0, 1, -1, 2, -2])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([_POINTS[:, None] ** np.arange(terms), np.eye(terms)[-1]])


_ALONG_ONE_AXIS = {
    "kernel": _evaluation(3),
    "input": np.linalg.inv(_evaluation(6)).T,
    "output": _evaluation(4).T,
}


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. MKL, which that would call, runs at half of oneDNN's speed on AMD's processors."""
    if not (torch.is_inference_mode_enabled() and torch.backends.mkl.is_available()):
        return left @ right
    if left.ndim == 3:
        return torch.stack([_product(*pair) for pair in zip(left, right, strict=True)])
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class WinogradConv(nn.Module):
    """Stands in for a stride-1 convolution with padding 1 and a bias. It pays off from about 128 channels."""

    kernel_transform: Tensor
    input_transform: Tensor
    output_transform: Tensor

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.kernel = nn.Parameter(
            plain.weight.detach().permute(2, 3, 1, 0).flatten(0, 1).contiguous()
        )
        assert plain.bias is not None
        self.bias = plain.bias
        for name, matrix in _ALONG_ONE_AXIS.items():
            self.register_buffer(
                f"{name}_transform", torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)
            )
        self._transformed = self._transform_kernel().detach()

    def _transform_kernel(self) -> Tensor:
        return (self.kernel_transform @ self.kernel.flatten(1)).unflatten(1, self.kernel.shape[1:])

    def forward(self, x: Tensor) -> Tensor:
        count, channels, rows, columns = map(int, x.shape)
        down, across = -(-rows // 4), -(-columns // 4)
        padded = functional.pad(
            x.permute(0, 2, 3, 1), (0, 0, 1, 4 * across + 1 - columns, 1, 4 * down + 1 - rows)
        )
        pixels = np.arange(count * (4 * down + 2) * (4 * across + 2)).reshape(
            count, 4 * down + 2, 4 * across + 2
        )
        tiles = np.stack(
            [pixels[:, row::4, column::4][:, :down, :across] for row, column in np.ndindex(6, 6)]
        )
        x = padded.reshape(-1, channels).index_select(0, torch.tensor(tiles.ravel()))
        # An export stores the small kernel; its runtime transforms it once, on loading.
        kernel = self._transform_kernel() if torch.compiler.is_exporting() else self._transformed
        x = _product(
            _product(self.input_transform, x.reshape(36, -1)).reshape(36, -1, channels), kernel
        )
        x = _product(self.output_transform, x.flatten(1))
        x = x.reshape(4, 4, count, down, across, -1).permute(2, 3, 0, 4, 1, 5)
        return (x.reshape(count, 4 * down, 4 * across, -1)[:, :rows, :columns] + self.bias).permute(
            0, 3, 1, 2
        )
