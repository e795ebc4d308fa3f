"""Telling photographs from the simulator's pictures, for weights that know only the simulator.

The simulator paints upright boxes in plain colours. A photograph has more edges that are neither
upright nor level, detail nearly everywhere, and edges of light and shade at which the colour stays.
A view's score is

    log(slant^3 * detail / colour)

and simulated views average about -5.4. The limits are set so that no simulated frame is taken for
a photograph.
"""

import math

import cv2
import numpy as np

from bev.arrays import Array

_SURELY_SIMULATED = -5.0  # a running mean under this ends the test, mostly at the first view
_LIMIT = -3.25  # for one view
_LIMIT_FALL = 0.5  # with the logarithm of their number, as their mean gets steadier
_INDEPENDENT_VIEWS = 8  # more than go round the car only show the same things again

_DARK_OFFSET = 8  # levels; it tames the noise of the darkest
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + _DARK_OFFSET)
_BRIGHTNESS_AND_GREEN = np.array([[1, 1, 1], [-1, 2, -1]], np.float32) / 3
_RIM = np.ones((5, 5), np.uint8)
_FLOOR = 0.003  # keeps each logarithm finite
_USUAL_COLOUR = 0.2  # stands in for that of a grey picture, which says nothing


def are_photographs(views: Array) -> bool:
    """Of one frame's upright (views, height, width, 3) RGB views."""
    total = 0.0
    for count, view in enumerate(views, 1):
        total += photograph_score(view)
        if total / count < _SURELY_SIMULATED:
            return False
    limit = _LIMIT - _LIMIT_FALL * math.log(min(len(views), _INDEPENDENT_VIEWS))
    return total / len(views) > limit


def photograph_score(view: Array) -> float:
    """Higher for a view that is more like a photograph."""
    half = cv2.resize(view, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(half, cv2.COLOR_RGB2GRAY)
    imaged = cv2.erode(grey, _RIM)  # where the camera saw nothing, a view is black
    above_ground = np.s_[: len(grey) // 3]
    slant = _slant(cv2.LUT(grey[above_ground], _LOG_LEVELS), imaged[above_ground])

    quarter = cv2.resize(half, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    channels = cv2.transform(cv2.LUT(quarter, _LOG_LEVELS), _BRIGHTNESS_AND_GREEN)
    steps = cv2.absdiff(channels[1:], channels[:-1])  # from each row to the next
    imaged = imaged[2::2, ::2]
    brightness, green, *_ = cv2.mean(steps, imaged)
    if not brightness:
        return -math.inf
    ordered = np.sort(steps[..., 0][imaged > 0])
    detail = ordered[len(ordered) // 2]  # the median step in brightness
    colour = green / brightness if green > _FLOOR * brightness else _USUAL_COLOUR
    return math.log((slant + _FLOOR) ** 3 * (detail + _FLOOR) / (colour + _FLOOR))


def _slant(brightness: Array, imaged: Array) -> float:
    """The mixed derivative over the plain ones: 0 along an upright or a level edge."""
    down = brightness[1:] - brightness[:-1]
    imaged = imaged[1:, 1:]
    mixed = cv2.norm(down[:, 1:], down[:, :-1], cv2.NORM_L1, imaged)
    across = cv2.norm(brightness[1:, 1:], brightness[1:, :-1], cv2.NORM_L1, imaged)
    plain = across + cv2.norm(down[:, 1:], cv2.NORM_L1, imaged)
    return mixed / plain if plain else 0.0
