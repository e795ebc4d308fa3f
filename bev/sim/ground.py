"""The ground as a raster: road at height zero, everything else a kerb higher."""

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.raster import strokes
from bev.sim.streets import StreetPlan
from bev.sim.textures import SUBPIXEL_BITS, fixed_point, sample

KERB_HEIGHT = 0.12  # metres, as are the next four
PAVEMENT_WIDTH = 2.8
_TEXEL = 0.1
_MARGIN = 2
_LINE_WIDTH = 0.06
_DASH = 3  # segments of about a metre, and as many between dashes
_WHITE_PAINT = (0.9, 0.9, 0.88)
_YELLOW_PAINT = (0.9, 0.78, 0.25)


class Ground:
    """Where there is road, pavement and paint, and their colours."""

    def __init__(self, plan: StreetPlan, rng: np.random.Generator) -> None:
        pavements = [street.outline(PAVEMENT_WIDTH) for street in plan.streets]
        corners = np.concatenate(pavements)
        self._origin = (corners.min(axis=0) - _MARGIN).astype(np.float32)
        columns, rows = ((corners.max(axis=0) + _MARGIN - self._origin) / _TEXEL).astype(int)
        self._road, self._pavement, self._paint = np.zeros((3, rows, columns), np.uint8)
        for street, pavement in zip(plan.streets, pavements, strict=True):
            # Half a texel in, because OpenCV fills the outline as well.
            self._draw(self._road, street.outline(-_TEXEL / 2)[None])
            self._draw(self._pavement, pavement[None])
        for line, is_centre in plan.lane_lines:
            segments = np.stack([line[:-1], line[1:]], axis=1)
            if not is_centre:
                segments = segments[np.arange(len(segments)) % (2 * _DASH) < _DASH]
            self._draw(self._paint, strokes(segments, _LINE_WIDTH))

        grey = np.float32(rng.uniform(0.16, 0.42))
        self.road_colour = grey + rng.normal(0, 0.012, 3).astype(np.float32)
        lighter = self.road_colour + rng.uniform(0.15, 0.35)
        self.pavement_colour = lighter + rng.normal(0, 0.03, 3).astype(np.float32)
        self.verge_colour = rng.uniform((0.15, 0.3, 0.08), (0.5, 0.5, 0.28)).astype(np.float32)
        paint = _WHITE_PAINT if rng.random() < 0.7 else _YELLOW_PAINT
        self.paint_colour = np.array(paint, np.float32)

    def _draw(self, layer: Array, polygons: Array) -> None:
        texels = fixed_point((polygons - self._origin) / _TEXEL)
        cv2.fillPoly(layer, list(texels), 255, cv2.LINE_AA, SUBPIXEL_BITS)

    def _share(self, layer: Array, x: Array, y: Array) -> Array:
        return sample(layer, (x - self._origin[0]) / _TEXEL, (y - self._origin[1]) / _TEXEL)

    def is_road(self, x: Array, y: Array) -> Array:
        """For 2D arrays of world coordinates."""
        return self._share(self._road, x, y) > 127

    def is_paved(self, x: Array, y: Array) -> Array:
        """Road or pavement."""
        return self._share(self._pavement, x, y) > 127

    def paint(self, x: Array, y: Array) -> Array:
        """How much of each point is lane marking, 0 to 1."""
        return self._share(self._paint, x, y) * np.float32(1 / 255)
