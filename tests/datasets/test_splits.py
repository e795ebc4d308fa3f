import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError
from bev.datasets.opening import open_dataset
from bev.datasets.splits import choose_splits, purpose_of, scoring_name
from bev.geometry.stock_rigs import ring_rig
from bev.io.pictures import write_picture


def recordings(root, names, splits=None):
    ring_rig((64, 32)).subset(["CAM_FRONT"]).save(root / "rig.yaml")
    for name in names:
        write_picture(root / name / "CAM_FRONT/1.png", np.zeros((32, 64, 3), np.uint8))
    if splits:
        (root / "splits.json").write_text(json.dumps(splits))
    return open_dataset(root)


def scenes(dataset, *names, **options):
    splits = choose_splits(dataset, *names, **options)
    return [
        " ".join(sorted(set(dataset.scenes[split.indices]))) if split else "" for split in splits
    ]


@pytest.mark.parametrize(
    ("folders", "trained", "scored"),
    [
        ("monday tuesday val", "monday tuesday", "val"),
        ("madrid valencia", "madrid valencia", ""),
        ("train_1 train_2 val", "train_1 train_2", "val"),
        ("train extra val1 Val-2 test", "extra train", "Val-2 val1"),
        ("testarossa Validation testing", "testarossa", "Validation"),
    ],
)
def test_everything_but_validation_and_test_is_trained_on(tmp_path, folders, trained, scored):
    assert scenes(recordings(tmp_path, folders.split())) == [trained, scored]


@pytest.mark.parametrize(
    ("name", "purpose"),
    [
        ("NightVal", "val"),
        ("valset", "val"),
        ("trainval", None),
        ("train_val", None),
        ("interval", None),
    ],
)
def test_a_purpose_is_a_whole_word(name, purpose):
    assert purpose_of(name) == purpose


@given(
    st.dictionaries(
        st.sampled_from(["train", "train_b", "val", "val2", "test"]),
        st.sets(st.sampled_from("abcd")),
    )
)
def test_default_splits_never_overlap(tmp_path_factory, splits):
    root = tmp_path_factory.getbasetemp() / "four recordings"
    dataset = recordings(
        root, "abcd", {"other": [], **{name: sorted(each) for name, each in splits.items()}}
    )
    held_out = {scene for name, each in splits.items() if "train" not in name for scene in each}
    try:
        trained = set(scenes(dataset)[0].split())
    except InputError:
        listed = [each for name, each in splits.items() if "train" in name]
        wanted = set().union(*listed) if listed else set("abcd") - held_out
        assert not wanted or wanted & held_out
    else:
        assert trained and not trained & held_out


def test_an_overlap_is_refused_unless_it_is_named(tmp_path):
    dataset = recordings(tmp_path, "abc", {"train": ["a", "b"], "val": ["b", "c"]})
    for names in ((), ("all",), ("train", "val")):
        with pytest.raises(InputError, match=r"'b'.*allow_overlap"):
            scenes(dataset, *names)
    assert scenes(dataset, allow_overlap=True) == ["a b", "b c"]
    assert scenes(dataset, "all", "all") == ["a b c", "a b c"]
    assert scenes(dataset, "all", "none") == ["a b c", ""]
    assert scenes(dataset, "", "a") == ["b", "a"]


def test_a_link_is_known_by_its_own_name(tmp_path):
    recordings(tmp_path / "drives", ["monday", "friday"])
    shutil.copy(tmp_path / "drives/rig.yaml", tmp_path)
    (tmp_path / "train").symlink_to("drives/monday")
    (tmp_path / "val").symlink_to("drives/friday")
    assert scenes(open_dataset(tmp_path)) == ["train", "val"]


def test_a_mistyped_scene_is_named(tmp_path):
    dataset = recordings(tmp_path, ["monday", "friday"], {"train": ["monday"], "val": ["firday"]})
    with pytest.raises(InputError, match=r"splits\.json.*'firday'; did you mean 'friday'"):
        choose_splits(dataset)


def without_images(simulated, copy, scene):
    dataset = open_dataset(shutil.copytree(simulated, copy))
    for index in np.flatnonzero(dataset.scenes == scene):
        for path in dataset.frame(index).images.values():
            path.unlink()
    return open_dataset(copy)


def test_scenes_that_were_not_downloaded_are_left_out(simulated, tmp_path, cli, caplog):
    dataset = without_images(simulated, tmp_path / "data", "sim-77-0001")
    assert scenes(dataset) == ["sim-77-0000", ""] and scoring_name(dataset) == "all"
    assert len(dataset.select("all", images=False)) == 30
    with pytest.raises(InputError, match="no scene of split 'sim_val' has its images"):
        dataset.select("sim_val")
    assert cli("predict", "sim", dataset.root, "--out", tmp_path / "maps", "--no-pictures")[0] == 0
    assert len(list(tmp_path.glob("maps/*.npz"))) == 15
    assert "Leaving out 1 of the 2 scenes" in caplog.text
