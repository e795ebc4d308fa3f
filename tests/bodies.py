"""Parts of a vehicle, painted over pictures."""

import numpy as np

from bev.geometry.camera import pixel_grid


def bonnet(camera, top=0.75):
    """An arch over the bottom of the picture, up to the share `top` of its height."""
    x, y = np.moveaxis(pixel_grid(camera.size) / camera.size, -1, 0)
    return y > top + 0.5 * (x - 0.5) ** 2


def flank(camera):
    """The vehicle's side, in the lower right corner."""
    x, y = np.moveaxis(pixel_grid(camera.size) / camera.size, -1, 0)
    return 0.6 * x + y > 1.15


def painted(image, body, colour=(170, 30, 40), gloss=0.0):
    """With `gloss`, the body mirrors the upper part of the picture."""
    shading = np.linspace(0.7, 1, image.shape[1])[:, None]
    paint = (1 - gloss) * shading * colour + gloss * image[::-1]
    return np.where(body[..., None], paint, image).astype(np.uint8)
