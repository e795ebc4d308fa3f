"""The map expansion of the nuScenes layout."""

from pathlib import Path

import msgspec
import numpy as np

from bev.arrays import Array
from bev.documents import read_json
from bev.errors import InputError
from bev.geometry.road_map import MapLayer


class _Node(msgspec.Struct, gc=False):
    token: str
    x: float
    y: float


class _Line(msgspec.Struct):
    token: str = ""
    node_tokens: list[str] = []


class _Polygon(msgspec.Struct):
    token: str
    exterior_node_tokens: list[str]
    holes: list[_Line] = []


class _Area(msgspec.Struct):
    polygon_tokens: list[str]


class _Divider(msgspec.Struct):
    line_token: str


class _Expansion(msgspec.Struct):
    node: list[_Node]
    polygon: list[_Polygon] = []
    line: list[_Line] = []
    drivable_area: list[_Area] = []
    road_divider: list[_Divider] = []
    lane_divider: list[_Divider] = []


def read_map(path: Path) -> dict[str, MapLayer]:
    """`drivable` and `lane`, where the file has any."""
    expansion = read_json(path, _Expansion)
    nodes = {node.token: (node.x, node.y) for node in expansion.node}
    polygons = {polygon.token: polygon for polygon in expansion.polygon}
    lines = {line.token: line for line in expansion.line}

    def shapes(token_lists: list[list[str]], fewest: int) -> list[Array]:
        return [np.array([nodes[token] for token in tokens]) for tokens in token_lists if len(tokens) >= fewest]

    try:
        areas = [polygons[token] for area in expansion.drivable_area for token in area.polygon_tokens]
        outlines = shapes([area.exterior_node_tokens for area in areas], 3)
        holes = shapes([hole.node_tokens for area in areas for hole in area.holes], 3)
        dividers = shapes(
            [lines[row.line_token].node_tokens for row in expansion.road_divider + expansion.lane_divider], 2
        )
    except KeyError as error:
        raise InputError(f"{path}: token {error} is used but never defined") from None
    layers = {"drivable_area": MapLayer.of_areas(outlines, holes)} if outlines else {}
    return layers | ({"lane_divider": MapLayer.of_lines(dividers)} if dividers else {})
