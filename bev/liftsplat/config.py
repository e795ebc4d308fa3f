"""The typed config of a bird's-eye-view model. Its defaults are the `fast` preset."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from bev.arrays import Array
from bev.datasets.labels import find_protocol
from bev.errors import InputError, unknown
from bev.geometry.grid import Grid
from bev.geometry.views import ORIGINAL_CROP_END
from bev.io.configs import Amount, Count, Positive, Seed, Share, Whole, load_recipe
from bev.structures.classes import (
    DEFAULT_CLASSES,
    MAP_LAYER_ROLES,
    ClassDefinition,
    ClassTable,
    class_table,
)
from bev.training.config import TrainConfig

Padding = Literal["same", "symmetric"]
_WIDEST_VIEW = 140  # degrees


class ImageConfig(Struct, frozen=True):
    """The views that the network sees."""

    size: tuple[Count, Count] = (352, 128)  # width and height, in multiples of 32
    framing: Literal["level", "crop"] = "level"  # upright and resampled, or the original's crop
    interpolation: Literal["linear", "cubic"] = "linear"  # the original code's is cubic
    # Degrees across a view. A model keeps to the part of this range that its training saw.
    fov: tuple[Positive, Positive] = (55.0, 100.0)
    # The share of a view above the horizon; negative for cameras that look down. By default 0.3,
    # or the nearest share that keeps the views within the training images.
    horizon: float | None = None
    # Where a crop ends, of the image's height. Training lowers one that starts above the image.
    crop_end: Share = ORIGINAL_CROP_END

    def __post_init__(self) -> None:
        if any(side % 32 for side in self.size):
            raise InputError("size: the width and the height must be multiples of 32")
        if not self.fov[0] <= self.fov[1] <= _WIDEST_VIEW:
            raise InputError(f"fov is [narrowest, widest] in degrees, at most {_WIDEST_VIEW}")
        if not math.isfinite(self.horizon or 0):
            raise InputError("horizon must be a number")


class GeometryConfig(Struct, frozen=True):
    """How the frustum is laid out. A key that is not set follows `model.network`."""

    # Along the ground, an upright surface is in one bin from top to bottom.
    depth_along: Literal["ground", "axis"] | None = None
    # At the centres of the features, or evenly from the image's first pixel to its last.
    frustum_pixels: Literal["centres", "edges"] | None = None
    # Truncating toward zero widens the grid's first cells to two.
    cell_rounding: Literal["floor", "truncate"] | None = None
    # Whether each camera is placed by the ego's pose at its own exposure.
    ego_motion: bool | None = None


# `lss` has the habits of the original code, so that its released weights work.
_GEOMETRIES = {
    "fast": GeometryConfig("ground", "centres", "floor", ego_motion=True),
    "lss": GeometryConfig("axis", "edges", "truncate", ego_motion=False),
}


class ModelConfig(Struct, frozen=True):
    """The network."""

    network: Literal["fast", "lss"] = "fast"  # which lift and decoder
    # A timm name; for `lss`, efficientnet-b0 to b7.
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    pretrained: bool = True  # start from the backbone's ImageNet weights
    start: str = ""  # weights to start from, as --weights does
    start_backbone: bool = True  # false takes all but the backbone from them
    frozen_stride: Whole = 4  # a pretrained backbone is frozen down to here (`fast`); 0 for none
    # Of `lss`'s strided convolutions: as in efficientnet-pytorch 0.7.1, or 0.7.0 (the preset's).
    padding: Padding = "same"
    pooling: Literal["sparse", "cumsum"] = "sparse"
    depth: tuple[Positive, Positive] = (4.0, 44.0)  # metres to the first and the last bin
    bins: Annotated[int, Meta(ge=2, le=512)] = 41
    channels: Count = 32  # features in a pillar
    stride: Literal[4, 8, 16] = 8  # image pixels along one frustum pixel
    image_width: Count = 64  # channels of the camera U-Net's decoder (`fast`)
    bev_widths: tuple[Count, ...] = (32, 64, 96, 96)  # of the map U-Net, from half size (`fast`)

    def __post_init__(self) -> None:
        if self.depth[0] >= self.depth[1] or not self.bev_widths:
            raise InputError("depth is [nearest, farthest], and bev_widths has at least one entry")
        if self.network == "lss" and self.stride != 16:
            raise InputError("the lss network has stride 16; start from the `lss` preset")

    @property
    def depths(self) -> Array:
        """(bins,) metres."""
        return np.linspace(*self.depth, self.bins)


class DataConfig(Struct, frozen=True):
    """Which frames are trained on, and their labels."""

    train_split: str = ""  # empty: everything that is not for validation or test
    val_split: str = ""  # empty: the data's own; "none": do not score
    allow_overlap: bool = False  # train on scenes that are also scored
    protocol: str = "exact"
    cameras: tuple[str, ...] = ()  # to train on; empty for all
    depth: str = ""  # measured depth: "lidar", or a folder of depth maps
    balance: Share = 0.0  # 0 draws every frame equally often, and 1 every scene
    mix: str = ""  # the root of a second dataset, such as a simulated one
    mix_share: Annotated[float, Meta(gt=0, lt=1)] = 0.25  # of the samples

    def __post_init__(self) -> None:
        find_protocol(self.protocol)


class AugmentConfig(Struct, frozen=True):
    """Random changes to the views, the rig and the grid."""

    zoom: tuple[Positive, Positive] = (0.9, 1.12)
    shift: tuple[Share, Share] = (0.03, 0.08)  # of the crop, as shares of the width and height
    rotate: Amount = 3.0  # degrees either way
    flip: Share = 0.5  # the chance of mirroring an image
    colour: Amount = 0.25  # the spread of brightness, gamma and tint
    drop_cameras: Amount = 0.3  # how many to leave out of a sample, on average
    extrinsics: Amount = 0.0  # the deviation of each camera's pose about each axis, in degrees
    bev_rotate: Amount = 20.0  # degrees either way
    bev_flip: tuple[Share, Share] = (0.5, 0.5)  # the chances of mirroring x, and y


NO_AUGMENTATION = AugmentConfig(
    zoom=(1, 1),
    shift=(0, 0),
    rotate=0,
    flip=0,
    colour=0,
    drop_cameras=0,
    bev_rotate=0,
    bev_flip=(0, 0),
)


class LossConfig(Struct, frozen=True):
    """The weights of the losses, beside the map's cross-entropy."""

    positive_weight: Positive = 2.0  # of an object's cells in the cross-entropy
    dice: Amount = 1.0
    depth: Amount = 0.3  # depth bins against data.depth, and for `fast` the boxes and the road
    pixels: Amount = 1.0  # classes in the image against the same (`fast`)
    plan: Amount = 0.03  # shooting; 0 leaves out the cost map


class Config(Struct, frozen=True):
    """What to train. What training then finds in the data is in `ModelMetadata.learned`."""

    seed: Seed = 0
    classes: tuple[str, ...] = DEFAULT_CLASSES
    class_table: dict[str, ClassDefinition] = {}  # for classes that their names do not define
    templates: Count = 1000  # the most trajectories to shoot
    grid: Grid = Grid()
    image: ImageConfig = ImageConfig()
    geometry: GeometryConfig = GeometryConfig()
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()

    def __post_init__(self) -> None:
        if not self.classes or len(set(self.classes)) < len(self.classes):
            raise InputError("classes must list at least one class, and each only once")
        for name, definition in self.class_table.items():
            if name not in self.classes:
                raise InputError(f"class_table defines '{name}', but classes does not list it")
            for layer in set(definition.layers) - set(MAP_LAYER_ROLES):
                raise unknown("map layer", layer, MAP_LAYER_ROLES)

    @property
    def table(self) -> ClassTable:
        return class_table(self.classes, self.class_table)

    @property
    def frustum(self) -> GeometryConfig:
        """`geometry`, with every key set."""
        given = {key: value for key, value in asdict(self.geometry).items() if value is not None}
        return replace(_GEOMETRIES[self.model.network], **given)


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`source` is a preset's name or a YAML file; each override is `section.key=value`."""
    return load_recipe(Config(), source, overrides)
