"""Opening the disparity network's weights."""

from pathlib import Path

from bev.nn.weights import read_weights, restore
from bev.runtime.card import unstamp
from bev.stereo.network import DisparityNet


def open_disparity_net(path: Path) -> tuple[DisparityNet, dict[str, str]]:
    tensors, metadata = read_weights(path)
    unstamp(metadata, "stereo")
    restore(network := DisparityNet(), tensors)
    return network.eval(), metadata
