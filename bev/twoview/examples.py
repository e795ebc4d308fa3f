"""A generated pair, to time and check a network on."""

import numpy as np

from bev.arrays import Array, Size
from bev.sim.cutouts import cutout_pair, dead_leaves, flying, sideways


def example_pair(size: Size, stereo: bool) -> list[Array]:
    rng = np.random.default_rng(0)
    return list(
        cutout_pair(
            [dead_leaves(rng) for _ in range(4)], size, sideways if stereo else flying, rng
        )[:2]
    )
