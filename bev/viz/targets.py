"""Ranged targets in their images."""

from collections.abc import Iterable

import numpy as np

from bev.arrays import Array
from bev.viz.maps import EGO_COLOUR
from bev.viz.panels import write
from bev.viz.plans import draw_pixel_paths


def draw_targets(image: Array, targets: Iterable[tuple[list[Array], str]]) -> Array:
    """Each target is its outlines, as complex pixels from the outermost in, and a caption."""
    picture = image.copy()
    for outlines, caption in targets:
        for outline in outlines:
            draw_pixel_paths(
                picture, np.append(outline, outline[0])[None, :, None].view(np.float64), EGO_COLOUR
            )
        write(
            picture,
            caption,
            (int(outlines[0].real.min()), max(int(outlines[0].imag.min()) - 5, 12)),
            EGO_COLOUR,
        )
    return picture
