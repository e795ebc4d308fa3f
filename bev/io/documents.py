"""Reading the YAML and JSON that people write, into typed structs."""

import codecs
import re
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
import yaml

from bev.errors import InputError, concerning, unknown

T = TypeVar("T")
MAX_TEXT_BYTES = 4 << 20


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert: YAML 1.1 would read `010` as 8 and `no` as false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: '{key.value}' is given twice"
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_mapping)


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path}: over the {MAX_TEXT_BYTES >> 20} MB limit for text; is it the right file?"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(
            text.replace("\N{NO-BREAK SPACE}", " "), _Loader
        )  # as pasted from a web page
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    with concerning(path):
        return parse_yaml(text)


def read_typed(path: Path, schema: type[T]) -> T:
    document = read_yaml(path)
    with concerning(path):
        if document is None:
            raise InputError("the file is empty")
        return convert(document, schema)


def to_yaml(document: Any) -> bytes:
    plain = msgspec.json.decode(msgspec.json.encode(document))
    return yaml.safe_dump(
        plain, sort_keys=False, default_flow_style=None, allow_unicode=True
    ).encode()


def read_json(path: Path, schema: type[T]) -> T:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except msgspec.DecodeError as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        near = content[max(int(place[1]) - 40, 0) : int(place[1]) + 12] if place else b""
        excerpt = f" near `{' '.join(near.decode(errors='replace').split())}`" if near else ""
        raise InputError(f"{path}: {error}{excerpt}") from None


def convert(document: Any, schema: type[T]) -> T:
    """Check a parsed document against a struct; a mistyped key gets a suggestion."""
    info = msgspec.inspect.type_info(schema)
    try:
        return msgspec.convert(_tidied(document, info, ""), schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def _tidied(value: Any, info: msgspec.inspect.Type, where: str) -> Any:
    """Refuse unknown keys, and read numbers as Python does: msgspec rejects `.5`, `1.` and `+1`."""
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
        return {
            key: _tidied(item, info.value_type, f"{where}{key}.") for key, item in value.items()
        }
    if isinstance(info, kinds.LiteralType):
        choices = {str(choice): choice for choice in info.values}
        if str(value) not in choices:
            raise unknown(where.rstrip("."), str(value), choices)
        return choices[str(value)]
    if isinstance(info, kinds.BoolType) and isinstance(value, str):
        return yaml.SafeLoader.bool_values.get(value.lower(), value)
    if isinstance(info, (kinds.FloatType, kinds.IntType)) and isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            raise InputError(
                f"{where.rstrip('.')}: '{value}' is not a number".removeprefix(": ")
            ) from None
    return value
