"""The text entries that every weights file and export carries."""

from collections.abc import Mapping
from typing import Any

import msgspec

from bev.errors import InputError

FORMAT_VERSION = 2


def stamp(kind: str, trained_on: str, **entries: Any) -> dict[str, str]:
    """The metadata that every kind of model carries, and its own entries as JSON."""
    encoded = {name: msgspec.json.encode(value).decode() for name, value in entries.items()}
    return {
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "trained_on": trained_on,
        **encoded,
    }


def unstamp(metadata: Mapping[str, str], kind: str, *names: str) -> list[Any]:
    """The entries `names`, decoded. Refuses another kind of model, and a newer format."""
    version = metadata.get("format_version", "")
    if not version.isdecimal() or "kind" not in metadata:
        raise InputError("this file was not written by bev: it has no format version")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"format version {version} is newer than this bev reads ({FORMAT_VERSION}); upgrade bev"
        )
    if metadata["kind"] != kind:
        raise InputError(f"this is a {metadata['kind']} model, and a {kind} model is needed here")
    try:
        return [msgspec.json.decode(metadata[name]) for name in names]
    except (KeyError, msgspec.DecodeError) as error:
        raise InputError(f"the metadata is damaged ({error})") from None
