"""What a weights file says about itself, beside its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from bev.geometry.rig import Rig
from bev.io.documents import convert
from bev.io.metadata import stamp, unstamp
from bev.liftsplat.config import Config, ImageConfig
from bev.structures.classes import ClassTable, names_of

# How version 1's `sim` weights and their exports describe their data. They lack `simulated_only`.
_VERSION_1_SIM = "simtrain, split 'all', 5460 frames"


class Learned(Struct, frozen=True):
    """What training found in its data. A config is input only, and inference goes by this."""

    table: ClassTable  # the classes that had labels
    templates: int  # how many were clustered; 0 for a network without a cost map
    image: ImageConfig  # with the views' width and place fitted to the training rigs
    protocol: str  # of the labels, which gives the map its frame

    @classmethod
    def expected_of(cls, config: Config) -> "Learned":
        """If the data has all that the config asks for. Version 1 wrote this into its config."""
        templates = config.templates if config.loss.plan else 0
        return cls(config.table, templates, config.image, config.data.protocol)


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """All that rebuilding a network and feeding it needs, but for the user's own code."""

    config: Config  # as it was given
    rig: Rig  # the first that training saw
    trained_on: str
    exported_for: Rig | None = None  # or otherwise meant as the default
    simulated_only: bool = False  # it knows only the simulator's pictures, and refuses photographs
    own_parts: tuple[str, ...] = ()  # which of its parts are the user's; see `Parts.names`
    findings: Learned | None = field(default=None, kw_only=True)  # None before training

    @property
    def learned(self) -> Learned:
        return self.findings or Learned.expected_of(self.config)

    @property
    def default_rig(self) -> Rig:
        return self.exported_for or self.rig

    @property
    def table(self) -> ClassTable:
        return self.learned.table

    @property
    def classes(self) -> tuple[str, ...]:
        return names_of(self.table)

    @property
    def image(self) -> ImageConfig:
        return self.learned.image

    def as_trained(self) -> Config:
        """The config with what was learned in place of what was asked, for a resume to match."""
        config = self.config
        templates = self.learned.templates
        definitions = config.class_table.items()
        return replace(
            config,
            classes=self.classes,
            class_table={name: each for name, each in definitions if name in self.classes},
            templates=templates or config.templates,
            image=self.image,
            loss=config.loss if templates else replace(config.loss, plan=0.0),
        )

    def entries(self) -> dict[str, str]:
        """Text entries for a safetensors or an ONNX file."""
        return stamp(
            "liftsplat",
            self.trained_on,
            config=self.config,
            learned=self.learned,
            own_parts=self.own_parts,
            simulated_only=self.simulated_only,
            training_rig=self.rig.to_document(),
            rig=self.default_rig.to_document(),
            # Again under plain names, for programs that read an export without bev.
            classes=self.classes,
            class_table=self.table,
            grid=self.config.grid,
        )

    @classmethod
    def from_entries(cls, entries: Mapping[str, str]) -> "ModelMetadata":
        """Of any format version up to ours."""
        trained_on = entries.get("trained_on", "")
        config, rig, default = unstamp(entries, "liftsplat", "config", "training_rig", "rig")
        common = convert(config, Config), Rig.from_document(rig), trained_on
        default_rig = Rig.from_document(default)
        if entries["format_version"] == "1":
            return cls(*common, default_rig, simulated_only=trained_on == _VERSION_1_SIM)
        learned, own_parts, simulated_only = unstamp(
            entries, "liftsplat", "learned", "own_parts", "simulated_only"
        )
        return cls(
            *common,
            default_rig,
            simulated_only=bool(simulated_only),
            own_parts=convert(own_parts, tuple[str, ...]),
            findings=convert(learned, Learned),
        )
