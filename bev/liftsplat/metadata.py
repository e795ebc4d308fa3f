"""What a weights file says about itself, beside its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

from bev.geometry.rig import Rig
from bev.io.documents import convert
from bev.io.metadata import stamp, unstamp
from bev.liftsplat.config import Config
from bev.structures.classes import ClassTable

# Version 1 has no `simulated_only`. This is how its `sim` weights and their exports describe their data.
_VERSION_1_SIM = "simtrain, split 'all', 5460 frames"


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    config: Config
    rig: Rig  # the first that training saw
    trained_on: str
    exported_for: Rig | None = None  # or otherwise meant as the default
    simulated_only: bool = False  # it knows only the simulator's pictures, and refuses photographs

    @property
    def default_rig(self) -> Rig:
        return self.exported_for or self.rig

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    @property
    def table(self) -> ClassTable:
        return self.config.table

    def entries(self) -> dict[str, str]:
        """Text entries for a safetensors or an ONNX file."""
        entries = {
            "config": self.config,
            "classes": self.classes,
            "class_table": self.table,
            "grid": self.config.grid,
        }
        rigs = {"training_rig": self.rig.to_document(), "rig": self.default_rig.to_document()}
        return stamp(
            "liftsplat", self.trained_on, **entries, **rigs, simulated_only=self.simulated_only
        )

    @classmethod
    def from_entries(cls, metadata: Mapping[str, str]) -> "ModelMetadata":
        config, *rigs = unstamp(metadata, "liftsplat", "config", "training_rig", "rig")
        training_rig, rig = map(Rig.from_document, rigs)
        trained_on = metadata.get("trained_on", "")
        simulated_only = metadata.get("simulated_only") == "true" or trained_on == _VERSION_1_SIM
        return cls(convert(config, Config), training_rig, trained_on, rig, simulated_only)
