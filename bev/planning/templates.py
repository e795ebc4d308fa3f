"""The paper's template trajectories, and shooting them over a cost map."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid

_KMEANS_STOP = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
# As many as stay in the cache.
_MATCHING_BATCH = 2048
_SHOOTING_BATCH = 1024


def cluster_templates(paths: Array, count: int, seed: int = 0) -> Array:
    """K-means centres of (n, waypoints, 2) driven paths: `count`, or as many as are distinct."""
    flat = paths.reshape(len(paths), -1).astype(np.float32)
    count = min(count, len(np.unique(flat.round(2), axis=0)))
    if count == 1:
        return paths.mean(axis=0, keepdims=True).astype(np.float32)

    def kmeans() -> Array:
        cv2.setRNGSeed(seed % 2**31)
        _, _, centres = cv2.kmeans(flat, count, None, _KMEANS_STOP, 1, cv2.KMEANS_PP_CENTERS)
        return centres.reshape(count, -1, 2)

    # OpenCV has one random generator a thread, and the caller's must not be reseeded.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(kmeans).result()


def template_distances(paths: Array, templates: Array) -> Array:
    """(paths, templates): squared distances, summed over the waypoints."""
    first = np.asarray(paths, np.float64).reshape(len(paths), -1)
    second = np.asarray(templates, np.float64).reshape(len(templates), -1)
    return (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)


def nearest_templates(paths: Array, templates: Array) -> Array:
    """(paths,) indices."""
    batches = np.array_split(paths, max(len(paths) // _MATCHING_BATCH, 1))
    nearest = [template_distances(batch, templates).argmin(axis=1) for batch in batches]
    return np.concatenate(nearest)


def shoot(cost_map: Array, trajectories: Array, grid: Grid | None = None) -> Array:
    """The sum of the cost map under the waypoints of each of (n, waypoints, 2) trajectories.

    A waypoint beyond the grid costs as much as the dearest cell, and at least 1.
    """
    costs = np.asarray(cost_map, np.float32)
    grid = grid or Grid()
    outside = max(float(costs.max()), 1.0)
    batches = np.array_split(trajectories, max(len(trajectories) // _SHOOTING_BATCH, 1))
    return np.concatenate([grid.lookup(costs, batch, outside).sum(axis=-1) for batch in batches])
