import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import Grid, InputError
from bev.datasets import nuscenes_map
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.nuscenes_map import CityMap
from bev.datasets.opening import open_dataset
from bev.geometry.poses import axis_rotation, planar_pose, transform_planar
from bev.geometry.raster import clip_segments
from bev.geometry.road_map import MapLayer
from bev.geometry.stock_rigs import ring_rig
from bev.sim.world import World
from bev.structures.classes import MAP_LAYER_ROLES, ClassDefinition, class_table, names_of
from bev.structures.frame import IGNORED, Annotations, Frame
from tests.datasets.downloads import Expansion, make_tables, write

LINES = ("road_divider", "lane_divider", "traffic_light")
AREAS = [name for name in MAP_LAYER_ROLES if name not in LINES]
POSES = [(500.3, 700.7, 0.0), (512.1, 688.2, 0.7), (491.9, 704.4, -2.2)]
COARSE = Grid(x=(-20, 20), y=(-16, 16), cell=1.0)
seeds = st.integers(0, 2**32 - 1)


def square(half, x=0.0, y=0.0):
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half + (x, y)


def star(rng, centre, low, high):
    angles = (np.arange(9) + rng.uniform(0, 0.8, 9)) * 2 * np.pi / 9
    ring = centre + rng.uniform(low, high, (9, 1)) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    return ring[:: rng.choice([1, -1])]


def label(layers, names, protocol="exact", world_from_ego=None, grid=None, grid_from_ego=None):
    """These layers together, as one class."""
    frame = Frame("", {}, ring_rig(), np.eye(4) if world_from_ego is None else world_from_ego)
    table = class_table(["it"], {"it": ClassDefinition(layers=tuple(names))})
    grid_from_ego = np.eye(4) if grid_from_ego is None else grid_from_ego
    return (
        draw_labels(
            frame,
            Annotations(map=layers),
            table,
            grid or Grid(),
            PROTOCOLS[protocol],
            grid_from_ego,
        )[0]
        == 1
    )


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A map with every layer and the flaws of version 1.3, through our reader and through the devkit."""
    devkit = pytest.importorskip("nuscenes.map_expansion.map_api")
    rng = np.random.default_rng(0)
    expansion = Expansion(MAP_LAYER_ROLES)
    middle = np.array(POSES[0][:2])
    for layer in AREAS:
        for centre in middle + rng.uniform(-45, 45, (4, 2)):
            expansion.area(layer, star(rng, centre, 12, 25), [star(rng, centre, 3, 7), []])
    expansion.area(None, square(30, *middle), token=None)  # the later null takes this one's place
    expansion.area("drivable_area", square(9, *middle), token=None)
    for _ in range(3):
        expansion.record("road_block", {"polygon_token": None})
    for layer in LINES:
        expansion.line(layer, [])
        for heading in rng.uniform(0, 7, 8):
            along = np.linspace(-rng.uniform(5, 90), rng.uniform(5, 90), 9)
            points = np.column_stack([along, rng.uniform(-30, 30) + 0.001 * along**2])
            expansion.line(layer, transform_planar(planar_pose(*middle, heading), points))
    root = tmp_path_factory.mktemp("map")
    expansion.write(root / "maps/expansion")
    return CityMap(root, "boston-seaport"), devkit.NuScenesMap(str(root), "boston-seaport")


@pytest.mark.parametrize("layer", MAP_LAYER_ROLES)
def test_every_layer_covers_the_cells_in_the_devkits_shapes(both, layer):
    import shapely

    ours, theirs = both
    records = getattr(theirs, layer)
    if layer in LINES:
        shapes = [
            theirs.extract_line(record["line_token"]).buffer(0.5, cap_style="flat")
            for record in records
        ]
    else:
        tokens = [
            token
            for record in records
            for token in record.get("polygon_tokens") or [record["polygon_token"]]
        ]
        shapes = [theirs.extract_polygon(token) for token in tokens]
    pose = planar_pose(*POSES[1])
    centres = np.moveaxis(transform_planar(pose, Grid().centres()), -1, 0)
    expected = shapely.contains_xy(shapely.union_all(shapes), *centres)
    # A line of ours has no wedge where it bends.
    assert iou(label(ours, [layer], "exact", pose), expected) >= (0.995 if layer in LINES else 1)


@pytest.mark.parametrize("protocol", ["lss", "visible"])
def test_lanes_are_the_devkits_mask_under_the_papers_protocols(both, protocol):
    ours, theirs = both
    for x, y, yaw in POSES:
        masks = theirs.get_map_mask((x, y, 100, 100), np.degrees(yaw), list(LINES[:2]), (200, 200))
        expected = masks.any(axis=0).T
        pose = planar_pose(x, y, yaw, 30.0) @ axis_rotation(1, 0.03)
        # Rounding decides which of two cells the devkit ends a line in, where it leaves the grid.
        assert iou(label(ours, LINES[:2], protocol, pose), expected) > 0.97
        assert iou(label(ours, LINES[:2], "exact", pose), expected) < 0.75


def test_lines_inside_the_grid_are_the_devkits_cell_for_cell(both):
    ours, theirs = both
    x, y, yaw = POSES[1]
    wide = Grid(x=(-130, 130), y=(-120, 120))
    expected = theirs.get_map_mask(
        (x, y, 240, 260), np.degrees(yaw), ["lane_divider"], wide.shape[::-1]
    )[0].T
    np.testing.assert_array_equal(
        label(ours, ["lane_divider"], "lss", planar_pose(x, y, yaw), wide), expected > 0
    )


def test_the_devkits_lines_follow_a_mirrored_map():
    layers = {"lane_divider": MapLayer.of_lines([np.array([[-99, 10.2], [99, 10.2]])])}
    mirrored = label(layers, layers, "lss", grid_from_ego=np.diag([1.0, -1, 1, 1]))
    assert np.flatnonzero(mirrored.all(axis=0)).tolist() == [78, 79, 80]


def test_a_tilted_grid_on_a_hill_sees_the_map_in_its_place():
    layers = {"drivable_area": MapLayer.of_areas([square(10)])}
    on_a_hill = planar_pose(0, 0, 0, 200.0) @ axis_rotation(1, 0.03)
    np.testing.assert_array_equal(label(layers, layers, "lss", on_a_hill), label(layers, layers))


def crosses_oddly(ring, points):
    """The textbook ray test."""
    inside = np.zeros(points.shape[:-1], bool)
    x, y = np.moveaxis(points, -1, 0)
    for (x0, y0), (x1, y1) in zip(ring, np.roll(ring, -1, axis=0), strict=True):
        inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


@given(seeds)
def test_bow_ties_and_stray_holes_harm_no_other_polygon(seed):
    rng = np.random.default_rng(seed)
    outlines = list(rng.uniform(-25, 25, (4, 4, 2)))  # about a third of these cross themselves
    holes = list(rng.uniform(-25, 25, (5, 3, 2)))  # they overlap, and stick out
    cut_from = rng.integers(4, size=5)
    centres = COARSE.centres()
    covered = [crosses_oddly(outline, centres) for outline in outlines]
    for hole, polygon in zip(holes, cut_from, strict=True):
        covered[polygon] &= ~crosses_oddly(hole, centres)
    drawn = MapLayer.of_areas(outlines, holes, cut_from).draw(COARSE, np.eye(4))
    np.testing.assert_array_equal(drawn, np.any(covered, axis=0))


@given(seeds)
def test_clipping_keeps_the_length_that_is_inside(seed):
    segments = (
        np.random.default_rng(seed).integers(-6, 16, (20, 2, 2)) + 0.5
    )  # some are upright, level or points
    shares = (np.arange(2000)[:, None, None] + 0.5) / 2000
    points = segments[:, 0] + shares * (segments[:, 1] - segments[:, 0])
    inside = ((points > 0) & (points < (10, 7))).all(axis=-1).mean(axis=0)
    clipped = clip_segments(segments, (10, 7))
    assert ((clipped > -1e-9) & (clipped < (10 + 1e-9, 7 + 1e-9))).all()
    lengths = [np.linalg.norm(each[:, 1] - each[:, 0], axis=1) for each in (segments, clipped)]
    assert lengths[1].sum() == pytest.approx(lengths[0] @ inside, abs=0.1)


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "v1.0-trainval", make_tables())


@pytest.fixture
def town():
    expansion = Expansion(MAP_LAYER_ROLES)
    expansion.area("drivable_area", square(10))
    return expansion


def test_shapes_too_short_to_draw_are_no_labels(root, town):
    town.line("lane_divider", [])
    town.line("lane_divider", [[3, 3]])
    town.area("walkway", [[0, 0], [1, 1]])
    town.record("road_block", {"polygon_token": None})
    town.line("road_divider", [[0, 0.1], [0, 0.1], [8, 0.1]])
    town.area("stop_line", square(2, 900, 900))
    town.write(root / "maps/expansion")
    dataset = open_dataset(root)
    layers = dataset.annotations(0).map
    assert (
        dataset.map_layers(np.arange(6))
        == set(layers)
        == {"drivable_area", "road_divider", "stop_line"}
    )
    assert label(layers, ["road_divider"]).sum() == 16 * 2
    assert not label(layers, ["stop_line"]).any()
    assert not label(layers, ["road_divider"], "lss", planar_pose(900, 0, 0)).any()


def test_a_run_without_map_classes_reads_no_map(root, town):
    town.write(root / "maps/expansion").write_text("{ cut off")
    dataset = open_dataset(root)
    table = labelled_classes(dataset, np.arange(6), class_table(["vehicle"]))
    assert (
        draw_labels(
            dataset.frame(0), dataset.annotations(0), table, Grid(), PROTOCOLS["exact"]
        ).sum()
        == 32
    )
    with pytest.raises(InputError, match=r"boston-seaport\.json"):
        labelled_classes(dataset, np.arange(6), class_table())


def test_a_faulty_layer_stops_only_what_draws_it(root, town, monkeypatch):
    town.record("walkway", {"polygon_token": "lost"})
    town.record("stop_line", {"polygon_token": 7})
    town.write(root / "maps/expansion")
    dataset = open_dataset(root)
    assert names_of(labelled_classes(dataset, np.arange(6), class_table(["drivable"]))) == (
        "drivable",
    )
    assert label(dataset.annotations(0).map, ["drivable_area"]).sum() == 1600
    for layer, message in (
        ("walkway", "walkway refers to token lost"),
        ("stop_line", "stop_line.*polygon_token"),
    ):
        with pytest.raises(InputError, match=rf"boston-seaport\.json: {message}"):
            dataset.annotations(0).map[layer]
    monkeypatch.setattr(nuscenes_map, "read_json", None)  # a layer is built once
    assert label(dataset.annotations(1).map, ["drivable_area"]).any()


@pytest.mark.parametrize(
    "folder",
    [
        "expansion",
        "maps",
        "nuScenes-map-expansion-v1.3/expansion",
        "maps/nuScenes-map-expansion-v1.3/expansion",
    ],
)
def test_the_map_is_found_where_people_unpack_it(root, town, folder, caplog):
    town.write(root / folder)
    assert open_dataset(root).map_layers(np.arange(6)) == {"drivable_area"}
    assert not caplog.text


def test_the_new_map_wins_over_one_of_version_1_0(root, town, caplog):
    old = {
        name: rows
        for name, rows in town.tables.items()
        if name not in ("version", "lane_connector")
    }
    town.write(root / "maps").write_text(json.dumps(old))
    assert open_dataset(root).map_layers(np.arange(6)) == {"drivable_area"}
    assert "version 1.0" in caplog.text
    town.area("walkway", square(3))
    town.write(root / "maps/expansion")
    assert open_dataset(root).map_layers(np.arange(6)) == {"drivable_area", "walkway"}


def test_a_missing_city_is_named_once_and_is_unlabelled(tmp_path, town, caplog):
    tables = make_tables()
    tables["log"].append({"token": "other", "location": "singapore-onenorth"})
    tables["scene"][1]["log_token"] = "other"
    root = write(tmp_path / "v1.0-trainval", tables)
    town.write(root / "maps/expansion")
    dataset = open_dataset(root)
    for _ in range(2):
        table = labelled_classes(dataset, np.arange(6), class_table(["drivable"]))
    assert caplog.text.count("maps/expansion/singapore-onenorth.json is missing") == 1
    assert (
        draw_labels(dataset.frame(5), dataset.annotations(5), table, Grid(), PROTOCOLS["exact"])
        == IGNORED
    ).all()


def test_the_simulators_layers_are_those_that_it_writes(simulated):
    dataset = open_dataset(simulated)
    world = World((77, 0), 7.5)
    assert "road_divider" in world.map
    for name in ("drivable_area", "road_divider", "lane_divider"):
        own = label(world.map, [name], "exact", world.world_from_ego)
        written = label(
            dataset.annotations(0).map, [name], "exact", dataset.frame(0).world_from_ego
        )
        assert (own != written).sum() <= 0.02 * own.sum()
