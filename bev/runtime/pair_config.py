"""The typed configs of the networks that take two images. Their defaults are the recipes of the shipped weights."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bev.errors import InputError
from bev.runtime.config import Amount, Count, Positive, Seed, Share, TrainConfig

Span = tuple[float, float]


class PairAugment(Struct, frozen=True):
    """One change to both images, and a smaller one between them."""

    crop: tuple[Count, Count] = (256, 192)  # width and height, in multiples of 32
    translate: Share = 0.2  # of the image's width, beyond what the crop leaves room for
    rotate: Amount = 17.0  # degrees either way
    zoom: tuple[Positive, Positive] = (0.9, 2.0)
    relative: Amount = 1.0  # scales the second image's own shift, turn and zoom, and its own colours
    noise: Share = 0.04  # the largest deviation, where white is 1
    contrast: Span = (-0.8, 0.4)
    colour: tuple[Positive, Positive] = (0.5, 2.0)  # a factor on each channel
    gamma: tuple[Positive, Positive] = (0.7, 1.5)
    brightness: Amount = 0.2  # the deviation of an offset
    grey: Share = 0.15  # the chance of losing all colour

    def __post_init__(self) -> None:
        if any(side % 32 for side in self.crop) or max(self.crop) <= 64:
            raise InputError("crop: the width and the height must be multiples of 32, and one of them over 64")
        if any(not low <= high for low, high in (self.zoom, self.contrast, self.colour, self.gamma)):
            raise InputError("zoom, contrast, colour and gamma are each [low, high]")


class StereoConfig(Struct, frozen=True):
    seed: Seed = 0
    # In training; any range predicts. With a very thin volume, oneDNN's bfloat16 gradients are not finite.
    max_disparity: Annotated[int, Meta(ge=64, le=1024, multiple_of=16)] = 96
    augment: PairAugment = PairAugment(
        (320, 160), 0, 0, (0.8, 1.7), noise=0.015, contrast=(-0.5, 0.3), colour=(0.75, 1.3), brightness=0.06, grey=0.25
    )
    train: TrainConfig = TrainConfig(steps=12_000, learning_rate=3e-3)


class FlowNetConfig(Struct, frozen=True):
    network: Literal["S", "C"] = "C"
    width: Annotated[float, Meta(gt=0, le=4)] = 0.25  # 1 is the paper's size
    batch_norm: bool = True
    reach: Annotated[int, Meta(ge=0, le=64)] = 4  # the correlation's d, in cells of 8 pixels; the paper's is 20
    patch: Annotated[int, Meta(ge=0, le=8)] = 0  # its k
    stride: Count = 1  # its s2; the paper's is 2
    cosine: bool = True  # correlate features of unit length, which learns much sooner
    unit: Positive = 4.0  # the pixels of flow in an output of 1
    pyramid: bool = True  # predict on smaller copies first, for motion beyond the correlation's reach
    mean: tuple[Share, Share, Share] = (0.45, 0.432, 0.411)  # RGB, taken from the images; Flying Chairs'


class FlowConfig(Struct, frozen=True):
    seed: Seed = 0
    model: FlowNetConfig = FlowNetConfig()
    augment: PairAugment = PairAugment(
        translate=0, zoom=(0.9, 1.4), noise=0.02, contrast=(-0.5, 0.3), colour=(0.75, 1.3), brightness=0.06
    )
    train: TrainConfig = TrainConfig(steps=4_000, batch_size=8, learning_rate=2e-3)
