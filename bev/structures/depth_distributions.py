"""What the lift makes of a frame's pixels."""

from dataclasses import dataclass

from bev.arrays import Array


@dataclass(frozen=True)
class DepthDistributions:
    """For each of the network's views, a distribution over depths at each frustum pixel."""

    cameras: tuple[str, ...]  # of each view; a wide camera has several
    images: Array  # (views, height, width, 3) RGB uint8
    probs: Array  # (views, rows, columns, bins), summing to 1 over the bins
    depths: Array  # (bins,) metres
