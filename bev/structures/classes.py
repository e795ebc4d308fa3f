"""The class table: what each layer of a map is drawn from, and what it means to a planner."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from bev.arrays import Array

# obstacle: never driven over. surface: ground that may be driven on. marking: paint on that.
Role = Literal["obstacle", "surface", "marking"]

DEFAULT_CLASSES = ("vehicle", "car", "pedestrian", "drivable", "lane")

# The layers of nuScenes' map expansion.
MAP_LAYER_ROLES: dict[str, Role] = {
    "drivable_area": "surface",
    "road_segment": "surface",
    "road_block": "surface",
    "lane": "surface",
    "lane_connector": "surface",
    "carpark_area": "surface",
    "walkway": "obstacle",
    "ped_crossing": "marking",
    "stop_line": "marking",
    "road_divider": "marking",
    "lane_divider": "marking",
    "traffic_light": "marking",
}

# nuScenes' name for a category, and the plain names that T4, Lyft, KITTI and users give it.
_PLAIN_NAMES = {
    "vehicle.bicycle": "bicycle",
    "vehicle.bicycle.cyclist": "cyclist",
    "vehicle.bus": "bus",
    "vehicle.car": "car",
    "vehicle.construction": "construction_vehicle",
    "vehicle.emergency": "emergency_vehicle",
    "vehicle.emergency.ambulance": "ambulance vehicle.ambulance",
    "vehicle.emergency.fire": "fire_truck vehicle.fire",
    "vehicle.emergency.police": "police_car vehicle.police",
    "vehicle.forklift": "forklift",
    "vehicle.kart": "kart",
    "vehicle.motorcycle": "motorcycle motorbike",
    "vehicle.other_vehicle": "other_vehicle",
    "vehicle.trailer": "trailer",
    "vehicle.trailer.semi_trailer": "semi_trailer",
    "vehicle.tram": "tram",
    "vehicle.truck": "truck",
    "vehicle.truck.tractor_unit": "tractor_unit",
    "vehicle.van": "van",
    "human.pedestrian": "pedestrian person",
    "human.pedestrian.construction_worker": "construction_worker",
    "human.pedestrian.person_sitting": "person_sitting",
    "human.pedestrian.personal_mobility": "personal_mobility",
    "human.pedestrian.police_officer": "police_officer",
    "human.pedestrian.stroller": "stroller",
    "human.pedestrian.wheelchair": "wheelchair",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "cone traffic_cone trafficcone movable_object.traffic_cone",
}
_NUSCENES_FAMILIES = ("vehicle", "human", "movable_object", "static_object", "animal")


def _categories_by_plain_name() -> dict[str, str]:
    categories: dict[str, str] = {}
    for category, names in _PLAIN_NAMES.items():
        categories |= dict.fromkeys(names.split(), category)
    return categories


_CATEGORIES = _categories_by_plain_name()


class ClassDefinition(Struct, frozen=True, omit_defaults=True):
    """A user's entry for the table. What it leaves out follows from the class's name."""

    role: Role | None = None
    categories: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()


class MapClass(Struct, frozen=True):
    """One layer of a map. A label raster of the class's name overrides both of its sources."""

    name: str
    role: Role
    categories: tuple[str, ...] = ()  # of boxes, each with everything under it
    layers: tuple[str, ...] = ()  # of the map expansion

    @property
    def is_flat(self) -> bool:
        """Whether it lies on the ground, so that a ray meets it where the ray meets the ground."""
        return not self.categories and (bool(self.layers) or self.role != "obstacle")

    def covers(self, categories: Iterable[str]) -> Array:
        """(n,) bool: which of these box categories belong to the class."""
        return np.array([self._covers_one(category) for category in categories], bool)

    def _covers_one(self, category: str) -> bool:
        # Between dots, so that only whole words match.
        return any(f".{own}." in f".{category}." for own in self.categories)


ClassTable = tuple[MapClass, ...]


def standard_category(name: str) -> str:
    """A box category as nuScenes would write it. An unknown one is only put in lower case."""
    # T4 has names such as "vehicle.bus (bendy & rigid)".
    words = name.partition("(")[0].lower().replace("-", " ").split()
    name = "_".join(words)
    if name.startswith("pedestrian."):
        return f"human.{name}"
    return _CATEGORIES.get(name, name)


def standard_class(name: str) -> MapClass:
    """What a name means without a definition.

    Anything unknown is an obstacle, so that no planner ignores it.
    """
    key = standard_category(name)
    if key == "drivable":
        return MapClass(name, "surface", layers=("drivable_area",))
    if key == "lane":  # the paper's lane boundaries, and not the map layer of that name
        return MapClass(name, "marking", layers=("road_divider", "lane_divider"))
    if key in MAP_LAYER_ROLES:
        return MapClass(name, MAP_LAYER_ROLES[key], layers=(key,))
    return MapClass(name, "obstacle", categories=(key,))


def is_standard(name: str) -> bool:
    """Whether the name alone tells what the class is."""
    entry = standard_class(name)
    return bool(entry.layers) or entry.categories[0].partition(".")[0] in _NUSCENES_FAMILIES


def class_table(
    names: Iterable[str] = DEFAULT_CLASSES, definitions: Mapping[str, ClassDefinition] | None = None
) -> ClassTable:
    """The table of the named classes, in their order."""
    definitions = definitions or {}
    return tuple(_defined(name, definitions.get(name, ClassDefinition())) for name in names)


def _defined(name: str, definition: ClassDefinition) -> MapClass:
    entry = standard_class(name)
    if definition.categories or definition.layers:
        categories = tuple(map(standard_category, definition.categories))
        roles: set[Role] = {MAP_LAYER_ROLES.get(layer, "obstacle") for layer in definition.layers}
        role = roles.pop() if len(roles) == 1 and not categories else "obstacle"
        entry = MapClass(name, role, categories, definition.layers)
    return replace(entry, role=definition.role or entry.role)


def names_of(table: Iterable[MapClass]) -> tuple[str, ...]:
    return tuple(entry.name for entry in table)
