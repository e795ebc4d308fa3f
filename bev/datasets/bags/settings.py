"""The file that answers what a bag leaves open."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from bev.io.documents import read_typed

SHARED_SETTINGS = "bags.yaml"
NO_ODOMETRY = "none"


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """What the user says about a bag.

    Attributes:
        cameras: the image topic of each camera to use, by its name.
        base_frame: the ego's frame in tf.
        odometry: the topic that has the poses, `/tf`, or `none`.
        stamps: which times the messages go by: their `header`'s, or when they were `recorded`.
        bits: how many of a 16-bit image's bits its sensor fills.
    """

    cameras: dict[str, str] = {}
    base_frame: str = ""
    odometry: str = ""
    stamps: Literal["", "header", "recorded"] = ""
    bits: Annotated[int, msgspec.Meta(ge=8, le=16)] | None = None


def settings_files(bag: Path) -> list[Path]:
    """The bag's own, and then that of all the bags in its folder."""
    bag = bag if bag.name not in ("", "..") else bag.resolve()
    return [bag.with_name(f"{bag.name}.yaml"), bag.with_name(SHARED_SETTINGS)]


def read_settings(bag: Path) -> Settings:
    """From the first of the files that exists."""
    present = list(filter(Path.is_file, settings_files(bag)))
    return read_typed(present[0], Settings) if present else Settings()
