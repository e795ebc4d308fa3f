"""Lift, splat, decode and shoot."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from bev.liftsplat.config import Config
from bev.liftsplat.fast import FastDecoder, FastLift
from bev.liftsplat.paper import PaperDecoder, PaperLift
from bev.liftsplat.shoot import Shoot
from bev.liftsplat.splat import Table, splat
from bev.nn.speed_up import fold_batch_norms


class Views(NamedTuple):
    """The views of a batch of frames, one after another; the table knows whose each is."""

    images: Tensor  # (views, height, width, 3) RGB uint8
    ray_features: Tensor  # (views, rows, columns, 3): see `VirtualCamera.ray_features`
    table: Table


class Lifted(NamedTuple):
    """Each is (views, rows, columns, ...)."""

    depth_logits: Tensor
    features: Tensor
    class_logits: Tensor | None


class Maps(NamedTuple):
    logits: Tensor  # (frames, classes, rows, columns)
    cost: Tensor  # (frames, 1, rows, columns), 0 to 1; no channel for a network that does not plan


class LiftSplat(nn.Module):
    """From camera views to maps. `pretrained` downloads the backbone's weights; all else starts at random."""

    def __init__(self, config: Config, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        model, classes, plans = config.model, len(config.classes), config.loss.plan > 0
        is_paper = model.network == "lss"
        size = config.image.size
        self.encoder = (
            PaperLift(model, pretrained) if is_paper else FastLift(model, classes, size, pretrained)
        )
        self.normalise = self.encoder.normalisation()
        self.decoder = (PaperDecoder if is_paper else FastDecoder)(model, classes + plans)
        self.shoot = Shoot(config.templates, config.grid) if plans else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, views: Views) -> tuple[Maps, Lifted]:
        lifted = self.lift(views.images, views.ray_features)
        depth = self.encoder.point_weights(lifted.depth_logits, axis=3)
        pillars = splat(
            depth.flatten(0, 2),
            lifted.features.flatten(0, 2),
            views.table,
            self.config.model.pooling,
        )
        return self.decode(pillars), lifted

    def fold(self) -> None:
        """Merge the batch norms into the convolutions, after which the network cannot be trained."""
        model = self.config.model
        width, height = self.config.image.size
        ray_features = torch.ones(1, 3, height // model.stride, width // model.stride)
        fold_batch_norms(self.encoder, torch.zeros(1, 3, height, width), ray_features)
        fold_batch_norms(self.decoder, torch.zeros(1, model.channels, 16, 16))

    def lift(self, images: Tensor, ray_features: Tensor) -> Lifted:
        depth, features, classes = self.encoder(self.normalise(images), ray_features.movedim(3, 1))
        return Lifted(
            depth.movedim(1, 3),
            features.movedim(1, 3),
            None if classes is None else classes.movedim(1, 3),
        )

    def decode(self, pillars: Tensor) -> Maps:
        """`pillars` is (frames * cells, channels)."""
        grids = pillars.reshape(-1, *self.config.grid.shape, pillars.shape[1]).permute(0, 3, 1, 2)
        outputs, classes = self.decoder(grids).float(), len(self.config.classes)
        return Maps(outputs[:, :classes], outputs[:, classes:].sigmoid())
