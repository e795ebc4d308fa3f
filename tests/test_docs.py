"""Runs the `bev` commands and the Python of each page, in order, among stand-ins for the files that they name."""

import json
import re
import shlex
import shutil
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

import bev
from bev.datasets.simulate import Simulation, simulate
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import axis_rotation, mounted, planar_pose, transform
from bev.geometry.stock_rigs import ring_rig
from bev.io.documents import to_yaml
from bev.io.model_files import find_weights
from bev.io.pictures import video_writer, write_picture
from bev.sim.render import render
from bev.sim.world import World

PROJECT = Path(__file__).resolve().parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]
SMALL = "train.steps=1 train.batch_size=1"
# Appended to the commands that start so, where the last value of an option counts.
QUICKER = {
    "train": f"{SMALL} model.pretrained=false data.val_split=none image.size=96,32 --overwrite",
    "train accurate": "data.depth=depth grid.x=-8,8 grid.y=-8,8",
    "flow train": f"{SMALL} augment.crop=128,64",
    "stereo train": f"{SMALL} augment.crop=128,64",
    "video fit": f"{SMALL} pretrained=false pixels=2048",
    "depth": f"{SMALL} pretrained=false pixels=2048",
    "flow generate": "--pairs 1 --size 64x64",
    "stereo generate": "--pairs 1 --size 128x64",
    "stereo calibrate": "--out calibrated.yaml",
    "simulate": "--scenes 1 --frames 1",
    "rig": "--out converted.yaml --overwrite",
    "bench": "--seconds 0",
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root, scene = tmp_path_factory.mktemp("docs"), World(2, 1).scene()
    simulate(root / "nuscenes", Simulation(scenes=2, frames=2, seed=3, depth=True))
    rig = bev.Rig({"front": ring_rig()["CAM_FRONT"], "back": ring_rig()["CAM_BACK"]})
    for folder in ("my-drive", "data/train"):
        rig.save(root / folder / "rig.yaml")
        for name, camera in rig.items():
            write_picture(root / folder / name / "000001.jpg", render(scene, camera).image)
    (root / "data/train/boxes").mkdir()
    (root / "data/train/boxes/000001.json").write_text(
        '[{"category": "car", "centre": [9, 0, 1], "size": [4, 2, 2], "yaw": 0}]'
    )
    rig.save(root / "rig.yaml")
    for folder in ("run", "runs/first"):
        (root / folder).mkdir(parents=True)
        shutil.copy(find_weights("sim"), root / folder / "model.safetensors")

    camera = Camera((320, 192), intrinsic_matrix(200, 200, 160, 90))
    pair = bev.Rig(
        {side: camera.moved(mounted((0, y, 1.6), 0)) for side, y in (("left", 0), ("right", -0.5))}
    )
    pair.save(root / "stereo.yaml")
    for name, side in {
        "left": "left",
        "first": "left",
        "right": "right",
        "second": "right",
        "photos/a": "left",
    }.items():
        write_picture(root / f"{name}.png", render(scene, pair[side]).image)
    with video_writer(root / "clip.mp4", 10) as append:
        for step in range(10):
            append(render(scene, camera.moved(mounted((0.25 * step, 0, 1.6), 0, 0.1))).image)
    write_chessboards(root, pair)
    shutil.copy(root / "my-drive/front/000001.jpg", root / "front.jpg")
    shutil.copy(root / "my-drive/back/000001.jpg", root / "back.jpg")
    write_calibrations(root)
    return root


def write_chessboards(root, pair):
    """Five tilted views of a board with 9 x 6 inner corners, and a white border."""
    squares = np.pad(np.indices((7, 10)).sum(axis=0) % 2 * 255, 1, constant_values=255).astype(
        np.uint8
    )
    board = np.kron(squares, np.ones((16, 16), np.uint8))
    corners = np.array([[0, 0], [192, 0], [192, 144], [0, 144]], np.float32)
    flat = np.column_stack([np.zeros(4), (96 - corners[:, 0]) / 110, (72 - corners[:, 1]) / 110])
    for number, (yaw, pitch) in enumerate(
        [(0.5, 0), (-0.5, 0.1), (0, 0.5), (0.1, -0.5), (0.35, 0.35)]
    ):
        points = transform(planar_pose(2.2, -0.25, yaw, 1.6) @ axis_rotation(1, pitch), flat)
        for side, camera in pair.items():
            large = camera.resized((640, 384))
            homography = cv2.getPerspectiveTransform(
                corners, large.project(points)[0].astype(np.float32)
            )
            picture = cv2.warpPerspective(board, homography, large.size, borderValue=128)
            picture = cv2.resize(picture, camera.size, interpolation=cv2.INTER_AREA)
            write_picture(root / side / f"{number}.png", cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB))


def write_calibrations(root):
    """In Kalibr's, DDAD's and ROS's formats."""
    kalibr = {
        "camera_model": "pinhole",
        "intrinsics": [460, 460, 376, 240],
        "resolution": [752, 480],
    }
    kalibr |= {"distortion_model": "radtan", "distortion_coeffs": [-0.2, 0.05, 0, 0]}
    (root / "camchain.yaml").write_bytes(to_yaml({"cam0": kalibr}))
    mount = {
        "translation": {"x": 1.5, "y": 0, "z": 1.5},
        "rotation": {"qw": 0.5, "qx": -0.5, "qy": 0.5, "qz": -0.5},
    }
    optics = {"fx": 1060, "fy": 1060, "cx": 968, "cy": 608}
    ddad = {"names": ["CAMERA_01"], "intrinsics": [optics], "extrinsics": [mount]}
    (root / "calibration.json").write_text(json.dumps(ddad))
    for name in ("front", "back"):
        matrix = "camera_matrix: {data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}"
        matrix += "\ndistortion_coefficients: {data: [0, 0, 0, 0, 0]}"
        (root / f"{name}.yaml").write_text(
            f"image_width: 640\nimage_height: 480\ndistortion_model: plumb_bob\n{matrix}"
        )


def arguments_of(line):
    line = re.sub(r"--minutes \d+", "", line.partition("bev ")[2].partition("#")[0]).replace(
        "/data/nuscenes", "nuscenes"
    )
    if "FRAME.npz" in line:
        line = line.replace("maps/FRAME.npz", str(min(Path("maps").glob("*.npz"))))
    return shlex.split(
        " ".join([line, *(more for start, more in QUICKER.items() if line.startswith(start + " "))])
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^(bev |```python)", page.read_text(), re.M)],
    ids=lambda page: page.name,
)
def test_the_commands_and_snippets_run(page, stand_ins, sim, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.syspath_prepend(Path.cwd())
    rgb = cv2.imread("front.jpg")[..., ::-1].copy()
    names = {"rgb_uint8_hwc": rgb, "result": sim.predict({"CAM_FRONT": rgb})}
    if page.name == "planning.md":
        names["result"].save("maps/000001.npz")
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.S):
        if language == "python":
            block = block.replace("/data/nuscenes", "nuscenes")
            if named := re.match(r"# (\w+)\.py\n", block):  # a file that the page goes on to use
                Path(f"{named[1]}.py").write_text(block)
                monkeypatch.delitem(sys.modules, named[1], raising=False)
                invalidate_caches()
            else:
                exec(block, names)
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("bev ") and (".ncnn" not in line or find_spec("ncnn")):
                code, output = cli(*arguments_of(line))
                assert code == 0, f"{line}: {output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_tools_exist(page):
    text = page.read_text()
    assert all(
        (page.parent / target).exists() for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    )
    assert all(find_spec(module) for module in re.findall(r"python -m (tools\.\w+)", text))
