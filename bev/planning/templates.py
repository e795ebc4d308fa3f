"""The paper's template trajectories, and shooting them over a cost map."""

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def cluster_templates(paths: Array, count: int, seed: int = 0) -> Array:
    """K-means centres of (n, waypoints, 2) driven paths; fewer than `count` if there are fewer distinct paths."""
    flat = paths.reshape(len(paths), -1).astype(np.float32)
    count = min(count, len(np.unique(flat.round(2), axis=0)))
    if count == 1:
        return paths.mean(axis=0, keepdims=True).astype(np.float32)
    cv2.setRNGSeed(seed % 2**31)
    stop = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
    return cv2.kmeans(flat, count, None, stop, 1, cv2.KMEANS_PP_CENTERS)[2].reshape(count, -1, 2)


def template_distances(paths: Array, templates: Array) -> Array:
    """(paths, templates): squared distances, summed over the waypoints."""
    first, second = (
        np.asarray(each, np.float64).reshape(len(each), -1) for each in (paths, templates)
    )
    return (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)


def nearest_templates(paths: Array, templates: Array) -> Array:
    batches = np.array_split(paths, max(len(paths) // 2048, 1))
    return np.concatenate(
        [template_distances(batch, templates).argmin(axis=1) for batch in batches]
    )


def shoot(cost_map: Array, trajectories: Array, grid: Grid | None = None) -> Array:
    """The sum of the cost map under the waypoints of each of (n, waypoints, 2) trajectories.

    A waypoint beyond the grid costs as much as the dearest cell, and at least 1.
    """
    costs = np.asarray(cost_map, np.float32)
    grid, outside = grid or Grid(), max(float(costs.max()), 1.0)
    batches = np.array_split(
        trajectories, len(trajectories) // 1024 or 1
    )  # each stays in the cache
    return np.concatenate([grid.lookup(costs, batch, outside).sum(axis=-1) for batch in batches])
