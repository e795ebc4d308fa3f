"""What the depth and motion networks are trained to do."""

from typing import cast

import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.nn.images import as_planes
from bev.training.task import Task
from bev.videodepth.config import VideoConfig
from bev.videodepth.losses import multiscale_losses, partners, point_loss, smoothness_loss
from bev.videodepth.networks import DepthNet, Motion, MotionNet
from bev.videodepth.samples import FrameBatch
from bev.viz.fields import draw_scalars
from bev.viz.panels import stacked


class VideoTask(Task):
    """Self-supervised depth: each frame is warped onto its partner, by its depth and their motion.

    Args:
        freedom: How far the motion network may stray from the frames' poses: 1 if they are unknown.
        has_masks: The frames say what may move, so that a residual motion can be learned there.
        learns_optics: The intrinsics are unknown too.
    """

    def __init__(
        self, config: VideoConfig, freedom: float, has_masks: bool, learns_optics: bool = False
    ) -> None:
        depth = DepthNet(config.backbone, config.pretrained)
        motion = MotionNet(learns_optics)
        super().__init__(nn.ModuleDict({"depth": depth, "motion": motion}))
        self._weights = config.loss
        self._freedom = freedom
        self._has_residual = has_masks and config.residual_motion

    @property
    def depth_net(self) -> DepthNet:
        return cast(DepthNet, self.network.depth)

    @property
    def motion_net(self) -> MotionNet:
        return cast(MotionNet, self.network.motion)

    def losses(self, batch: FrameBatch) -> dict[str, Tensor]:
        depth = self._depth(batch)
        motion = self.motion(batch)
        optics = self.motion_net.optics(batch.optics)
        with torch.autocast(depth.device.type, enabled=False):  # 8 bits cannot place a pixel
            images = as_planes(batch.images).contiguous() / 255
            terms = {
                "smoothness": smoothness_loss(images, depth, motion.residual),
                "points": point_loss(depth, batch.point_depths),
                **multiscale_losses(images, depth, motion, optics),
            }
        return {name: getattr(self._weights, name) * loss for name, loss in terms.items()}

    def motion(self, batch: FrameBatch) -> Motion:
        """From each frame to its partner."""
        planes = as_planes(batch.images)
        mobile = batch.mobile if self._has_residual else None
        return self.motion_net(planes, partners(planes), batch.guesses, mobile, self._freedom)

    def picture(self, batch: FrameBatch) -> Array:
        inverse_depth = 1 / self._depth(batch)[0, 0].cpu().numpy()
        image = batch.images[0].cpu().numpy()
        return stacked({"Image": image, "Inverse depth": draw_scalars(inverse_depth)})

    def _depth(self, batch: FrameBatch) -> Tensor:
        depth = self.depth_net(batch.altered)
        return torch.where(batch.mirrored[:, None, None, None], depth.flip(3), depth)
