"""The typed config of FlowNet. Its defaults are the shipped weights' recipe."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bev.io.configs import Count, Positive, Seed, Share
from bev.training.config import TrainConfig
from bev.twoview.config import PairAugment


class FlowNetConfig(Struct, frozen=True):
    """The architecture."""

    network: Literal["S", "C"] = "C"
    width: Annotated[float, Meta(gt=0, le=4)] = 0.25  # 1 is the paper's size
    batch_norm: bool = True
    # The correlation's maximum displacement d, in cells of 8 pixels; the paper's is 20.
    reach: Annotated[int, Meta(ge=0, le=64)] = 4
    patch: Annotated[int, Meta(ge=0, le=8)] = 0  # its k
    stride: Count = 1  # its s2; the paper's is 2
    cosine: bool = True  # correlate features of unit length, which learns much sooner
    unit: Positive = 4.0  # the pixels of flow in an output of 1
    pyramid: bool = True  # predict on smaller copies first, for motion beyond d
    mean: tuple[Share, Share, Share] = (0.45, 0.432, 0.411)  # RGB of Flying Chairs; subtracted


class FlowConfig(Struct, frozen=True):
    """All that `bev flow train` takes."""

    seed: Seed = 0
    model: FlowNetConfig = FlowNetConfig()
    augment: PairAugment = PairAugment(
        translate=0,
        zoom=(0.9, 1.4),
        noise=0.02,
        contrast=(-0.5, 0.3),
        colour=(0.75, 1.3),
        brightness=0.06,
    )
    train: TrainConfig = TrainConfig(steps=4_000, batch_size=8, learning_rate=2e-3)
