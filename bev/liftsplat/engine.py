"""What runs a network: PyTorch or onnxruntime."""

from typing import Protocol

from bev.arrays import Array
from bev.liftsplat.virtual_cameras import FrustumGeometry


class Engine(Protocol):
    """It takes one frame's (views, height, width, 3) RGB uint8 views, and their frustums."""

    templates: Array | None  # (templates, waypoints, 2), for a network that plans

    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> dict[str, Array]:
        """`probs`; `cost` and, with an ego state, `template_scores`; and the user's heads'."""

    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None:
        """(views, rows, columns, bins), if the engine can tell."""
