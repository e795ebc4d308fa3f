"""Typed configs, from presets, YAML files and `key=value` overrides."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from bev.errors import InputError, concerning, unknown
from bev.io.documents import convert, parse_yaml, read_yaml

Count = Annotated[int, Meta(ge=1, le=4096)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
C = TypeVar("C", bound=Struct)

_Place = tuple[dict[str, Any], str]  # of a value in a document: its section, and its name there


def shipped(name: str) -> Path:
    """A file that is installed with the package."""
    return Path(str(files("bev.configs") / name))


def presets(prefix: str = "") -> list[str]:
    """The presets' names. Those of another system than lift-splat are stored as PREFIX + NAME."""
    folder = shipped("fast.yaml").parent
    names = [path.stem.removeprefix(prefix) for path in folder.glob(f"{prefix}*.yaml")]
    return sorted(name for name in names if "-" not in name)


def load_recipe(
    defaults: C, source: str | Path | None, overrides: Sequence[str] = (), prefix: str = ""
) -> C:
    """Any system's config.

    Args:
        defaults: A key that `source` leaves out keeps its value here.
        source: A preset's name or a YAML file.
        overrides: Each is `key=value`.
        prefix: Of the system's preset files.
    """
    if source is None:
        return override(defaults, overrides)
    path = shipped(f"{prefix}{source}.yaml") if str(source) in presets(prefix) else Path(source)
    if not path.is_file() and not path.suffix and presets(prefix):
        raise unknown("preset", str(source), presets(prefix))
    document = read_yaml(path)
    with concerning(path):
        if document is None:
            raise InputError("the file is empty")
        config = convert(_merged(as_document(defaults), document), type(defaults))
    return override(config, overrides)


def as_document(config: Struct) -> dict[str, Any]:
    """The config as dictionaries, lists and scalars."""
    return msgspec.json.decode(msgspec.json.encode(config))


def _merged(defaults: Any, given: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _merged(defaults.get(key), value) for key, value in given.items()}


def override(config: C, overrides: Sequence[str]) -> C:
    """The config with each `key=value` applied, and checked again."""
    document = as_document(config)
    entries = dict(_entries(document))
    for text in overrides:
        key, separator, value = (part.strip() for part in text.partition("="))
        if not separator:
            raise InputError(f"'{text}' is not an override; write key=value, as in train.steps=100")
        entries |= _class_entry(document, key)
        if key not in entries:
            last_word = key.rpartition(".")[2]
            namesakes = [known for known in entries if known.rpartition(".")[2] == last_word]
            raise unknown("key", key, namesakes or entries)
        section, name = entries[key]
        if isinstance(section[name], list) and not value.startswith("["):
            value = f"[{value}]"
        with concerning(key):
            section[name] = value if isinstance(section[name], str) else parse_yaml(value)
    return convert(document, type(config))


def _class_entry(document: dict[str, Any], key: str) -> dict[str, _Place]:
    """`class_table.NAME.FIELD` makes its own place, since the names are the user's."""
    path, _, field = key.rpartition(".")
    section, _, name = path.partition(".")
    blank: dict[str, Any] = {"role": "", "categories": [], "layers": []}
    if section != "class_table" or section not in document or not name or field not in blank:
        return {}
    definition = document[section].setdefault(name, {})
    definition[field] = blank[field]
    return {key: (definition, field)}


def _entries(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, _Place]]:
    """Each dotted key, and where its value is."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, (section, name)
