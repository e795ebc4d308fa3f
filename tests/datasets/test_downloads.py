import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from bev import Grid, InputError
from bev.datasets import table_cache
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.lidar_scans import read_scan
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.structures.classes import class_table, names_of
from bev.structures.frame import IGNORED
from tests.datasets.downloads import CAMERAS, POINTS, make_tables, row, scan, write

T4_VEHICLES = "police_car ambulance fire_truck semi_trailer tractor_unit construction_vehicle forklift kart".split()
T4_PEOPLE = "police_officer construction_worker stroller wheelchair personal_mobility".split()
MOUNTED = POINTS + np.array([0, 0, 1.5])


def opened(tmp_path, tables, folder="v1.0-trainval"):
    return open_dataset(write(tmp_path / folder, tables))


def labels(dataset, index, classes=("vehicle",), protocol="exact"):
    return draw_labels(
        dataset.frame(index),
        dataset.annotations(index),
        class_table(classes),
        Grid(),
        PROTOCOLS[protocol],
    )


def summary(dataset):
    """All that a dataset says, apart from where it is."""
    refuse_broken_images(dataset, np.arange(len(dataset)))
    rows = []
    for index in range(len(dataset)):
        frame = dataset.frame(index)
        files = [path.name for path in frame.images.values()]
        truth = labels(dataset, index).tobytes(), dataset.lidar(index).tolist()
        rows.append((frame.name, frame.rig, frame.world_from_ego.tolist(), files, truth))
    return rows


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return summary(opened(tmp_path_factory.mktemp("clean"), make_tables()))


def test_sweeps_and_radar_are_passed_over(tmp_path):
    dataset = opened(tmp_path, make_tables())
    assert len(dataset) == 6
    assert tuple(dataset.frame(4).images) == CAMERAS
    assert dataset.frame(4).name == "scene-0003.1"
    assert dataset.ego_poses()[1][:, 0].tolist() == [0, 4, 8, 100, 104, 108]
    assert dataset.conditions(4) == ["night", "rain"]
    np.testing.assert_allclose(dataset.lidar(4), MOUNTED + np.array([104, 0, 0]))


def bare_sweeps_and_radar(tables):
    for record in tables["sample_data"]:
        if not record["is_key_frame"] or "RADAR" in record["token"]:
            record.update(sample_token="", filename=None, width=None)
            del record["ego_pose_token"]
    row(tables, "calibrated_sensor", "RADAR_FRONT").update(
        rotation=[0, 0, 0, 0], camera_intrinsic=None
    )


def lidarseg_and_panoptic(tables):
    extra = [
        {"token": name, "name": name} for name in ("noise", "flat.driveable_surface", "vehicle.ego")
    ]
    tables["category"] = [
        each | {"index": index} for index, each in enumerate(extra + tables["category"])
    ]
    tables["lidarseg"] = tables["panoptic"] = [
        {"token": "a", "sample_data_token": "a", "filename": "absent.bin"}
    ]


def repeated_rows(tables):
    for name in tables:
        tables[name] = tables[name] * 2


def a_superseded_keyframe_row(tables):
    tables["sample_data"].insert(
        0, tables["sample_data"][0] | {"token": "old", "filename": "samples/old.png"}
    )


def no_image_sizes(tables):
    for record in tables["sample_data"]:
        record.update(width=0, height=None)


def backslashes(tables):
    for record in tables["sample_data"]:
        record["filename"] = record["filename"].replace("/", "\\")


def negative_sides(tables):
    boxes = tables["sample_annotation"]
    boxes += [box | {"token": f"{box['token']}-mirrored", "size": [-2, 4, 2]} for box in boxes]


def nulls_and_capitals(tables):
    tables["log"][0]["location"] = None
    tables["scene"][0]["description"] = None
    tables["sensor"][0]["modality"] = "Camera"
    tables["sample_annotation"][0]["visibility_token"] = None


@pytest.mark.parametrize(
    "oddity",
    [
        bare_sweeps_and_radar,
        lidarseg_and_panoptic,
        repeated_rows,
        a_superseded_keyframe_row,
        no_image_sizes,
        backslashes,
        negative_sides,
        nulls_and_capitals,
    ],
)
def test_an_oddity_changes_nothing(tmp_path, clean, oddity):
    tables = make_tables()
    oddity(tables)
    assert summary(opened(tmp_path, tables)) == clean


def test_a_box_without_size_marks_one_cell(tmp_path):
    tables = make_tables()
    tables["sample_annotation"][0]["size"] = [0, 0, 0]
    dataset = opened(tmp_path, tables)
    assert [labels(dataset, 0, protocol=protocol).sum() for protocol in PROTOCOLS] == [1, 1, 1]


def test_two_samples_with_one_token_are_refused(tmp_path):
    tables = make_tables()
    tables["sample"].append(tables["sample"][0] | {"scene_token": "scene-0003"})
    with pytest.raises(InputError, match=r"sample\.json: two samples have the token scene-0001\.0"):
        opened(tmp_path, tables)


def test_scenes_of_one_name_stay_together(tmp_path):
    tables = make_tables(scenes=("b", "a", "c"), frames=1)
    tables["scene"][2]["name"] = "b"
    assert opened(tmp_path, tables).scenes.tolist() == ["b", "b", "a"]


@pytest.mark.parametrize(
    "dropped", [{"is_valid": False}, {"is_key_frame": False}, {"filename": ""}]
)
def test_dropped_images_are_left_out_and_so_is_a_sample_with_none(tmp_path, clean, caplog, dropped):
    tables = make_tables()
    for token in ("0.CAM_BACK", "1.CAM_BACK", "1.CAM_FRONT"):
        row(tables, "sample_data", f"scene-0001.{token}").update(dropped)
    dataset = opened(tmp_path, tables)
    assert list(dataset.frame(0).images) == list(dataset.frame(0).rig) == ["CAM_FRONT"]
    assert summary(dataset)[1:] == clean[2:]
    assert (
        "without a valid keyframe image in sample_data.json: 1, such as scene-0001.1" in caplog.text
    )


def test_an_invalid_scan_is_not_read(tmp_path):
    tables = make_tables()
    root = write(tmp_path / "annotation", tables)
    row(tables, "sample_data", "scene-0001.0.LIDAR_TOP")["is_valid"] = False
    write(tmp_path / "invalid", tables)
    assert open_dataset(root / "annotation").lidar(0) is not None
    assert open_dataset(root / "invalid").lidar(0) is None


def test_scene_json_may_be_cut_down(tmp_path, clean, caplog):
    tables = make_tables()
    del tables["scene"][0]
    assert summary(opened(tmp_path, tables)) == clean[3:]
    assert "without a scene in scene.json: 3" in caplog.text


def test_tables_without_any_image_are_refused(tmp_path):
    tables = make_tables()
    for record in tables["sample_data"]:
        record["is_key_frame"] = False
    with pytest.raises(InputError, match="no sample has a valid keyframe image"):
        opened(tmp_path, tables)


def test_the_test_set_is_unlabelled_and_not_empty(tmp_path):
    tables = make_tables(scenes=("scene-0077",)) | {"sample_annotation": [], "instance": []}
    dataset = opened(tmp_path, tables, "v1.0-test")
    assert len(dataset.select("test")) == 3
    assert (labels(dataset, 0) == IGNORED).all()
    with pytest.raises(InputError, match="no labels for vehicle"):
        labelled_classes(dataset, np.arange(3), class_table(["vehicle"]))


def test_of_several_versions_the_fullest_labelled_one_is_read(tmp_path, caplog, monkeypatch):
    for version in ("v1.0-test", "v1.0-mini", "v1.0-trainval"):
        assert opened(tmp_path, make_tables(scenes=(version,)), version).scenes[0] == version
    assert "several versions; reading v1.0-trainval" in caplog.text
    monkeypatch.chdir(tmp_path / "v1.0-mini")
    dataset = open_dataset(".")
    assert dataset.frame(0).images["CAM_FRONT"].is_file()
    assert next(iter(dataset.splits())).startswith("mini")


@pytest.mark.parametrize("given", ["", "v1.0-trainval_meta", "v1.0-trainval_meta/v1.0-trainval"])
def test_archives_may_each_be_unpacked_into_a_folder(tmp_path, clean, given):
    def place(name):
        return tmp_path / f"v1.0-trainval0{1 if 'scene-0001' in name else 2}_blobs" / name

    write(tmp_path / "v1.0-trainval_meta/v1.0-trainval", make_tables(), place)
    assert summary(open_dataset(tmp_path / given)) == clean


@pytest.mark.parametrize(
    ("factor", "gap", "message"),
    [
        (1, 0.5, ""),
        (1e3, 0.5, "as nanoseconds"),
        (1e-3, 0.5, "as milliseconds"),
        (1e-6, 0.5, "as seconds"),
        (10, 5, "5 s apart.*microseconds"),
        (100, 50, "50 s apart.*microseconds"),
    ],
)
def test_timestamps_in_another_unit(tmp_path, caplog, factor, gap, message):
    tables = make_tables()
    for sample in tables["sample"]:
        sample["timestamp"] *= factor
    times = opened(tmp_path, tables).ego_poses()[0]
    assert times[1] - times[0] == pytest.approx(gap, rel=1e-4)
    assert re.search(message, caplog.text) if message else not caplog.text


def write_lyft(root, part, tables_folder, prefix):
    tables = make_tables(
        scenes=[f"host-{part}-{number}" for number in range(8)], frames=1, location="Palo Alto"
    )
    for record in tables["sample_data"]:
        record["filename"] = (
            f"{'images' if 'CAM' in record['token'] else 'lidar'}/{Path(record['filename']).name}"
        )
    write(root / tables_folder, tables, lambda name: root / f"{prefix}{name}")


@pytest.mark.parametrize(
    ("tables_folder", "prefix"),
    [("{0}_data", "{0}_"), ("{0}/{0}_data", "{0}/{0}_"), ("v1.01-{0}/v1.01-{0}", "v1.01-{0}/")],
)
def test_lyft_as_it_ships(tmp_path, caplog, tables_folder, prefix):
    for part in ("train", "test"):
        write_lyft(tmp_path, part, tables_folder.format(part), prefix.format(part))
    train = open_dataset(tmp_path)
    test = open_dataset(tmp_path / tables_folder.format("test"))
    assert [each[0] for each in summary(train)] == [f"host-train-{number}.0" for number in range(8)]
    assert len(summary(test)) == 8
    assert (
        sorted(train.splits()["lyft_train"] + train.splits()["lyft_val"]) == train.scenes.tolist()
    )
    assert list(test.splits()) == ["lyft_test"]
    assert not train.map_layers(np.arange(8))
    assert "expansion" not in caplog.text


def test_lyfts_folders_may_be_renamed_as_its_devkit_wants(tmp_path):
    write_lyft(tmp_path, "train", "train_data", "")
    assert len(summary(open_dataset(tmp_path))) == 8


def scan_of(dataset, index):
    return dataset.root / f"samples/LIDAR_TOP/{dataset.frame(index).name}.LIDAR_TOP.pcd.bin"


def test_a_scan_that_is_cut_off_gives_its_whole_points(tmp_path):
    dataset = opened(tmp_path, make_tables())
    np.resize(scan(), 265_728).tofile(scan_of(dataset, 0))
    np.testing.assert_allclose(dataset.lidar(0), np.resize(MOUNTED, (53_145, 3)))


def test_one_damaged_scan_does_not_stop_training_but_a_wrong_format_does(tmp_path, caplog):
    dataset = opened(tmp_path, make_tables())
    scan(4).tofile(scan_of(dataset, 1))
    depth = DepthLabels(dataset, np.arange(6), "lidar")
    assert depth.points(1, dataset.frame(1)) == {}
    assert scan_of(dataset, 1).name in caplog.text
    np.testing.assert_allclose(depth.points(2, dataset.frame(2))["CAM_FRONT"], MOUNTED)
    for index in range(5):
        scan(4).tofile(scan_of(dataset, index))
    with pytest.raises(InputError, match=r"not five float32 numbers a point.*5 of 6"):
        DepthLabels(dataset, np.arange(6), "lidar")


def test_t4_says_how_many_numbers_a_point_has(tmp_path):
    tables = make_tables()
    row(tables, "sample_data", "scene-0001.0.LIDAR_TOP")["info_filename"] = "info.json"
    dataset = opened(tmp_path, tables, "annotation")
    np.testing.assert_allclose(dataset.lidar(0), MOUNTED)  # five, where the file was not copied
    np.tile(scan(7), (5, 1)).tofile(scan_of(dataset, 0))  # a multiple of five numbers too
    with pytest.raises(InputError, match=r"restore .*info\.json"):
        dataset.lidar(0)
    (tmp_path / "info.json").write_text('{"stamp": {"sec": 1, "nanosec": 0}, "num_pts_feats": 7}')
    np.testing.assert_allclose(dataset.lidar(0), np.tile(MOUNTED, (5, 1)))


def test_pcd_scans(tmp_path):
    header = "# .PCD v0.7\nFIELDS ring x y z _\nSIZE 2 4 4 4 1\nTYPE U F F F U\nCOUNT 1 1 1 1 2\nPOINTS 4\nDATA "
    points = [*POINTS.tolist(), [np.nan] * 3]
    packed = np.array(
        [(7, point, 0) for point in points], [("ring", "<u2"), ("xyz", "<f4", 3), ("_", "<u2")]
    )
    text = "".join(f"7 {x} {y} {z} 0 0\n" for x, y, z in points)
    path = tmp_path / "scan.pcd"
    for body in (b"binary\n" + packed.tobytes(), b"ascii\n" + text.encode()):
        path.write_bytes(header.encode() + body)
        np.testing.assert_array_equal(read_scan(path), POINTS)
    for content, message in (
        (header + "binary_compressed\n", "without compression"),
        (header.replace(" x ", " u ") + "binary\n", "x, y and z"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=rf"scan\.pcd.*{message}"):
            read_scan(path)


def test_t4s_names_are_vehicles_and_pedestrians(tmp_path):
    dataset = opened(
        tmp_path, make_tables(categories=[*T4_VEHICLES, *T4_PEOPLE, "animal"]), "annotation"
    )
    vehicle, car, pedestrian = labels(dataset, 0, ["vehicle", "car", "pedestrian"])
    assert (vehicle.sum(), car.sum(), pedestrian.sum()) == (
        32 * len(T4_VEHICLES),
        0,
        32 * len(T4_PEOPLE),
    )
    table = labelled_classes(dataset, np.arange(6), class_table(["forklift", "animal", "bus"]))
    assert names_of(table) == ("forklift", "animal")


@pytest.fixture
def collection(tmp_path):
    """T4 datasets whose tokens and scene names repeat, one of them in two versions and one unlabelled."""
    root = tmp_path / "t4"
    write(root / "a/9/annotation", make_tables(["same"], 1, ["bus"]))
    write(root / "a/10/annotation", make_tables(["same"], 2, ["pedestrian", "car"]))
    wider = make_tables(["same"], 3, ["car"])
    row(wider, "calibrated_sensor", "CAM_FRONT")["camera_intrinsic"] = [
        [10, 0, 16],
        [0, 10, 8],
        [0, 0, 1],
    ]
    row(wider, "calibrated_sensor", "LIDAR_TOP")["translation"] = [0, 0, 0]
    wider["scene"][0]["description"] = "Sunny"
    write(root / "b/0/annotation", wider)
    write(root / "c/annotation", make_tables(["other"], 1, []))
    return root


def test_a_folder_of_t4_datasets_is_one_dataset(collection):
    (collection / "splits.json").write_text('{"val": ["b"]}')
    dataset = open_dataset(collection)
    assert dataset.scenes.tolist() == list("aabbbc")
    assert dataset.select("val").tolist() == [2, 3, 4]
    together = summary(dataset)
    assert [each[0] for each in together] == [
        "a-same.0",
        "a-same.1",
        "b-same.0",
        "b-same.1",
        "same.2",
        "other.0",
    ]
    apart = [each for name in "abc" for each in summary(open_dataset(collection / name))]
    assert [each[1:] for each in together] == [each[1:] for each in apart]
    assert dataset.frame(2).images["CAM_FRONT"].is_relative_to(collection / "b/0")
    assert [dataset.conditions(index) for index in (1, 2)] == [["night", "rain"], ["day"]]
    assert dataset.categories(np.arange(6)) == {"vehicle.car", "human.pedestrian"}
    assert (labels(dataset, 5) == IGNORED).all()


def test_a_collection_is_indexed_once_and_again_when_it_grows(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(table_cache, "_WORTH_CACHING", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = open_dataset(collection)
    with monkeypatch.context() as patch:
        patch.setattr(table_cache, "read_collection", None)
        assert summary(pickle.loads(pickle.dumps(first))) == summary(first)
    write(collection / "b/1/annotation", make_tables(["new"], 1))
    assert open_dataset(collection).scenes.tolist() == list("aabc")


def test_the_index_does_not_outlive_its_reader_or_the_class_table(tmp_path, monkeypatch):
    monkeypatch.setattr(table_cache, "_WORTH_CACHING", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = write(tmp_path / "data/annotation", make_tables(categories=["hovercraft"]))
    assert open_dataset(root).categories(np.arange(6)) == {"hovercraft"}
    monkeypatch.setattr("bev.structures.classes._CATEGORIES", {"hovercraft": "vehicle.hovercraft"})
    assert open_dataset(root).categories(np.arange(6)) == {"vehicle.hovercraft"}
    before = list(tmp_path.glob("cache/bev/*/*"))
    monkeypatch.setattr(table_cache, "_READERS", (*table_cache._READERS, pickle))
    open_dataset(root)
    after = list(tmp_path.glob("cache/bev/*/*"))
    assert len(after) == 1
    assert after != before
