"""Running the network with PyTorch."""

import torch
from torch import Tensor

from bev.arrays import Array
from bev.liftsplat.heads import Ego
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LIFT, LiftSplat, Views
from bev.liftsplat.parts import rewrite_for_inference
from bev.liftsplat.splat import Table
from bev.liftsplat.virtual_cameras import FrustumGeometry
from bev.nn.devices import pick_device


class TorchEngine:
    """Takes the network over: it can no longer be trained."""

    def __init__(
        self, network: LiftSplat, metadata: ModelMetadata, device: str | None = None
    ) -> None:
        self._device = pick_device(device)
        self.network = network.to(self._device)
        rewrite_for_inference(network, metadata, wide_layers=self._device.type == "cpu")
        self.templates = None if network.shoot is None else network.shoot.templates.cpu().numpy()

    @torch.inference_mode()
    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> dict[str, Array]:
        decoded = self.network.predict(self._views(images, frustums, ego_state))
        return {name: tensor.cpu().numpy() for name, tensor in decoded.items()}

    @torch.inference_mode()
    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None:
        lifted = self.network(self._views(images, frustums, None))[LIFT]
        return lifted["depth_logits"].softmax(dim=1).movedim(1, 3).cpu().numpy()

    def _views(self, images: Array, frustums: FrustumGeometry, ego_state: Array | None) -> Views:
        return Views(
            self._tensor(images),
            self._tensor(frustums.ray_features),
            Table.of(frustums.table, self._device),
            None if ego_state is None else Ego(self._tensor(ego_state[None])),
        )

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)
