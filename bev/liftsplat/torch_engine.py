"""Running the network with PyTorch."""

import torch

from bev.arrays import Array
from bev.liftsplat.engine import Outputs
from bev.liftsplat.network import LiftSplat, Views
from bev.liftsplat.splat import Table
from bev.liftsplat.virtual_cameras import FrustumGeometry
from bev.nn.devices import pick_device
from bev.nn.memory import keep_freed_memory
from bev.nn.speed_up import rewrite_wide_layers


class TorchEngine:
    """Takes the network over: it can no longer be trained."""

    def __init__(self, network: LiftSplat, device: str | None = None) -> None:
        self._device = pick_device(device)
        network.to(self._device).eval().fold()
        if self._device.type == "cpu":
            rewrite_wide_layers(network)
            keep_freed_memory()
        self.network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.templates = None if network.shoot is None else network.shoot.templates.cpu().numpy()

    @torch.inference_mode()
    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> Outputs:
        pixels, ray_features = (
            torch.as_tensor(each, device=self._device) for each in (images, frustums.ray_features)
        )
        maps, _ = self.network(Views(pixels, ray_features, Table.of(frustums.table, self._device)))
        probabilities, shoot = (
            maps.logits[0].contiguous().sigmoid().cpu().numpy(),
            self.network.shoot,
        )
        if shoot is None:
            return Outputs(probabilities)
        scores = (
            None
            if ego_state is None
            else shoot(maps.cost, maps.cost.new_tensor(ego_state[None]))[0].cpu().numpy()
        )
        return Outputs(probabilities, maps.cost[0, 0].cpu().numpy(), scores)

    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None:
        pixels = torch.as_tensor(images, device=self._device)
        rays = torch.as_tensor(frustums.ray_features, device=self._device)
        with torch.inference_mode():
            return self.network.lift(pixels, rays).depth_logits.softmax(dim=3).cpu().numpy()
