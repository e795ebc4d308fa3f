"""Opening the disparity network's weights."""

from pathlib import Path

from bev.io.metadata import unstamp
from bev.io.model_files import open_weights
from bev.io.weights import Checkpoint
from bev.nn.weights import rebuild
from bev.stereo.network import DisparityNet


def open_disparity_net(weights: str | Path) -> tuple[DisparityNet, dict[str, str]]:
    """The network, in evaluation mode, and its metadata."""
    return open_weights(weights, disparity_net_of)


def disparity_net_of(checkpoint: Checkpoint) -> tuple[DisparityNet, dict[str, str]]:
    """As `open_disparity_net`, from a file that is already read."""
    unstamp(checkpoint.metadata, "stereo")
    return rebuild(DisparityNet, checkpoint.tensors), checkpoint.metadata
