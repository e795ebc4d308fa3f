"""Whether a config continues a stored run."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from bev.errors import notice
from bev.io.configs import as_document

C = TypeVar("C", bound=Struct)

# These say where and how fast a run goes, and not what it learns.
FREE_KEYS = (
    "train.workers",
    "train.device",
    "train.device_batch",
    "train.compile",
    "train.save_minutes",
    "train.validate_every",
    "model.pooling",
)


def changed_keys(stored: Any, given: Any) -> list[str]:
    """A phrase for each key whose change would alter the result."""
    before = dict(_entries(as_document(stored)))
    now = dict(_entries(as_document(given)))
    return [
        f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in before | now
        if key not in FREE_KEYS and before.get(key) != now.get(key)
    ]


def with_defaults_for_added_keys(config: C, stored: dict[str, Any], prefix: str = "") -> C:
    """`config`, with each key that `stored` lacks back at its default.

    A key's default is how bev behaved before it had the key; a preset may since have chosen
    otherwise.
    """
    changes = {}
    for field in msgspec.structs.fields(config):
        value = getattr(config, field.name)
        key = prefix + field.name
        if field.name in stored:
            if isinstance(value, Struct):
                section = stored[field.name]
                changes[field.name] = with_defaults_for_added_keys(value, section, f"{key}.")
            continue
        has_default = field.default is not msgspec.NODEFAULT
        if has_default and value != field.default and key not in FREE_KEYS:
            notice(f"Keeping {key}={field.default}, as this run began.")
            changes[field.name] = field.default
    return msgspec.structs.replace(config, **changes)


def _entries(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
