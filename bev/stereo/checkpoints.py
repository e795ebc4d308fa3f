"""Opening the disparity network's weights."""

from pathlib import Path

import torch

from bev.io.metadata import unstamp
from bev.io.weights import read_weights
from bev.nn.weights import restore
from bev.stereo.network import DisparityNet


def open_disparity_net(path: Path) -> tuple[DisparityNet, dict[str, str]]:
    tensors, metadata = read_weights(path)
    unstamp(metadata, "stereo")
    with torch.random.fork_rng(devices=[]):
        network = DisparityNet()
    restore(network, tensors)
    return network.eval(), metadata
