"""Checkpoints of FlowNetPytorch, against the paper's network written out under that project's layer names."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from bev.flow import FlowModel
from bev.twoview.examples import example_pair

WIDTHS = {1: 64, 2: 128, 3: 256, 4: 512, 5: 512, 6: 1024}


class Reference:
    """Makes up each layer's tensors as it runs them, and keeps them in `tensors`."""

    def __init__(self, batch_norm):
        self.batch_norm = batch_norm
        self.tensors = {}
        self.noise = torch.randn(10_000_000, generator=torch.Generator().manual_seed(0))

    def tensor(self, name, shape, deviation, mean=0.0):
        if name not in self.tensors:
            values = self.noise[1000 * len(self.tensors) :][: np.prod(shape)]
            self.tensors[name] = mean + deviation * values.reshape(shape)
        return self.tensors[name]

    def kernel(self, name, x, outputs, side):
        return self.tensor(name, (outputs, x.shape[1], side, side), 1.4 / side / x.shape[1] ** 0.5)

    def convolve(self, name, x, outputs, side=3, stride=1):
        bias = None if self.batch_norm else self.tensor(f"{name}.0.bias", (outputs,), 0.05)
        x = functional.conv2d(
            x, self.kernel(f"{name}.0.weight", x, outputs, side), bias, stride, side // 2
        )
        if self.batch_norm:  # with no count of batches, as PyTorch 0.3 saved it
            means = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
            x = functional.batch_norm(
                x, *(self.tensor(f"{name}.1.{key}", (outputs,), 0.05, means[key]) for key in means)
            )
        return functional.leaky_relu(x, 0.1)

    def double(self, name, x, outputs):
        kernel = self.tensor(name, (x.shape[1], outputs, 4, 4), 0.7 / x.shape[1] ** 0.5)
        return functional.conv_transpose2d(x, kernel, stride=2, padding=1)

    def predict(self, level, x):
        return functional.conv2d(x, self.kernel(f"predict_flow{level}.weight", x, 2, 3), padding=1)

    def describe(self, x):
        quarter = self.convolve("conv2", self.convolve("conv1", x, 64, 7, 2), 128, 5, 2)
        return quarter, self.convolve("conv3", quarter, 256, 5, 2)

    def flow(self, first, second, correlates):
        quarter, x = self.describe(first if correlates else torch.cat([first, second], 1))
        if correlates:
            rows, columns = x.shape[2:]
            theirs = functional.pad(self.describe(second)[1], (20, 20, 20, 20))
            shifts = [(down, right) for down in range(0, 41, 2) for right in range(0, 41, 2)]
            products = [(x * theirs[..., i : i + rows, j : j + columns]).mean(1) for i, j in shifts]
            x = torch.cat(
                [
                    self.convolve("conv_redir", x, 32, 1),
                    functional.leaky_relu(torch.stack(products, 1), 0.1),
                ],
                1,
            )
        maps = {2: quarter, 3: self.convolve("conv3_1", x, 256)}
        for level in (4, 5, 6):
            x = self.convolve(f"conv{level}", maps[level - 1], WIDTHS[level], stride=2)
            maps[level] = self.convolve(f"conv{level}_1", x, WIDTHS[level])
        x = maps[6]
        for level in (5, 4, 3, 2):
            flow = self.double(
                f"upsampled_flow{level + 1}_to_{level}.weight", self.predict(level + 1, x), 2
            )
            features = functional.leaky_relu(
                self.double(f"deconv{level}.0.weight", x, WIDTHS[level - 1]), 0.1
            )
            x = torch.cat([maps[level], features, flow], 1)
        return functional.interpolate(self.predict(2, x), scale_factor=4, mode="bilinear")


@pytest.mark.parametrize(
    ("correlates", "batch_norm", "entries", "unit", "mean"),
    [
        (False, True, {}, 20, (0.411, 0.432, 0.45)),
        (True, False, {"div_flow": 10, "mean": [0.45, 0.432, 0.411]}, 10, (0.45, 0.432, 0.411)),
    ],
)
def test_a_checkpoint_gives_the_flow_of_its_own_network(
    tmp_path, correlates, batch_norm, entries, unit, mean
):
    images = example_pair((64, 64), stereo=False)
    inputs = [
        torch.from_numpy(image / 255 - mean).float().permute(2, 0, 1)[None] for image in images
    ]
    reference = Reference(batch_norm)
    expected = unit * reference.flow(*inputs, correlates)[0].permute(1, 2, 0)
    torch.save({"state_dict": reference.tensors, **entries}, tmp_path / "flownet.pth.tar")
    actual = FlowModel.load(tmp_path / "flownet.pth.tar", "cpu").predict(*images, refine=False)
    assert expected.abs().mean() > 1
    np.testing.assert_allclose(actual, expected, atol=1e-3)
