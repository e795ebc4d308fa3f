"""The settings of the training loop."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bev.io.configs import Amount, Count, Positive, Share, Whole


class TrainConfig(Struct, frozen=True):
    """The `train` section of every system's config."""

    steps: Whole = 20_000  # the budget, unless `minutes` is set
    minutes: Amount = 0.0
    batch_size: Count = 4  # of a step, over all devices
    device_batch: Count = 8  # the most samples on a device at once; a larger share is accumulated
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: Positive = 2e-3
    backbone_pace: Share = 1.0  # the backbone's learning-rate multiplier
    # Fitted to the budget. Cosine warms up and decays to 0; halving is FlowNet's.
    schedule: Literal["cosine", "halving", "constant"] = "cosine"
    weight_decay: Amount = 0.02
    clip: Amount = 5.0  # the largest gradient norm; 0 for none
    # auto: bfloat16 where the hardware has it.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: Whole | None = None  # loader processes; by default, what the cores allow
    compile: bool = False  # torch.compile the network, which needs a C++ compiler and takes minutes
    save_minutes: Amount = 5.0
    # In steps. The best weights so far are kept beside the last.
    validate_every: Annotated[int, Meta(ge=1)] = 5000
