"""The error of a camera's path."""

import numpy as np

from bev.arrays import Array


def trajectory_error(estimated: Array, true: Array) -> float:
    """The root mean square distance between (n, 3) positions, as a share of the true length.

    The estimate is first turned, moved and scaled onto the truth (Umeyama, 1991).
    """
    ours, theirs = estimated - estimated.mean(axis=0), true - true.mean(axis=0)
    left, strengths, right = np.linalg.svd(theirs.T @ ours)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    aligned = ours @ (left * signs @ right).T * (strengths @ signs / (ours**2).sum())
    length = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    return float(np.sqrt(((aligned - theirs) ** 2).sum(axis=1).mean()) / length)
