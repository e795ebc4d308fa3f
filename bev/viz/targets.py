"""Ranged targets in their images."""

from collections.abc import Iterable

import numpy as np

from bev.arrays import Array
from bev.viz.maps import EGO_COLOUR
from bev.viz.panels import write
from bev.viz.plans import draw_pixel_paths

_CAPTION_GAP = 5  # pixels above the target
_FIRST_TEXT_ROW = 12  # any higher, and the caption would leave the image


def draw_targets(image: Array, targets: Iterable[tuple[list[Array], str]]) -> Array:
    """Each target is its outlines, as complex pixels u + iv, outermost first; and a caption."""
    picture = image.copy()
    for outlines, caption in targets:
        for outline in outlines:
            closed = np.append(outline, outline[0])
            pixels = np.column_stack([closed.real, closed.imag])
            draw_pixel_paths(picture, pixels[None], EGO_COLOUR)
        left = int(outlines[0].real.min())
        top = int(outlines[0].imag.min())
        write(picture, caption, (left, max(top - _CAPTION_GAP, _FIRST_TEXT_ROW)), EGO_COLOUR)
    return picture
