"""What runs a network: PyTorch or onnxruntime."""

from typing import NamedTuple, Protocol

from bev.arrays import Array
from bev.liftsplat.virtual_cameras import FrustumGeometry


class Outputs(NamedTuple):
    probs: Array
    cost: Array | None = None
    template_scores: Array | None = None


class Engine(Protocol):
    templates: Array | None

    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> Outputs: ...

    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None: ...
