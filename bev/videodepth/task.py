"""Pairs of frames, and what the depth and motion networks are trained to do with them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.poses import invert
from bev.nn.images import as_planes
from bev.nn.losses import masked_mean
from bev.training.task import Task
from bev.videodepth.config import VideoConfig
from bev.videodepth.losses import consistency_losses, halved, partners, smoothness_loss
from bev.videodepth.networks import DepthNet, Motion, MotionNet
from bev.viz.fields import draw_scalars

_SCALES = 3


@dataclass(frozen=True)
class Still:
    """A frame at the networks' size, with lengths in their scale."""

    image: Array
    camera: Camera  # posed in the world
    mobile: Array | None = None  # (rows, columns), true where things may move
    points: Array | None = None  # (n, 3) in the camera's frame


class FrameBatch(NamedTuple):
    """The first frames of the pairs, then the second ones."""

    images: Tensor  # (n, height, width, 3) RGB uint8
    altered: Tensor  # for the depth network: recoloured, and mirrored where `mirrored`
    mirrored: Tensor
    optics: Tensor
    guesses: Tensor  # (n, 4, 4): the partner's camera from this one
    mobile: Tensor  # (n, 1, height, width)
    point_depths: Tensor  # the same shape; 0 where there is no point


def optics_of(camera: Camera) -> Array:
    (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
    return np.array([fx, fy, cx, cy, *(*camera.lens.distortion, 0, 0)[:2]], np.float32)


class FramePairs:
    def __init__(self, stills: Sequence[Still], pairs: Sequence[tuple[int, int]]) -> None:
        self._stills, self._pairs = stills, pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def draw(self, position: int, rng: np.random.Generator) -> list[tuple[Array, ...]]:
        first, second = (self._stills[index] for index in self._pairs[position])
        return [_side(first, second, rng), _side(second, first, rng)]

    @staticmethod
    def collate(samples: Sequence[list[tuple[Array, ...]]]) -> FrameBatch:
        sides = [sample[side] for side in (0, 1) for sample in samples]
        return FrameBatch(*(torch.from_numpy(np.stack(part)) for part in zip(*sides, strict=True)))


def _side(still: Still, partner: Still, rng: np.random.Generator) -> tuple[Array, ...]:
    gamma, gain, *tint = np.exp(rng.uniform(-1, 1, 5) * (0.4, 0.3, 0.08, 0.08, 0.08))
    table = (
        (255 * np.linspace(0, 1, 256)[:, None] ** gamma * gain * tint).clip(0, 255).astype(np.uint8)
    )
    altered, mirrored = cv2.LUT(still.image, table[None]), rng.random() < 0.5
    mobile, depths = np.zeros((2, 1, *still.image.shape[:2]), np.float32)
    if still.mobile is not None:
        mobile[0] = still.mobile
    if still.points is not None and len(still.points):
        pixels, seen = still.camera.project_rays(still.points @ still.camera.rotation.T)
        columns, rows = (pixels[seen] + 0.499).astype(int).T
        depths[0, rows, columns] = still.points[seen, 2]
    guess = (invert(partner.camera.ego_from_camera) @ still.camera.ego_from_camera).astype(
        np.float32
    )
    return (
        still.image,
        altered[:, :: 1 - 2 * mirrored],
        np.array(mirrored),
        optics_of(still.camera),
        guess,
        mobile,
        depths,
    )


class VideoTask(Task):
    """`freedom` is how far the motion network may stray from the stills' poses: 1 if they are unknown."""

    def __init__(
        self, config: VideoConfig, freedom: float, has_masks: bool, learns_optics: bool = False
    ) -> None:
        depth, motion = DepthNet(config.backbone, config.pretrained), MotionNet(learns_optics)
        super().__init__(nn.ModuleDict({"depth": depth, "motion": motion}))
        self.networks = depth, motion
        self._weights, self._freedom, self._has_residual = (
            config.loss,
            freedom,
            has_masks and config.residual_motion,
        )

    def losses(self, batch: FrameBatch) -> dict[str, Tensor]:
        depth, motion, optics = (
            self._depth(batch),
            self.motion(batch),
            self.networks[1].optics(batch.optics),
        )
        with torch.autocast(depth.device.type, enabled=False):  # 8 bits cannot place a pixel
            images, has_point = as_planes(batch.images).contiguous() / 255, batch.point_depths > 0
            terms: dict[str, Tensor] = defaultdict(lambda: depth.new_zeros(()))
            terms["smoothness"] = smoothness_loss(images, depth, motion.residual)
            terms["points"] = masked_mean(
                (depth / batch.point_depths.clamp(min=1e-3)).log().abs(), has_point
            )
            level = images, depth, motion, optics
            for scale in range(_SCALES):
                level = halved(*level) if scale else level
                for name, loss in consistency_losses(*level).items():
                    terms[name] = terms[name] + loss / _SCALES
        return {name: getattr(self._weights, name) * loss for name, loss in terms.items()}

    def motion(self, batch: FrameBatch) -> Motion:
        planes, mobile = as_planes(batch.images), batch.mobile if self._has_residual else None
        return self.networks[1](planes, partners(planes), batch.guesses, mobile, self._freedom)

    def picture(self, batch: FrameBatch) -> Array:
        return np.vstack(
            [
                batch.images[0].cpu().numpy(),
                draw_scalars(1 / self._depth(batch)[0, 0].cpu().numpy()),
            ]
        )

    def _depth(self, batch: FrameBatch) -> Tensor:
        depth = self.networks[0](batch.altered)
        return torch.where(batch.mirrored[:, None, None, None], depth.flip(3), depth)
