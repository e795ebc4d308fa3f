import copy
import pickle

import numpy as np
import pytest

import bev
from bev.structures.classes import ClassDefinition, class_table
from bev.viz.maps import BLIND_COLOUR, UNSEEN_COLOUR, draw_map

GRID = bev.Grid((-0.5, 4.5), (-2.5, 2.5), cell=0.025)  # as many cells as the default one
ZEROS = np.zeros(GRID.shape, np.float32)


@pytest.fixture
def result():
    definitions = {
        "floor": ClassDefinition("surface"),
        "pallet": ClassDefinition(categories=("box", "crate")),
    }
    probs = np.stack([ZEROS, ZEROS + 1])
    probs[0, 150:160] = 1
    rows = np.indices(GRID.shape)[0]
    table = class_table(["pallet", "floor"], definitions)
    masks = {"seen": rows >= 80, "blind": (rows >= 40) & (rows < 80)}
    return bev.Result(
        ("pallet", "floor"), probs, GRID, ZEROS + 0.25, table=table, cameras=("front",), **masks
    )


def assert_same_setting(ours, theirs):
    assert (ours.grid, ours.cameras) == (theirs.grid, theirs.cameras) and set(ours.table) <= set(
        theirs.table
    )
    for name in ("cost", "seen", "blind"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_the_file_keeps_everything(result, tmp_path):
    result.save(tmp_path / "a.npz")
    loaded = bev.Result.load(tmp_path / "a.npz")
    assert_same_setting(loaded, result)
    assert loaded.table == result.table and (loaded.probs == result.probs).all()


@pytest.mark.parametrize(
    "edit",
    [
        dict,
        lambda result: copy.deepcopy(dict(result)),
        lambda result: pickle.loads(pickle.dumps(dict(result))),
        lambda result: {"pallet": result["pallet"] > 0.5},
        lambda result: {
            name: np.maximum(ZEROS, layer.astype(float)) for name, layer in dict(result).items()
        },
        lambda result: dict(result) | {"floor": ZEROS},
    ],
)
def test_layers_remember_their_result(result, edit):
    assert_same_setting(bev.Result.of_layers(edit(result)), result)


def test_a_layer_is_otherwise_a_plain_array(result):
    assert type(result["pallet"].sum()) is np.float32 and result["pallet"][150].mean() == 1
    result["pallet"][0] += 1
    assert result.probs[0, 0].all()


def test_a_role_goes_by_the_new_name(result):
    assert bev.Result.of_layers({"wall": 1 - result["floor"]}).table[0].role == "obstacle"


def test_plain_layers():
    made = bev.Result.of_layers(
        {"unknown": ZEROS, "drivable": ZEROS, "cost": ZEROS + 2, "seen": ZEROS + 1}
    )
    assert [(entry.name, entry.role) for entry in made.table] == [
        ("unknown", "obstacle"),
        ("drivable", "surface"),
    ]
    assert made.grid == bev.Grid() and made.seen.all() and made.cost.max() == 2
    with pytest.raises(bev.InputError, match=r"`wall` is \(3, 3\).*Grid"):
        bev.Result.of_layers({"wall": np.zeros((3, 3))})


def test_layers_of_two_results_are_seen_only_where_both_saw(result):
    other = bev.Result(("cone",), ZEROS[None], GRID, seen=result.seen.T)
    assert (
        bev.Result.of_layers(dict(result) | dict(other)).seen == result.seen & result.seen.T
    ).all()
    with pytest.raises(bev.InputError, match="different grids"):
        bev.Result.of_layers(dict(result) | dict(bev.Result(("cone",), ZEROS[None])))


def test_a_typed_file(tmp_path):
    arrays = {
        "classes": [b"aisle", b"shelf"],
        "probs": [ZEROS > 0] * 2,
        "roles": ["Surface ", ""],
        "cameras": "top",
    }
    np.savez(tmp_path / "a.npz", **arrays, Seen=np.eye(200, dtype=int))
    loaded = bev.Result.load(tmp_path / "a.npz")
    assert [entry.role for entry in loaded.table] == ["surface", "obstacle"]
    assert loaded.seen.sum() == 200 and loaded.cameras == ("top",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"roles": ["obstacel"]}, "`roles` of 'a'.*did you mean 'obstacle'"),
        ({"roles": ["none"]}, "`roles` of 'a'"),
        ({"roles": ["obstacle", "surface"]}, "`roles` has 2 entries"),
        ({"seen": ZEROS[1:]}, r"`seen` is \(199, 200\)"),
        ({"seen": ZEROS + np.nan}, "`seen` must hold only"),
        ({"blind": ZEROS}, "needs `seen`"),
        ({"cost": "high"}, "`cost` must be"),
        ({"grid": [0, 1]}, "`grid` must be"),
    ],
)
def test_a_mistyped_file(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", classes=["a"], probs=[ZEROS], **arrays)
    with pytest.raises(bev.InputError, match=f"a.npz.*{message}"):
        bev.Result.load(tmp_path / "a.npz")


def test_the_unknown_layer_of_a_version_1_stereo_map_is_unseen_space(tmp_path):
    unknown = np.tri(200)
    np.savez(
        tmp_path / "old.npz",
        classes=["obstacle", "drivable", "unknown"],
        probs=[ZEROS, 1 - unknown, unknown],
    )
    old = bev.Result.load(tmp_path / "old.npz")
    old.save(tmp_path / "new.npz")
    for each in (old, bev.Result.load(tmp_path / "new.npz"), bev.Result.of_layers(dict(old))):
        assert [entry.name for entry in each.table] == ["obstacle", "drivable"]
        assert (each["unknown"] == unknown).all() and (each.seen == (unknown == 0)).all()


def test_the_cost_layer_of_a_version_1_ncnn_map_is_no_obstacle(tmp_path):
    np.savez(tmp_path / "old.npz", classes=["vehicle", "cost"], probs=[ZEROS, ZEROS + 0.75])
    old = bev.Result.load(tmp_path / "old.npz")
    assert [entry.name for entry in old.table] == ["vehicle"] and old.cost.min() == 0.75


def test_pictures_show_unseen_space_and_obstacles_over_surfaces(result):
    picture = draw_map(dict(result), GRID, 200)
    assert (picture == draw_map(result, height=200)).all()
    unseen, blind, floor, pallet = (
        np.median(picture[199 - row, 140:], axis=0) for row in (20, 60, 100, 155)
    )
    assert np.abs(unseen - UNSEEN_COLOUR).max() < 15 and np.abs(blind - BLIND_COLOUR).max() < 15
    assert np.ptp(floor) < 30 < 100 < np.ptp(pallet)
    assert [tuple(picture[14 + 17 * row, 13]) for row in (2, 3)] == [UNSEEN_COLOUR, BLIND_COLOUR]
