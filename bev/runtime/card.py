"""What a weights file says about itself, beside its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from bev.classes import ClassTable
from bev.documents import convert
from bev.errors import InputError
from bev.geometry.rig import Rig
from bev.runtime.config import Config

FORMAT_VERSION = 2
# Version 1 has no `simulated_only`. This is how its `sim` weights and their exports describe their data.
_VERSION_1_SIM = "simtrain, split 'all', 5460 frames"


@dataclass(frozen=True, eq=False)
class Card:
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

    def metadata(self) -> dict[str, str]:
        """Text entries for a safetensors or an ONNX file."""
        entries = {"config": self.config, "classes": self.classes, "class_table": self.table, "grid": self.config.grid}
        rigs = {"training_rig": self.rig.to_document(), "rig": self.default_rig.to_document()}
        return stamp("liftsplat", self.trained_on, **entries, **rigs, simulated_only=self.simulated_only)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Card":
        config, *rigs = unstamp(metadata, "liftsplat", "config", "training_rig", "rig")
        training_rig, rig = map(Rig.from_document, rigs)
        trained_on = metadata.get("trained_on", "")
        simulated_only = metadata.get("simulated_only") == "true" or trained_on == _VERSION_1_SIM
        return cls(convert(config, Config), training_rig, trained_on, rig, simulated_only)


def stamp(kind: str, trained_on: str, **entries: Any) -> dict[str, str]:
    """The metadata that every kind of model carries, and its own entries as JSON."""
    encoded = {name: msgspec.json.encode(value).decode() for name, value in entries.items()}
    return {"format_version": str(FORMAT_VERSION), "kind": kind, "trained_on": trained_on, **encoded}


def unstamp(metadata: Mapping[str, str], kind: str, *names: str) -> list[Any]:
    version = metadata.get("format_version", "")
    if not version.isdecimal() or "kind" not in metadata:
        raise InputError("this file was not written by bev: it has no format version")
    if int(version) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this bev reads ({FORMAT_VERSION}); upgrade bev")
    if metadata["kind"] != kind:
        raise InputError(f"this is a {metadata['kind']} model, and a {kind} model is needed here")
    try:
        return [msgspec.json.decode(metadata[name]) for name in names]
    except (KeyError, msgspec.DecodeError) as error:
        raise InputError(f"the metadata is damaged ({error})") from None
