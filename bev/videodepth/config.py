"""The typed config of learning depth from video. The loss weights and the optimiser are those of Gordon et al."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from bev.io.configs import Amount, Seed, override
from bev.training.config import TrainConfig


class VideoLoss(Struct, frozen=True):
    reconstruction: Amount = 0.85
    ssim: Amount = 3.0
    smoothness: Amount = 0.01  # of the depth, and of the residual motion
    depth: Amount = 0.01  # consistency between the two frames
    rotation: Amount = 0.001  # cycle consistency
    translation: Amount = 0.01
    points: Amount = 0.5  # depth against the bundle adjustment's points; not in the paper


class VideoConfig(Struct, frozen=True):
    seed: Seed = 0
    backbone: str = "resnet18.a1_in1k"  # a timm name
    pretrained: bool = True
    pixels: Annotated[int, Meta(ge=1024, le=2**20)] = (
        320 * 96
    )  # the area at which the networks see a frame
    geometry: bool = True  # start from a bundle adjustment; without it, the networks learn motion and intrinsics alone
    residual_motion: bool = True  # explain what the masks cover by a translation field of its own
    loss: VideoLoss = VideoLoss()
    train: TrainConfig = TrainConfig(
        minutes=10, batch_size=2, optimiser="adamw", learning_rate=2e-4, weight_decay=0
    )


def video_config(overrides: Sequence[str] = ()) -> VideoConfig:
    """A budget in steps replaces the default one in minutes."""
    in_steps = any(each.strip().startswith("train.steps") for each in overrides)
    return override(VideoConfig(), [*["train.minutes=0"] * in_steps, *overrides])
