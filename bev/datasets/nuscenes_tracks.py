"""Following nuScenes' instances from keyframe to keyframe, for their identity and velocity."""

import numpy as np

from bev.arrays import Array
from bev.structures.boxes import NO_ID

_LONGEST_STEP = 1.5  # seconds, as `max_time_diff` in the devkit's `box_velocity`


def link_boxes(instances: Array, frames: Array, scenes: Array) -> tuple[Array, Array, Array]:
    """Each box's id, and how many rows away its instance's previous and next boxes are; 0 for none.

    The links follow from the order of time, because converters often leave `prev` and `next` out.

    Args:
        instances: (boxes,) the row of each box's instance.
        frames: (boxes,) the frame of each, in ascending order.
        scenes: (frames,) a number for each frame's scene.
    """
    by_instance = np.argsort(instances, kind="stable")
    earlier = by_instance[:-1]
    later = by_instance[1:]
    is_step = instances[earlier] == instances[later]
    # An instance that is twice in one frame stands for a category, and is no object.
    shared = np.unique(instances[earlier[is_step & (frames[earlier] == frames[later])]])
    ids = np.where(np.isin(instances, shared), NO_ID, instances)
    is_step &= ids[earlier] != NO_ID
    is_step &= scenes[frames[earlier]] == scenes[frames[later]]
    earlier = earlier[is_step]
    later = later[is_step]

    to_previous = np.zeros(len(instances), np.int32)
    to_next = np.zeros(len(instances), np.int32)
    to_previous[later] = earlier - later
    to_next[earlier] = later - earlier
    return ids, to_previous, to_next


def velocities(displacements: Array, seconds: Array, is_central: Array) -> Array:
    """(n, 3) m/s, as the devkit's `box_velocity`.

        v = (p_next - p_previous) / (t_next - t_previous)

    At either end of a track the box itself stands in for the missing one, and the difference is
    not central. It is NaN for a lone box, and where the boxes are too far apart in time.
    """
    longest = np.where(is_central, 2 * _LONGEST_STEP, _LONGEST_STEP)
    is_known = (seconds > 0) & (seconds <= longest)
    return displacements / np.where(is_known, seconds, np.nan)[:, None]
