"""The user's modules inside our network: plain contiguous tensors in, and checked shapes out."""

from torch import Tensor, nn

from bev.errors import InputError
from bev.liftsplat.config import ModelConfig
from bev.liftsplat.lift import Lift
from bev.nn.images import Normalise


class OwnLift(Lift):
    """A `Lift` of the user's, or any module of images alone."""

    def __init__(self, module: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.module = module
        self._config = config
        self.uses_rays = isinstance(module, Lift) and module.uses_rays
        if isinstance(module, Lift):
            self.float_layers = tuple(f"module.{name}" for name in module.float_layers)

    def normalisation(self) -> Normalise:
        return self.module.normalisation() if isinstance(self.module, Lift) else Normalise()

    def point_weights(self, depth_logits: Tensor, axis: int) -> Tensor:
        if isinstance(self.module, Lift):
            return self.module.point_weights(depth_logits, axis)
        return super().point_weights(depth_logits, axis)

    def forward(self, images: Tensor, ray_features: Tensor | None) -> dict[str, Tensor]:
        config = self._config
        views, _, height, width = images.shape
        pixels = (height // config.stride, width // config.stride)
        if isinstance(self.module, Lift):
            rays = None if ray_features is None else ray_features.contiguous()
            lifted = self.module(images.contiguous(), rays)
        else:
            both = self.module(images.contiguous())
            _require_shape("lift", both, (views, config.bins + config.channels, *pixels))
            lifted = {"depth_logits": both[:, : config.bins], "features": both[:, config.bins :]}
        for name, channels in {"depth_logits": config.bins, "features": config.channels}.items():
            if not isinstance(lifted, dict) or name not in lifted:
                raise InputError("your Lift must give a dict with `depth_logits` and `features`")
            _require_shape(f"lift's `{name}`", lifted[name], (views, channels, *pixels))
        return {name: tensor.float() for name, tensor in lifted.items()}


class OwnDecoder(nn.Module):
    """Any module that keeps the grid's size."""

    def __init__(self, module: nn.Module, outputs: int) -> None:
        super().__init__()
        self.module = module
        self._outputs = outputs

    def forward(self, pillars: Tensor) -> Tensor:
        frames, _, rows, columns = pillars.shape
        maps = self.module(pillars.contiguous())
        _require_shape("decoder", maps, (frames, self._outputs, rows, columns))
        return maps


def _require_shape(part: str, tensor: object, expected: tuple[int, ...]) -> None:
    given = tuple(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
    if given != expected:
        raise InputError(f"your {part} must give a tensor of shape {expected}, and gave {given}")
