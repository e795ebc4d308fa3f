"""Reading the YAML and JSON that people write, into typed structs."""

import codecs
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
import yaml

from bev.errors import InputError, concerning, unknown

T = TypeVar("T")
MAX_TEXT_BYTES = 4 << 20
# Of the text around a fault in JSON, in bytes:
_QUOTED_BEFORE = 40
_QUOTED_AFTER = 12


def _only_nulls_and_merges(resolvers: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema: YAML 1.1 reads `010` as 8, and `no` as false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: _only_nulls_and_merges(resolvers)
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise InputError(f"line {key.start_mark.line + 1}: '{key.value}' is given twice")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_mapping)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A small UTF-8 file, with or without a byte-order mark."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path}: over the {max_bytes >> 20} MB limit for text; is it the right file?"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str) -> Any:
    """Mappings and lists, whose scalars are still text or None. `convert` gives them types."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    with concerning(path):
        return parse_yaml(text)


def read_typed(path: Path, schema: type[T]) -> T:
    """A YAML file as a struct."""
    document = read_yaml(path)
    with concerning(path):
        if document is None:
            raise InputError("the file is empty")
        return convert(document, schema)


def to_yaml(document: Any) -> bytes:
    """Structs, mappings and lists as UTF-8, with their keys in order."""
    plain = msgspec.json.decode(msgspec.json.encode(document))
    text = yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return text.encode()


def read_json(path: Path, schema: type[T]) -> T:
    """A JSON file of any size as a struct. Keys that the schema lacks are passed over."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}{_excerpt(content, error)}") from None


def read_written_json(path: Path, schema: type[T]) -> T:
    """As `read_json`, for a file that people write: a key that is given twice is a fault."""
    document = read_json(path, schema)
    with concerning(path):
        json.loads(path.read_bytes(), object_pairs_hook=_refuse_doubled_keys)
    return document


def _refuse_doubled_keys(pairs: list[tuple[str, Any]]) -> None:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"'{key}' is given twice")


def convert(document: Any, schema: type[T]) -> T:
    """Check a parsed document against a struct; a mistyped key gets a suggestion."""
    info = msgspec.inspect.type_info(schema)
    try:
        return msgspec.convert(_tidied(document, info, ""), schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def _excerpt(content: bytes, error: msgspec.DecodeError) -> str:
    """The text around the byte that the error names, if it names one."""
    place = re.search(r"\(byte (\d+)\)", str(error))
    if not place:
        return ""
    offset = int(place[1])
    near = content[max(offset - _QUOTED_BEFORE, 0) : offset + _QUOTED_AFTER]
    on_one_line = " ".join(near.decode(errors="replace").split())
    return f" near `{on_one_line}`" if near else ""


def _tidied(value: Any, info: msgspec.inspect.Type, where: str) -> Any:
    """Refuse unknown keys, and read scalars as people write them.

    `info` is the schema of the value. `where` is the keys that lead to it, each with a dot after.
    """
    kinds = msgspec.inspect
    if isinstance(info, kinds.UnionType):
        return None if value is None else _tidied(value, info.types[0], where)
    if isinstance(info, (kinds.StructType, kinds.DataclassType)) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in info.fields}
        for key in value:
            if key not in fields:
                raise unknown("key", f"{where}{key}", [where + name for name in fields])
        return {key: _tidied(item, fields[key], f"{where}{key}.") for key, item in value.items()}
    if isinstance(info, kinds.TupleType) and isinstance(value, list):
        return [_tidied(item, info.item_types[0], where) for item in value]
    if isinstance(info, kinds.CollectionType) and isinstance(value, list):
        return [_tidied(item, info.item_type, where) for item in value]
    if isinstance(info, kinds.DictType) and isinstance(value, dict):
        item_info = info.value_type
        return {key: _tidied(item, item_info, f"{where}{key}.") for key, item in value.items()}
    return _scalar(value, info, where.rstrip("."))


def _scalar(value: Any, info: msgspec.inspect.Type, key: str) -> Any:
    kinds = msgspec.inspect
    if isinstance(info, kinds.LiteralType):
        choices = {str(choice): choice for choice in info.values}
        if str(value) not in choices:
            raise unknown(key, str(value), choices)
        return choices[str(value)]
    if isinstance(info, kinds.BoolType) and isinstance(value, str):
        return yaml.SafeLoader.bool_values.get(value.lower(), value)
    if isinstance(info, (kinds.FloatType, kinds.IntType)) and isinstance(value, str):
        try:
            return float(value)  # msgspec rejects `.5`, `1.` and `+1`
        except ValueError:
            fault = f"'{value}' is not a number"
            raise InputError(f"{key}: {fault}" if key else fault) from None
    return value
