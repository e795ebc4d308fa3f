"""The map expansion of the nuScenes layout."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice
from bev.geometry.road_map import MapLayer
from bev.io.documents import read_json
from bev.structures.classes import MAP_LAYER_ROLES
from bev.structures.frame import LINE_LAYERS

# In version 1.3, the largest polygon of Queenstown and of Holland Village has the token null.
Token = str | None
R = TypeVar("R")

_CITIES = (
    "boston-seaport",
    "singapore-hollandvillage",
    "singapore-onenorth",
    "singapore-queenstown",
)
# Where the devkit wants it; where its archive lands when unpacked elsewhere; and the
# place before version 1.3.
_FOLDERS = (
    "maps/expansion",
    "expansion",
    "maps/*/expansion",
    "*/expansion",
    "v[0-9]*/maps/expansion",
    "maps",
)
_RING_CORNERS = 3
_LINE_POINTS = 2


class _Node(msgspec.Struct, gc=False):
    token: Token
    x: float
    y: float


class _Line(msgspec.Struct, gc=False):
    token: Token = None
    node_tokens: list[Token] = []


class _Polygon(msgspec.Struct, gc=False):
    token: Token
    exterior_node_tokens: list[Token]
    holes: list[_Line] = []


class _Record(msgspec.Struct, gc=False):
    """A row of any layer, which has one of these fields."""

    polygon_tokens: list[Token] = []
    polygon_token: Token | msgspec.UnsetType = msgspec.UNSET
    line_token: Token | msgspec.UnsetType = msgspec.UNSET


class _Contents(NamedTuple):
    layers: tuple[str, ...] = ()
    is_outdated: bool = False


class _Expansion:
    """One file, each of whose tables is decoded when it is needed.

    As in the devkit, a repeated token names its last row.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tables = read_json(path, dict[str, msgspec.Raw])

    @property
    def is_first_version(self) -> bool:
        return "version" not in self._tables and "canvas_edge" in self._tables

    def has_shapes(self, layer: str) -> bool:
        try:
            return next(self._shapes(layer), None) is not None
        except InputError:
            return True  # the fault stops only a run that draws this layer

    def layer(self, name: str) -> MapLayer:
        shapes = list(self._shapes(name))
        outlines = [self._points(outline) for outline, *_ in shapes]
        if name in LINE_LAYERS:
            return MapLayer.of_lines(outlines)
        holes = [self._points(hole) for _, *holes in shapes for hole in holes]
        cut_from = np.repeat(np.arange(len(shapes)), [len(rings) - 1 for rings in shapes])
        return MapLayer.of_areas(outlines, holes, cut_from)

    def _shapes(self, layer: str) -> Iterator[list[list[Token]]]:
        """The nodes of each line, or of each polygon's outline and holes, if enough to draw."""
        if layer in LINE_LAYERS:
            for line in self._used_by(layer, self._lines):
                if len(line.node_tokens) >= _LINE_POINTS:
                    yield [line.node_tokens]
            return
        for polygon in self._used_by(layer, self._polygons):
            if len(polygon.exterior_node_tokens) >= _RING_CORNERS:
                rings = (hole.node_tokens for hole in polygon.holes)
                holes = [ring for ring in rings if len(ring) >= _RING_CORNERS]
                yield [polygon.exterior_node_tokens, *holes]

    def _used_by(self, layer: str, shapes: dict[Token, R]) -> Iterator[R]:
        """Each shape once: all 676 road blocks of Queenstown name the same polygon."""
        tokens: list[Token | msgspec.UnsetType] = []
        for record in self._rows(layer, _Record):
            if layer in LINE_LAYERS:
                tokens.append(record.line_token)
            else:
                tokens += [*record.polygon_tokens, record.polygon_token]
        for token in dict.fromkeys(token for token in tokens if token is not msgspec.UNSET):
            if token in shapes:
                yield shapes[token]
            elif token:
                raise self._undefined(f"{layer} refers to token {token}")

    def _points(self, tokens: list[Token]) -> Array:
        try:
            return np.array([self._nodes[token] for token in tokens])
        except KeyError as error:
            raise self._undefined(f"a shape refers to node {error}") from None

    @cached_property
    def _nodes(self) -> dict[Token, tuple[float, float]]:
        return {node.token: (node.x, node.y) for node in self._rows("node", _Node)}

    @cached_property
    def _lines(self) -> dict[Token, _Line]:
        return {line.token: line for line in self._rows("line", _Line)}

    @cached_property
    def _polygons(self) -> dict[Token, _Polygon]:
        return {polygon.token: polygon for polygon in self._rows("polygon", _Polygon)}

    def _rows(self, table: str, row: type[R]) -> list[R]:
        text = self._tables.get(table, b"[]")
        try:
            return msgspec.json.decode(text, type=list[row], strict=False)  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: {table}: {error}") from None

    def _undefined(self, reference: str) -> InputError:
        return InputError(
            f"{self._path}: {reference}, which is never defined; unpack the map expansion again"
        )


class CityMap(Mapping[str, MapLayer]):
    """The layers of one location that have any shape. Each is built on first use."""

    def __init__(self, root: Path, location: str) -> None:
        self._root = root
        self._location = location
        self._layers: dict[str, MapLayer] = {}
        self._reported = False

    def __getitem__(self, name: str) -> MapLayer:
        if name not in self._layers:
            if self._path is None or name not in self:
                raise KeyError(name)
            # Parsed anew for each layer: the tokens take far more memory than the shapes, in
            # every loader process.
            self._layers[name] = _Expansion(self._path).layer(name)
        return self._layers[name]

    def __contains__(self, name: object) -> bool:
        return name in self._contents.layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.layers)

    def __len__(self) -> int:
        return len(self._contents.layers)

    def report_faults(self) -> None:
        """Say, once, if the file is missing or outdated. Lyft and T4 have none to miss."""
        if self._reported:
            return
        self._reported = True
        folder = self._root / _FOLDERS[0]
        if self._path is None and (self._location in _CITIES or folder.is_dir()):
            notice(
                f"{folder / self._location}.json is missing, so the frames from there have no "
                f"map labels. Unpack the map expansion into {folder.parent}."
            )
        elif self._contents.is_outdated:
            notice(
                f"{self._path} is version 1.0, in which some scenes are off the road. "
                "Download version 1.3."
            )

    @cached_property
    def _path(self) -> Path | None:
        for pattern in _FOLDERS:
            for folder in sorted(self._root.glob(pattern), reverse=True):
                path = folder / f"{self._location}.json"
                if path.is_file():
                    return path
        return None

    @cached_property
    def _contents(self) -> _Contents:
        if self._path is None:
            return _Contents()
        expansion = _Expansion(self._path)
        layers = tuple(filter(expansion.has_shapes, MAP_LAYER_ROLES))
        return _Contents(layers, is_outdated=expansion.is_first_version)
