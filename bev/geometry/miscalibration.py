"""A rig that is a little off."""

from dataclasses import replace

import numpy as np

from bev.geometry.poses import random_turn
from bev.geometry.rig import Rig


def miscalibrated(rig: Rig, degrees: float, rng: np.random.Generator) -> Rig:
    """Each camera turned about its own centre, at random, with this deviation about each axis."""
    cameras = {
        name: replace(camera, ego_from_camera=camera.ego_from_camera @ random_turn(degrees, rng))
        for name, camera in rig.items()
    }
    return Rig(cameras)
