"""The stereo and flow networks, for one image size, as ONNX or ncnn."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from bev.arrays import Array
from bev.export.ncnn_files import to_ncnn
from bev.export.onnx_file import finish, to_onnx
from bev.nn.images import as_planes


class _Graph(nn.Module):
    def __init__(self, network: Any, settings: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self._settings = network, settings

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.network.predict(first, second, *self._settings)


class _FromPixels(_Graph):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return super().forward(as_planes(first[None]), as_planes(second[None]))[0]


def pair_onnx(
    network: Any, images: list[Array], settings: tuple[int, ...], metadata: dict[str, str]
) -> bytes:
    inputs = {"first": images[0], "second": images[1]}
    return finish(
        to_onnx(_FromPixels(network, settings), inputs, [metadata["kind"]], {}), {}, metadata
    )


def pair_ncnn(network: Any, images: list[Array], settings: tuple[int, ...], stem: Path) -> Array:
    """Write the files, and return what ncnn makes of the images."""
    planes = [np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) for image in images]
    return to_ncnn(_Graph(network, settings), planes, stem)[0]
