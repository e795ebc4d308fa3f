"""What a flow model's file says about it."""

from collections.abc import Mapping

from bev.flow.config import FlowConfig, FlowNetConfig
from bev.io.documents import convert
from bev.io.metadata import stamp, unstamp


def flow_metadata(trained_on: str, config: FlowConfig, network: FlowNetConfig) -> dict[str, str]:
    """`config` is as the user gave it. `network` is what was built, which fine-tuning inherits."""
    return stamp("flow", trained_on, config=config, network=network)


def architecture_of(metadata: Mapping[str, str]) -> FlowNetConfig:
    """Format version 1 has it only inside the config."""
    if "network" in metadata:
        return convert(unstamp(metadata, "flow", "network")[0], FlowNetConfig)
    return convert(unstamp(metadata, "flow", "config")[0], FlowConfig).model
