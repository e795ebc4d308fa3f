"""Extrinsic noise: a rig that is a little off."""

from dataclasses import replace

import numpy as np

from bev.geometry.poses import random_rotation
from bev.geometry.rig import Rig


def miscalibrated(rig: Rig, degrees: float, rng: np.random.Generator) -> Rig:
    """Each camera rotated about its own centre, with this standard deviation about each axis."""
    cameras = {}
    for name, camera in rig.items():
        pose = camera.ego_from_camera @ random_rotation(degrees, rng)
        cameras[name] = replace(camera, ego_from_camera=pose)
    return Rig(cameras)
