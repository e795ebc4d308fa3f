"""The augmentation settings of the networks that take two images."""

from msgspec import Struct

from bev.errors import InputError
from bev.io.configs import Amount, Count, Positive, Share

Span = tuple[float, float]


class PairAugment(Struct, frozen=True):
    """One change to both images, and a smaller one between them."""

    crop: tuple[Count, Count] = (256, 192)  # width and height, in multiples of 32
    translate: Share = 0.2  # of the image's width, beyond what the crop leaves room for
    rotate: Amount = 17.0  # degrees either way
    zoom: tuple[Positive, Positive] = (0.9, 2.0)
    relative: Amount = 1.0  # scales the second image's own shift, rotation, zoom and colours
    noise: Share = 0.04  # the largest deviation, where white is 1
    contrast: Span = (-0.8, 0.4)
    colour: tuple[Positive, Positive] = (0.5, 2.0)  # a factor on each channel
    gamma: tuple[Positive, Positive] = (0.7, 1.5)
    brightness: Amount = 0.2  # the deviation of an offset
    grey: Share = 0.15  # the chance of losing all colour

    def __post_init__(self) -> None:
        if any(side % 32 for side in self.crop) or max(self.crop) <= 64:
            raise InputError(
                "crop: the width and the height must be multiples of 32, and one of them over 64"
            )
        spans = (self.zoom, self.contrast, self.colour, self.gamma)
        if not all(low <= high for low, high in spans):
            raise InputError("zoom, contrast, colour and gamma are each [low, high]")
