import json
import shutil

import numpy as np
import pytest
from pyquaternion import Quaternion

from bev import Grid, InputError
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.nuscenes import official_splits
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.datasets.splits import scoring_name
from bev.geometry.poses import invert, yaw_of
from bev.structures.classes import class_table, names_of
from bev.structures.frame import IGNORED


@pytest.fixture(params=["real", "simulated"], scope="module")
def both(request):
    """The same data through our reader and through the devkit."""
    devkit = pytest.importorskip("nuscenes.nuscenes")
    root = (
        request.getfixturevalue("shared") / "data/nuscenes"
        if request.param == "real"
        else request.getfixturevalue("simulated")
    )
    return open_dataset(root), devkit.NuScenes("v1.0-trainval", str(root), verbose=False)


def some(dataset):
    return np.linspace(0, len(dataset) - 1, 6).astype(int)


def test_boxes_project_as_in_the_devkit(both):
    from nuscenes.utils.geometry_utils import view_points

    dataset, devkit = both
    compared = 0
    for index in some(dataset):
        frame, boxes = dataset.frame(index), dataset.annotations(index).boxes
        sample = devkit.get("sample", frame.name)
        assert boxes.categories.tolist() == [
            devkit.get("sample_annotation", token)["category_name"] for token in sample["anns"]
        ]
        lidar_pose = devkit.get(
            "ego_pose", devkit.get("sample_data", sample["data"]["LIDAR_TOP"])["ego_pose_token"]
        )
        np.testing.assert_allclose(
            frame.world_from_ego[:3, :3],
            Quaternion(lidar_pose["rotation"]).rotation_matrix,
            atol=1e-9,
        )
        np.testing.assert_allclose(frame.world_from_ego[:3, 3], lidar_pose["translation"])
        for name, camera in frame.rig.items():
            path, seen, intrinsics = devkit.get_sample_data(sample["data"][name])
            assert str(frame.images[name]) == path
            ours = camera.project(boxes.moved(invert(frame.exposure_poses[name])).corners())[0]
            for box in seen:
                theirs = view_points(box.corners(), intrinsics, normalize=True)[:2].T
                np.testing.assert_allclose(
                    np.sort(ours[sample["anns"].index(box.token)], axis=0),
                    np.sort(theirs, axis=0),
                    atol=1e-4,
                )
                compared += 1
    assert compared > 20


def test_identities_and_velocities_are_the_devkit_s(both):
    dataset, devkit = both
    instances = {}
    fastest = 0
    for index in range(len(dataset)):
        boxes = dataset.annotations(index).boxes
        tokens = devkit.get("sample", dataset.frame(index).name)["anns"]
        expected = np.reshape([devkit.box_velocity(token) for token in tokens], (-1, 3))
        np.testing.assert_allclose(boxes.velocities, expected, rtol=1e-5, atol=1e-9)
        fastest = np.nanmax(np.abs(expected), initial=fastest)
        for token, number in zip(tokens, boxes.ids, strict=True):
            instance = devkit.get("sample_annotation", token)["instance_token"]
            assert instances.setdefault(instance, number) == number
    assert len(set(instances.values())) == len(instances) and fastest > 5


def test_map_masks_agree_with_the_devkit(both):
    from nuscenes.map_expansion.map_api import NuScenesMap

    dataset, devkit = both
    fine, maps = Grid(cell=0.1), {}
    for index in some(dataset):
        frame, truth = dataset.frame(index), dataset.annotations(index)
        scene = devkit.get("scene", devkit.get("sample", frame.name)["scene_token"])
        location = devkit.get("log", scene["log_token"])["location"]
        if location not in maps:
            maps[location] = NuScenesMap(str(dataset.root), location)
        patch, angle = (
            (*frame.world_from_ego[:2, 3], 100, 100),
            np.degrees(yaw_of(frame.world_from_ego)),
        )
        masks = maps[location].get_map_mask(
            patch, angle, ["drivable_area", "road_divider", "lane_divider"], fine.shape
        )
        # Finely, because the devkit also fills a polygon's outline.
        road, lines = (
            draw_labels(frame, truth, class_table(["drivable", "lane"]), fine, PROTOCOLS["exact"])
            == 1
        )
        assert (road & (masks[0].T > 0)).sum() / (road | (masks[0].T > 0)).sum() > 0.97
        their_lines = masks[1:].any(axis=0).T
        assert their_lines.any() == lines.any()
        assert not their_lines.any() or (
            lines[their_lines].mean() > 0.97 and lines.sum() < 5 * their_lines.sum()
        )


@pytest.mark.parametrize(
    ("folder", "reference"),
    [("nuscenes", "labels_subset"), ("nuscenes_mini_tables", "labels_mini")],
)
def test_lss_labels_equal_the_originals(shared, cli, tmp_path, folder, reference):
    assert (
        cli(
            "labels", shared / "data" / folder, "--protocol", "lss", "--out", tmp_path / "ours.npz"
        )[0]
        == 0
    )
    ours, theirs = (
        np.load(tmp_path / "ours.npz"),
        np.load(shared / "reference" / f"{reference}.npz"),
    )
    assert sorted(ours["token"]) == sorted(theirs["token"])
    np.testing.assert_array_equal(
        ours["vehicle"][np.argsort(ours["token"])], theirs["vehicle"][np.argsort(theirs["token"])]
    )
    assert "lane" not in ours and ("drivable" in ours) == (folder == "nuscenes")


def test_official_splits_are_the_devkits():
    theirs = pytest.importorskip("nuscenes.utils.splits").create_splits_scenes()
    assert official_splits() == {
        name: sorted(theirs[name]) for name in ("train", "val", "test", "mini_train", "mini_val")
    }


def test_default_splits(shared):
    chosen = {
        name: scoring_name(open_dataset(shared / "data" / name))
        for name in ("nuscenes", "nuscenes_fullres", "nuscenes_mini_tables")
    }
    assert list(chosen.values()) == ["subset_val", "val", "mini_val"]


def test_classes_without_labels_are_left_out(shared, caplog):
    dataset = open_dataset(shared / "data/nuscenes")
    assert names_of(labelled_classes(dataset, dataset.select("subset_val"), class_table())) == (
        "vehicle",
        "car",
        "drivable",
    )
    assert "pedestrian, lane" in caplog.text
    assert (
        draw_labels(
            dataset.frame(0),
            dataset.annotations(0),
            class_table(["lane"]),
            Grid(),
            PROTOCOLS["exact"],
        )
        == IGNORED
    ).all()


@pytest.fixture
def copy(simulated, tmp_path):
    return shutil.copytree(simulated, tmp_path / "copy")


def edit(path, change):
    rows = json.loads(path.read_text())
    change(rows)
    path.write_text(json.dumps(rows))


def test_the_order_of_rows_does_not_matter(simulated, copy):
    for path in (copy / "v1.0-trainval").glob("*.json"):
        if path.stem not in ("splits", "scene"):
            edit(path, np.random.default_rng(0).shuffle)
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    labels = []
    for dataset in map(open_dataset, (simulated, copy)):
        frame = dataset.frame(17)
        labels.append(
            (
                frame.name,
                frame.rig,
                draw_labels(
                    frame, dataset.annotations(17), class_table(), Grid(), PROTOCOLS["visible"]
                ).tobytes(),
            )
        )
    assert labels[0] == labels[1]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (
            "calibrated_sensor",
            lambda rows: rows[0]["camera_intrinsic"][0].__setitem__(0, float("nan")),
            "calibrated_sensor.json.*NaN",
        ),
        (
            "calibrated_sensor",
            lambda rows: rows[0].update(rotation=[0, 0, 0, 0]),
            "calibrated_sensor.json.*invalid rotation",
        ),
        ("ego_pose", list.clear, "ego_pose.json is empty"),
        ("ego_pose", list.pop, "ego_pose.json.*not here"),
        ("sample", lambda rows: rows[0].pop("timestamp"), "sample.json.*timestamp"),
        ("instance", None, "instance.json.*missing"),
        ("sample", None, "sample.json.*missing"),
    ],
)
def test_a_bad_table_is_named(copy, table, change, message):
    path = copy / "v1.0-trainval" / f"{table}.json"
    edit(path, change) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        open_dataset(copy)


def test_empty_and_unknown_splits(simulated):
    dataset = open_dataset(simulated)
    with pytest.raises(InputError, match="split 'val' is empty"):
        dataset.select("val")
    with pytest.raises(InputError, match="did you mean 'sim_val'"):
        dataset.select("simval")


def test_missing_and_truncated_images_are_found_up_front(copy, cli, tmp_path):
    dataset = open_dataset(copy)
    cut, gone = dataset.frame(4).images["CAM_BACK"], dataset.frame(20).images["CAM_FRONT"]
    cut.write_bytes(cut.read_bytes()[:3000])
    gone.unlink()
    with pytest.raises(InputError, match=f"{cut.name}.*truncated.*1 more"):
        refuse_broken_images(dataset, dataset.select("all"))
    code, output = cli("check", copy, "--out", tmp_path / "check.jpg")
    assert code == 1 and str(cut) in output and str(gone) in output
