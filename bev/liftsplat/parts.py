"""Putting a network together, from our parts and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from bev.errors import InputError
from bev.io.user_code import import_object
from bev.liftsplat.config import ModelConfig
from bev.liftsplat.decode import FastDecoder, PaperDecoder
from bev.liftsplat.heads import MAP, PLAN, Head, MapHead, PlanHead, Tensors
from bev.liftsplat.lift import FastLift, Lift
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LIFT, LiftSplat
from bev.liftsplat.own_parts import OwnDecoder, OwnLift
from bev.liftsplat.paper_lift import PaperLift
from bev.nn.speed_up import fold_batch_norms, rewrite_wide_layers

Loss = Callable[[dict[str, Tensors], dict[str, Tensors]], Tensor | Tensors]
LOSS = "loss"
_TRIAL_GRID = (16, 16)


@dataclass(frozen=True)
class Parts:
    """The user's own parts of a network. What is not given is the preset's.

    Weights record which parts were the user's, but never the code, so opening them needs it again.

    lift: `lift(config.model)` makes a module from (views, 3, height, width) normalised images to
        (views, bins + channels, height / stride, width / stride): depth logits, then features.
        Or it makes a `Lift`, which also gets the rays.
    decoder: `decoder(inputs, outputs)` makes a module from (frames, inputs, rows, columns) to
        (frames, outputs, rows, columns).
    heads: by name, what makes each further `Head`.
    loss: `loss(outputs, targets)`, both by head. It gives one more term, or terms by name, which
        replace ours of the same name.
    """

    lift: Callable[[ModelConfig], nn.Module] | None = None
    decoder: Callable[[int, int], nn.Module] | None = None
    heads: Mapping[str, Callable[[], Head]] = field(default_factory=dict)
    loss: Loss | None = None

    def __post_init__(self) -> None:
        for name, maker in {"lift": self.lift, "decoder": self.decoder, **self.heads}.items():
            if isinstance(maker, nn.Module):
                raise InputError(f"Parts: give the class of the {name}, not an instance of it")
        if isinstance(self.loss, type):
            raise InputError("Parts: the loss is a function of (outputs, targets), not a class")
        for name in self.heads:
            if name in (LIFT, MAP, PLAN) or not name.isidentifier() or hasattr(nn.ModuleDict, name):
                raise InputError(f"Parts: '{name}' cannot name a head; choose another word")

    @classmethod
    def of(cls, parts: "Parts | str | None") -> "Parts":
        """From what a command or a caller gave, which may be `FILE.py:NAME`."""
        found: Any = import_object(parts) if isinstance(parts, str) else parts or cls()
        if not isinstance(found, cls):
            raise InputError(f"{parts} is not a bev.Parts, such as Parts(decoder=MyDecoder)")
        return found

    @property
    def names(self) -> tuple[str, ...]:
        """Of those that are given. Opening a network takes all but the loss."""
        replaced = [name for name in ("lift", "decoder", LOSS) if getattr(self, name)]
        return (*replaced, *(f"head {name}" for name in self.heads))

    def only(self, names: tuple[str, ...]) -> "Parts":
        """Those of `names` that are here, with the heads in that order."""
        heads = [name.removeprefix("head ") for name in names if name.startswith("head ")]
        return Parts(
            self.lift if "lift" in names else None,
            self.decoder if "decoder" in names else None,
            {name: self.heads[name] for name in heads if name in self.heads},
            self.loss,
        )


OUR_PARTS = Parts()


@dataclass(frozen=True)
class _Preset:
    """The lift and the decoder that a value of `model.network` stands for."""

    lift_class: type[Lift]
    lift: Callable[[ModelMetadata, bool], Lift]
    decoder: Callable[[ModelConfig, int], nn.Module]


_PRESETS = {
    "fast": _Preset(
        FastLift,
        lambda of, pretrained: FastLift(of.config.model, len(of.table), of.image.size, pretrained),
        lambda model, outputs: FastDecoder(model.channels, outputs, model.bev_widths),
    ),
    "lss": _Preset(
        PaperLift,
        lambda of, pretrained: PaperLift(of.config.model, pretrained),
        lambda model, outputs: PaperDecoder(model.channels, outputs),
    ),
}


def build_network(
    metadata: ModelMetadata, parts: Parts = OUR_PARTS, pretrained: bool = False
) -> LiftSplat:
    """`pretrained` downloads our backbone's weights. All else starts at random."""
    model = metadata.config.model
    preset = _PRESETS[model.network]
    with torch.random.fork_rng(
        devices=[]
    ):  # only to count; they are made last, for the seed's sake
        outputs = sum(head.channels for head in build_heads(metadata, parts).values())

    if parts.lift:
        lift: Lift = OwnLift(parts.lift(model), model)
    else:
        lift = _channels_last(preset.lift(metadata, pretrained))
    if parts.decoder:
        decoder: nn.Module = OwnDecoder(parts.decoder(model.channels, outputs), outputs)
    else:
        decoder = _channels_last(preset.decoder(model, outputs))
    heads = build_heads(metadata, parts)
    network = LiftSplat(lift, decoder, heads, metadata.config.grid, model.pooling)
    if any(map(nn.parameter.is_lazy, network.parameters())):
        raise InputError("Parts: a lazy module could not be opened again; give its input size")
    return network


def build_heads(metadata: ModelMetadata, parts: Parts = OUR_PARTS) -> dict[str, Head]:
    config = metadata.config
    heads: dict[str, Head] = {MAP: MapHead(metadata.table, config.loss)}
    if metadata.learned.templates:
        heads[PLAN] = PlanHead(metadata.learned.templates, config.grid, config.loss)
    for name, make in parts.heads.items():
        heads[name] = make()
        if not isinstance(heads[name], Head):
            raise InputError(f"Parts: head '{name}' must be a subclass of bev.liftsplat.Head")
    return heads


def learns_from_boxes(metadata: ModelMetadata, parts: Parts = OUR_PARTS) -> bool:
    """Whether the lift's pixels get labels from the map's."""
    return bool(parts.lift) or _PRESETS[metadata.config.model.network].lift_class.learns_from_boxes


def rewrite_for_inference(
    network: LiftSplat, metadata: ModelMetadata, wide_layers: bool, winograd: bool = True
) -> None:
    """Fold our parts' batch norms and, for a CPU, rewrite their wide layers. Training then ends.

    The user's parts stay as they are: nothing tells whether these rewrites suit their code.
    """
    model = metadata.config.model
    width, height = metadata.image.size
    images = torch.zeros(1, 3, height, width)
    ray_features = torch.ones(1, 3, height // model.stride, width // model.stride)
    pillars = torch.zeros(1, model.channels, *_TRIAL_GRID)
    network.eval()
    for part, example in ((network.lift, (images, ray_features)), (network.decoder, (pillars,))):
        if isinstance(part, (OwnLift, OwnDecoder)):
            continue
        fold_batch_norms(part, *example)
        if wide_layers:
            rewrite_wide_layers(part, winograd)
        _channels_last(part)


def _channels_last(module: Any) -> Any:
    return module.to(memory_format=torch.channels_last)
