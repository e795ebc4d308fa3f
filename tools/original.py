"""Driving a checkout of the original Lift-Splat-Shoot code, as the peer in benchmarks."""

import contextlib
import importlib
import io
import sys
import types
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from efficientnet_pytorch import EfficientNet
from torch.utils.data import default_collate

# Its own defaults.
_GRID = {
    "xbound": [-50.0, 50.0, 0.5],
    "ybound": [-50.0, 50.0, 0.5],
    "zbound": [-10.0, 10.0, 20.0],
    "dbound": [4.0, 45.0, 1.0],
}
_IMAGES = {
    "H": 900,
    "W": 1600,
    "final_dim": (128, 352),
    "resize_lim": (0.193, 0.225),
    "bot_pct_lim": (0.0, 0.22),
}
_AUGMENT = {"rot_lim": (-5.4, 5.4), "rand_flip": True, "Ncams": 5}


class Setting(NamedTuple):
    """All that another process needs to load the original and its keyframes."""

    checkout: Path
    data: Path
    cameras: tuple[str, ...]
    tokens: tuple[str, ...]


class Original:
    """The original's network and dataset, at its default settings."""

    def __init__(self, checkout: Path, data: Path, cameras: list[str]) -> None:
        from nuscenes.nuscenes import NuScenes

        # Its package's own __init__ would import plotting libraries that no benchmark needs.
        package = types.ModuleType("original_lss")
        package.__path__ = [str(checkout / "src")]
        sys.modules["original_lss"] = package
        self._models = importlib.import_module("original_lss.models")
        self._data = importlib.import_module("original_lss.data")
        self._settings = {**_IMAGES, **_AUGMENT, "cams": cameras}
        self._tables = NuScenes("v1.0-trainval", str(data), verbose=False)

    def network(self) -> Any:
        """With random weights."""
        with mock.patch.object(EfficientNet, "from_pretrained", EfficientNet.from_name):
            network = self._models.compile_model(_GRID, self._settings, outC=1)
        # As under efficientnet-pytorch 0.7.0, which it pins.
        for layer in network.modules():
            if isinstance(getattr(layer, "static_padding", None), torch.nn.ZeroPad2d):
                layer.static_padding = torch.nn.ZeroPad2d(layer.kernel_size[0] // 2)
        return network

    def splat(self) -> Any:
        """Its geometry, lift and splat alone: takes the camera head's output in place of images."""
        network = self.network()
        network.camencode.get_eff_depth = lambda outputs: outputs
        network.camencode.depthnet = torch.nn.Identity()
        network.downsample = 1
        return network.get_voxels

    def samples(self, tokens: list[str], training: bool) -> Any:
        """Its dataset, of just these keyframes."""

        class Chosen(self._data.SegmentationData):  # type: ignore[name-defined]
            def prepro(self) -> list[Any]:
                return [self.nusc.get("sample", token) for token in tokens]

        with contextlib.redirect_stdout(io.StringIO()):
            return Chosen(self._tables, training, self._settings, _GRID)


@cache
def _loaded(setting: Setting) -> tuple[Any, Any, Any]:
    original = Original(setting.checkout, setting.data, list(setting.cameras))
    samples = original.samples(list(setting.tokens), training=False)
    return original.network().eval(), samples, default_collate([samples[0]])


@torch.no_grad()
def forward(setting: Setting, index: int | None) -> None:
    """Load a keyframe and run the network; without an index, run the network alone."""
    network, samples, first = _loaded(setting)
    *inputs, _ = first if index is None else default_collate([samples[index]])
    network(*inputs)
