"""A generated pair, to time and check a network on."""

import numpy as np

from bev.arrays import Array, Size
from bev.sim.cutouts import cutout_pair, dead_leaves, flying, sideways


def example_pair(size: Size, stereo: bool) -> list[Array]:
    """Two RGB images of cut-out shapes, always the same ones. With `stereo` they are rectified."""
    rng = np.random.default_rng(0)
    textures = [dead_leaves(rng) for _ in range(4)]
    first, second, _ = cutout_pair(textures, size, sideways if stereo else flying, rng)
    return [first, second]
