import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError
from bev.datasets import table_cache
from bev.datasets.labels import labelled_classes
from bev.datasets.opening import open_dataset
from bev.io import large_json
from bev.structures.classes import class_table, names_of


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["a", "},{", "é"]), st.sampled_from([1, "}, {", [{}, {}]]))
    ),
    st.integers(4, 40),
)
def test_rows_are_the_same_wherever_the_file_is_cut(tmp_path_factory, rows, chunk):
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_text(
        json.dumps(rows, indent=chunk % 2 or None, ensure_ascii=False), encoding="utf-8-sig"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_CHUNK", chunk)
        assert large_json.read_rows(path, dict, lambda row: "a" in row) == [
            row for row in rows if "a" in row
        ]


def test_the_cache_is_shared_notices_changes_and_leaves_the_data_alone(
    simulated, tmp_path, monkeypatch
):
    root = shutil.copytree(simulated / "v1.0-trainval", tmp_path / "data/v1.0-trainval").parent
    monkeypatch.setattr(table_cache, "_WORTH_CACHING", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before, first = sorted(root.rglob("*")), open_dataset(root)
    with monkeypatch.context() as patch:
        patch.setattr(table_cache, "read_tables", None)
        packed = pickle.dumps(open_dataset(root))
        assert len(packed) < 1000 and pickle.loads(packed).frame(20).rig == first.frame(20).rig
    table = root / "v1.0-trainval/scene.json"
    table.write_text(table.read_text().replace("sim-77-0001", "sim-77-0009"))
    assert (
        open_dataset(root).scenes[-1] == "sim-77-0009"
        and len(list(tmp_path.glob("cache/bev/*/*"))) == 1
    )
    next(tmp_path.glob("cache/bev/*/*/scenes.npy")).write_bytes(b"")
    assert open_dataset(root).scenes[-1] == "sim-77-0009" and sorted(root.rglob("*")) == before
    monkeypatch.setenv("XDG_CACHE_HOME", str(table))
    assert len(open_dataset(root)) == 30


@pytest.mark.parametrize(
    ("folder", "cameras", "classes"),
    [
        ("lyft", 7, ["vehicle", "car"]),
        ("lyft/v1.01-train", 7, ["vehicle", "car"]),
        ("t4_perception_eval", 1, ["pedestrian"]),
        ("t4_devkit_sample", 2, ["vehicle", "car", "pedestrian"]),
    ],
)
def test_lyft_and_t4_open(shared, folder, cameras, classes):
    dataset = open_dataset(shared / "data/formats" / folder)
    assert (
        len(dataset.frame(0).rig) == cameras
        and list(names_of(labelled_classes(dataset, np.arange(len(dataset)), class_table())))
        == classes
    )
    if folder.startswith("lyft"):
        assert sorted(
            map(len, (dataset.splits()[name] for name in ("lyft_train", "lyft_val")))
        ) == [0, 1]


def test_broken_tables_say_all_that_is_missing(shared):
    with pytest.raises(
        InputError, match=r"sample_annotation\.json is missing.*ego_pose\.json is empty"
    ):
        open_dataset(shared / "data/formats/custom_rosbag_tables")
