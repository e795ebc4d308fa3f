"""The typed config of the disparity network. Its defaults are the shipped weights' recipe."""

from typing import Annotated

from msgspec import Meta, Struct

from bev.io.configs import Seed
from bev.training.config import TrainConfig
from bev.twoview.config import PairAugment


class StereoConfig(Struct, frozen=True):
    """All that `bev stereo train` takes."""

    seed: Seed = 0
    # In training only: any range predicts.
    # With a very thin volume, oneDNN's bfloat16 gradients are not finite.
    max_disparity: Annotated[int, Meta(ge=64, le=1024, multiple_of=16)] = 96
    augment: PairAugment = PairAugment(
        crop=(320, 160),
        translate=0,
        rotate=0,
        zoom=(0.8, 1.7),
        noise=0.015,
        contrast=(-0.5, 0.3),
        colour=(0.75, 1.3),
        brightness=0.06,
        grey=0.25,
    )
    train: TrainConfig = TrainConfig(steps=12_000, learning_rate=3e-3)
