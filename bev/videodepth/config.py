"""The inputs of learning depth from video. The loss weights and optimiser are Gordon et al.'s."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from bev.geometry.camera import Camera
from bev.io.configs import Amount, Seed, override
from bev.training.config import TrainConfig


@dataclass(frozen=True)
class CameraPriors:
    """What the user can say about the camera."""

    camera: Camera | None = None  # its intrinsics are kept
    height: float | None = None  # metres above flat ground
    speed: float | None = None  # the mean, in metres a second


class VideoLoss(Struct, frozen=True):
    """The weight of each term; `losses.py` has their equations."""

    reconstruction: Amount = 0.85
    ssim: Amount = 3.0
    smoothness: Amount = 0.01  # of the depth, and of the residual motion
    depth: Amount = 0.01  # consistency between the two frames
    rotation: Amount = 0.001  # cycle consistency
    translation: Amount = 0.01
    points: Amount = 0.5  # depth against the bundle adjustment's points; not in the paper


class VideoConfig(Struct, frozen=True):
    """All that `bev video fit` takes as key=value."""

    seed: Seed = 0
    backbone: str = "resnet18.a1_in1k"  # a timm name
    pretrained: bool = True
    # The area at which the networks see a frame.
    pixels: Annotated[int, Meta(ge=1024, le=2**20)] = 320 * 96
    # Start from a bundle adjustment. Without it, the networks learn motion and intrinsics alone.
    geometry: bool = True
    residual_motion: bool = True  # explain what the masks cover by a translation field of its own
    loss: VideoLoss = VideoLoss()
    train: TrainConfig = TrainConfig(
        minutes=10, batch_size=2, optimiser="adamw", learning_rate=2e-4, weight_decay=0
    )


def video_config(overrides: Sequence[str] = ()) -> VideoConfig:
    """A budget in steps replaces the default one in minutes."""
    if any(each.strip().startswith("train.steps") for each in overrides):
        overrides = ["train.minutes=0", *overrides]
    return override(VideoConfig(), list(overrides))
