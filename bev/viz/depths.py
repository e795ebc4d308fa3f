"""Pictures of the lift's depth distributions: a probability p(d) for each depth bin of each ray."""

from collections.abc import Iterator

import cv2
import numpy as np

from bev.arrays import Array
from bev.structures.depth_distributions import DepthDistributions
from bev.viz.fields import draw_scalars
from bev.viz.panels import BACKGROUND, TITLE_HEIGHT, write
from bev.viz.plots import SERIES_COLOURS, draw_lines

# The rays that are plotted, as (across, down) shares of the view. Down is nearer, on a road.
_RAYS = {"A": (0.25, 0.33), "B": (0.5, 0.45), "C": (0.75, 0.8)}
_MARK_RADIUS = 5  # pixels
_WHITE = (255, 255, 255)
_CHART_INCHES = (3.8, 1.5)
_COLOUR_BAR_HEIGHT = 8  # pixels
_LETTER_WIDTH = 9  # pixels


def expected_depth(probs: Array, depths: Array) -> Array:
    """(..., bins) -> (...) metres: E[d] = sum of p(d) d."""
    return probs @ depths


def confidence(probs: Array) -> Array:
    """(..., bins) -> (...): 1 - entropy / log(bins). It is 0 for a flat p, and 1 for one bin."""
    entropy = -(probs * np.log(probs.clip(1e-12))).sum(axis=-1)
    return 1 - entropy / np.log(max(probs.shape[-1], 2))


def draw_depth_panels(distributions: DepthDistributions) -> Iterator[tuple[str, dict[str, Array]]]:
    """For each view, its camera's name and four pictures by title."""
    depths = np.asarray(distributions.depths)
    farthest = float(depths.max())
    views = zip(distributions.cameras, distributions.images, distributions.probs, strict=True)
    for camera, image, probs in views:
        rows, columns, _ = probs.shape
        cells = {
            name: (int(down * rows), int(across * columns))
            for name, (across, down) in _RAYS.items()
        }
        rays = {name: probs[cell] for name, cell in cells.items()}
        panels = {
            "View": _with_marks(image, cells, image.shape[1] / columns),
            "Expected depth": _heat_map(expected_depth(probs, depths), farthest, " m", image),
            "Confidence": _heat_map(confidence(probs), 1.0, "", image),
            "The marked rays": draw_lines(depths, rays, "depth, m", "p", _CHART_INCHES),
        }
        yield camera, panels


def _with_marks(image: Array, cells: dict[str, tuple[int, int]], stride: float) -> Array:
    picture = image.copy()
    for (name, (row, column)), colour in zip(cells.items(), SERIES_COLOURS, strict=False):
        u = int((column + 0.5) * stride)
        v = int((row + 0.5) * stride)
        cv2.circle(picture, (u, v), _MARK_RADIUS + 1, _WHITE, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(picture, (u, v), _MARK_RADIUS, colour, cv2.FILLED, cv2.LINE_AA)
        write(picture, name, (u + 2 * _MARK_RADIUS, v + _MARK_RADIUS))
    return picture


def _heat_map(values: Array, largest: float, unit: str, image: Array) -> Array:
    """(rows, columns) values at the size of their image, above a colour bar."""
    height, width, _ = image.shape
    colours = draw_scalars(values, largest)
    picture = cv2.resize(colours, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    key = np.full((TITLE_HEIGHT + _COLOUR_BAR_HEIGHT, width, 3), BACKGROUND, np.uint8)
    key[-_COLOUR_BAR_HEIGHT:] = draw_scalars(np.linspace(0, 1, width)[None], 1.0)
    label = f"{largest:.3g}{unit}"
    baseline = TITLE_HEIGHT - 4
    write(key, "0", (2, baseline))
    write(key, label, (width - _LETTER_WIDTH * len(label) - 2, baseline))
    return np.vstack([picture, key])
