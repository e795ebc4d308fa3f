"""No command loses a file: not an input, not a user's own, and not an earlier result."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
from PIL import Image

import bev
from bev.cli import app
from bev.datasets.clips import open_clip
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import mounted
from bev.io import output_kinds
from bev.io.fields import write_flow, write_scalars
from bev.io.model_files import find_weights
from bev.io.output_kinds import MAPS, MAPS_VIDEO, PLAN_PICTURE
from bev.io.outputs import MANIFEST, Output
from bev.io.pictures import video_writer, write_picture
from bev.io.video import Video

posix_only = pytest.mark.skipif(
    os.name != "posix", reason="needs signals, resource limits and links"
)
UNTRAINED = "train.steps=0 train.workers=0"
PAIR = "--calibration pair.yaml --weights stereo.safetensors"

# For each command, its ways of writing: {.jpg} is a file of that suffix, and {} a folder. Every other word
# that names a file or a folder is an input.
CASES = {
    "bench": [],
    "check": ["drive --rig rig.yaml --out {.jpg}", "one --rig rig.yaml --out {.png}"],
    "demo": ["--weights sim.safetensors --out {}"],
    "depth": ["--data drive --stereo front back --out {}"],
    "eval": ["sim.safetensors --data drive --report {.html}", "map.npz --data drive --report {.html}"],
    "experiment": ["drop sim.safetensors --data drive --out {}"],
    "export": ["sim.safetensors --rig rig.yaml --data drive --out {.onnx}"],
    "labels": ["drive --out {.npz}"],
    "plan": [
        "map.npz --speed 1 --route route.yaml --settings settings.yaml --nav2 {.yaml}",
        "map.npz --speed 1 --route route.yaml --settings settings.yaml --picture {.png}",
    ],
    "predict": [
        "sim.safetensors drive --rig rig.yaml --out {}",
        "sim.safetensors one --rig rig.yaml --out {}",
        "sim.safetensors filmed --rig rig.yaml --out new --video {.mp4}",
    ],
    "rig": ["rig.yaml --out {.yaml}", "drive --out {.yaml}"],
    "simulate": ["--rig rig.yaml {}"],
    "train": [f"tiny/config.yaml --data drive --out {{}} {UNTRAINED}"],
    "flow eval": [],
    "flow generate": ["--pairs 1 --pictures left {}"],
    "flow predict": ["left.png right.png --out {.png}", "left --out {}", "filmed/front.mp4 --out {}"],
    "flow train": [f"--data chairs --config recipe/config.yaml --out {{}} {UNTRAINED}"],
    "stereo calibrate": ["left right --pattern 9x6 --square 0.02 --out {.png}"],
    "stereo disparity": [f"left.png right.png {PAIR} --out {{.png}}", f"left right {PAIR} --out {{}}"],
    "stereo eval": [],
    "stereo generate": ["--pairs 1 --pictures left {}"],
    "stereo map": [
        f"left right {PAIR} --vehicle settings.yaml --out {{}}",
        f"jpegs/left.jpg jpegs/right.jpg {PAIR} --out {{}}",
    ],
    "stereo range": [f"left.png right.png {PAIR} --out {{.png}}", f"left right {PAIR} --out {{}}"],
    "stereo target": ["--out {.svg}"],
    "stereo train": [f"--data kitti --weights start/model.safetensors --out {{}} {UNTRAINED}"],
    "video depth": ["start/model.safetensors tum --out {}"],
    "video fit": ["tum --rig single/camera.yaml --masks left --out {}"],
}  # fmt: skip
# The folders of inputs that hold no file of the result's, and would read none: the command runs.
ROOMY = {
    "experiment": "drive",
    "predict": "drive",
    "train": "drive",
    "flow predict": "filmed",
    "flow train": "chairs",
    "stereo train": "kitti kitti/image_2 kitti/image_3 kitti/disp_occ_0",
    "video depth": "start tum/depth",
    "video fit": "tum/depth",
}
OUTPUT_OPTIONS = {"out", "video", "report", "picture", "nav2"}


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def snapshot(root=Path()):
    return {
        path: path.read_bytes()
        for path in root.rglob("*")
        if path.is_file() and path.stat().st_size < 1e6
    }


def visible(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    image = cv2.resize(np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8), (96, 64))

    def camera(y, yaw):
        return Camera((96, 64), intrinsic_matrix(70, 70, 47.5, 31.5), mounted((1, y, 1.5), yaw))

    rig = bev.Rig(
        {"front": camera(0, 0), "back": camera(0, np.pi), "spare": camera(0.5, np.pi / 2)}
    )
    for name in ("rig.yaml", "drive/rig.yaml"):
        rig.save(root / name)
    rig.subset(["front"]).save(root / "single/camera.yaml")
    bev.Rig({"left": camera(0.1, 0), "right": camera(-0.1, 0)}).save(root / "pair.yaml")
    names = "drive/front/1.png drive/front/2.png drive/back/1.png drive/back/2.png one/front.png one/back.png"
    names += " left/1.png left/2.png right/1.png right/2.png left.png right.png jpegs/left.jpg jpegs/right.jpg"
    names += " tum/rgb/1.5.png tum/rgb/2.5.png tum/rgb/3.5.png chairs/0_img1.ppm chairs/0_img2.ppm"
    names += " kitti/image_2/0_10.png kitti/image_3/0_10.png"
    for name in names.split():
        write_picture(root / name, image)
    for name in ("tum/depth/1.4.png", "kitti/disp_occ_0/0_10.png"):
        write_scalars(root / name, np.ones((64, 96)))
    write_flow(root / "chairs/0_flow.flo", np.ones((64, 96, 2)))
    with video_writer(root / "filmed/front.mp4", 10) as append:
        append(image)
        append(image)
    texts = {
        "drive/boxes/1.json": '[{"category": "car", "centre": [9, 0, 1], "size": [4, 2, 2], "yaw": 0}]',
        "route.yaml": "[[0, 0], [30, 0]]",
        "settings.yaml": "{}",
        "recipe/config.yaml": "seed: 1",
        "tiny/config.yaml": "{model: {pretrained: false}, image: {size: [64, 32]}, data: {val_split: none}}",
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    bev.Result(("vehicle",), np.zeros((1, 200, 200), np.float32)).save(root / "map.npz")
    (root / "start").mkdir()
    copies = {
        "sim.safetensors": "sim",
        "stereo.safetensors": "stereo",
        "start/model.safetensors": "stereo",
    }
    for name, shipped in copies.items():
        shutil.copy(find_weights(shipped), root / name)
    return root


@pytest.fixture
def inputs(originals, tmp_path, monkeypatch):
    """The working folder, with an input of every kind."""
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "work"))


@pytest.fixture
def run(cli, monkeypatch):
    built = typer.main.get_command(app)  # once, since these tests run a thousand commands
    monkeypatch.setattr(typer.main, "get_command", lambda _: built)
    # `sim` may take the tests' noise for photographs.
    return lambda line: cli(
        *line.split(), *(["--allow-photographs"] if line.startswith(("predict", "exper")) else [])
    )


def aims(words, suffix, links, roomy):
    """Each input, each thing in it, and the folder that holds it; and each file again under other names."""
    named = [Path(word) for word in words if Path(word).exists()]
    paths = {each for path in named for each in (path, path.parent, *path.rglob("*"))} - {Path()}
    for number, path in enumerate(sorted(paths)):
        yield path
        if str(path) not in roomy:
            yield Path("missing/..") / path
        if suffix and path.is_file():
            soft = links / f"soft{number}{suffix}"
            hard = links / f"hard{number}{suffix}"
            soft.symlink_to(path.absolute())
            os.link(path, hard)
            yield from (soft, hard)


@posix_only
@pytest.mark.parametrize(
    ("name", "command"), [pytest.param(*each, id=each[0]) for each in commands()]
)
def test_no_command_touches_an_input(inputs, run, tmp_path_factory, name, command):
    options = {parameter.name for parameter in command.params}
    assert len(CASES[name]) >= len(options & OUTPUT_OPTIONS), "each output needs a case"
    stamps = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path().rglob("*.*")}
    roomy = ROOMY.get(name, "").split()
    for case in CASES[name]:
        before, _, rest = case.partition("{")
        suffix, _, after = rest.partition("}")
        for aim in aims(before.split(), suffix, tmp_path_factory.mktemp("links"), roomy):
            for flag in ("", "--overwrite") if "overwrite" in options else ("",):
                listing = set(Path().rglob("*"))
                code, message = run(f"{name} {before}{aim}{after} {flag}")
                if str(aim) not in roomy:
                    assert code == 1 and aim.name in message, (case, aim, flag)
                    assert set(Path().rglob("*")) == listing, (case, aim, flag)
                assert all(
                    (path.stat().st_ino, path.stat().st_mtime_ns) == was
                    for path, was in stamps.items()
                )


@pytest.mark.parametrize(
    "options",
    [
        "--out drive/spare",
        "--out drive/FRONT",
        "--out drive/labels/road",
        "--out new --video drive/front.mp4",
    ],
)
def test_nothing_is_put_where_it_would_be_read_as_data(inputs, run, options):
    before = snapshot()
    assert "would be read as data" in run(f"predict sim drive {options} --overwrite")[1]
    assert snapshot() == before and not Path("new").exists()


@posix_only
def test_data_that_is_linked_from_elsewhere_is_guarded_where_it_lies(inputs, run):
    Path("drive/back").rename("elsewhere")
    Path("drive/back").symlink_to("../elsewhere")
    Path("drive/front/1.png").rename("stored.png")
    Path("drive/front/1.png").symlink_to("../../stored.png")
    assert "would be read as data" in run("predict sim drive --out elsewhere --overwrite")[1]
    assert "is an input" in run("check drive --out stored.png --overwrite")[1]


def test_results_may_lie_beside_the_inputs_and_inside_them(inputs, run):
    for out in ("drive/maps", "."):
        assert run(f"predict sim drive --out {out}")[0] == 0
        assert "--overwrite" in run(f"predict sim drive --out {out}")[1]
        assert run(f"predict sim drive --out {out} --overwrite")[0] == 0
    assert (
        visible("drive/maps") == ["1.jpg", "1.npz", "2.jpg", "2.npz"] and Path("map.npz").exists()
    )
    with Output() as output:
        write_picture(
            output.folder(Path("tum/fit"), output_kinds.VIDEO_FIT, []) / "preview.jpg",
            np.zeros((8, 8, 3), np.uint8),
        )
    assert open_clip(Path("tum")).names == ["1.5", "2.5", "3.5"]


def test_overwrite_removes_all_of_the_earlier_result_and_nothing_else(inputs, run):
    assert run("predict sim drive --out maps --video maps/drive.mp4")[0] == 0
    assert Video(Path("maps/drive.mp4")).count == 2
    shutil.copy("map.npz", "maps/mine.npz")
    Path("maps/2.jpg").write_text("retouched")
    assert "2.jpg is in the way" in run("predict sim drive --out maps --overwrite")[1]
    for camera in ("front", "back"):
        Path("drive", camera, "2.png").unlink()
    shutil.copytree("maps", "copied", copy_function=shutil.copyfile)
    assert run("predict sim drive --out copied --no-pictures --overwrite")[0] == 0
    assert visible("copied") == ["1.npz", "2.jpg", "mine.npz"]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("predict sim drive", "MAPS"),
        ("stereo map left right --calibration pair.yaml", "MAPS"),
        ("stereo disparity left right --calibration pair.yaml", "DISPARITIES"),
        ("flow predict left --kitti --no-refine", "FLOWS"),
    ],
)
def test_a_folder_from_before_manifests_is_known_by_its_content(inputs, run, line, kind):
    assert run(f"{line} --out old")[0] == 0
    Path("old", MANIFEST).unlink()
    for path in Path("old").glob("*.npz"):  # as 0.1 wrote its maps
        arrays = dict(np.load(path))
        np.savez(path, **{name: arrays[name] for name in ("classes", "probs", "grid")})
    np.savez("old/notes.npz", x=1)
    cv2.imwrite("old/holiday.jpg", np.zeros((8, 8, 3), np.uint8))
    write_scalars(Path("old/truth.pfm"), np.ones((2, 2)))
    write_flow(Path("old/truth.png"), np.ones((2, 2, 2)))
    assert "--overwrite" in run(f"{line} --out old")[1]
    with Output(overwrite=True) as output:
        (output.folder(Path("old"), getattr(output_kinds, kind), ["new"]) / "new").touch()
    assert visible("old") == ["holiday.jpg", "new", "notes.npz", "truth.pfm", "truth.png"]


def test_a_map_that_the_user_copied_is_theirs(inputs, run):
    assert run("predict sim drive --out first")[0] == 0
    Path("picks").mkdir()
    for suffix in (".npz", ".jpg"):
        shutil.copy(f"first/1{suffix}", f"picks/near_miss{suffix}")
    assert run("predict sim drive --out picks --no-pictures --overwrite")[0] == 0
    assert visible("picks") == ["1.npz", "2.npz", "near_miss.jpg", "near_miss.npz"]


def test_maps_from_before_manifests_that_have_no_pictures(inputs, run):
    Path("old").mkdir()
    for name in ("1.npz", "9.npz"):
        shutil.copy("map.npz", Path("old", name))
    assert "--overwrite" in run("predict sim drive --out old")[1]
    assert run("predict sim drive --out old --no-pictures --overwrite")[0] == 0
    assert visible("old") == ["1.npz", "2.npz"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("check drive --out", "holiday.jpg"),
        ("plan map.npz --speed 1 --nav2", "mine.yaml"),
        ("labels drive --out", "mine.npz"),
        ("stereo target --out", "logo.svg"),
        ("stereo disparity left.png right.png --out", "truth.pfm"),
        ("flow predict left.png right.png --no-refine --out", "truth.flo"),
    ],
)
def test_a_named_file_is_replaced_unasked_only_if_it_is_such_a_result(inputs, run, line, name):
    shutil.copy(
        {".jpg": "jpegs/left.jpg", ".npz": "map.npz"}.get(Path(name).suffix, "rig.yaml"), name
    )
    before = snapshot()
    assert "--overwrite" in run(f"{line} {name}")[1] and snapshot() == before
    assert run(f"{line} {name} --overwrite")[0] == 0 and snapshot() != before
    assert run(f"{line} {name}")[0] == 0


@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".bmp", ".tif", ".webp", ".mp4", ".avi", ".mkv"]
)
def test_a_signed_file_reads_as_before(tmp_path, suffix):
    path = tmp_path / f"result{suffix}"
    picture = np.full((32, 48, 3), 200, np.uint8)
    is_video = suffix in (".mp4", ".avi", ".mkv")
    for _ in range(2):
        with Output() as output:
            if is_video:
                with video_writer(output.file(path, MAPS_VIDEO), 10) as append:
                    append(picture)
            else:
                write_picture(output.file(path, PLAN_PICTURE), picture)
    assert not is_video or Video(path).count == 1
    assert np.allclose(Video(path).read(0) if is_video else np.array(Image.open(path)), 200, atol=6)
    assert list(tmp_path.iterdir()) == [path]


def test_names_from_data_stay_in_the_folder(inputs, run):
    bev.Rig({"../../outside": bev.Rig.load("rig.yaml")["front"]}).save("escaping.yaml")
    listing = set(Path("..").rglob("*"))
    assert (
        "cannot be a file name"
        in run("simulate towns --rig escaping.yaml --scenes 1 --frames 1")[1]
    )
    for name in ("../outside.npz", str(Path("outside.npz").absolute())):
        with pytest.raises(bev.InputError, match="cannot be a file"):
            Output().folder(Path("maps"), MAPS, [name])
    assert set(Path("..").rglob("*")) == listing


def test_refusals_come_before_pytorch_is_imported(inputs):
    lines = [
        "predict sim drive --out drive/front",
        "train tiny/config.yaml --data drive --out tiny",
    ]
    lines += [
        "video fit tum --out tum",
        "export sim --rig rig.yaml --out rig.yaml",
        "depth --data drive --out drive",
    ]
    program = f"""
import sys, bev.cli
for line in {lines}:
    try:
        bev.cli.run(line.split())
    except SystemExit as stop:
        assert stop.code.startswith("error"), line
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def fill(folder, names, text):
    with Output(overwrite=True) as output:
        draft = output.folder(folder, MAPS, names)
        for name in names:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


@posix_only
@pytest.mark.parametrize("moves", range(8))
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_swap_that_stops_at_any_point_is_undone(tmp_path, monkeypatch, moves, is_killed):
    fill(tmp_path, ["a", "b", "sub/c"], "old")
    before = snapshot(tmp_path)
    move = shutil.move
    done = []

    def stopping(source, target):
        done.append(source)
        if len(done) == moves + 1:
            if is_killed:
                os._exit(9)
            raise OSError(errno.ENOSPC, "No space left on device")
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", stopping)
        if not is_killed:
            with pytest.raises(OSError, match="No space"):
                fill(tmp_path, ["a", "d", "other/e"], "new")
        elif child := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        else:
            try:
                fill(tmp_path, ["a", "d", "other/e"], "new")
            finally:
                os._exit(0)
    if is_killed:
        with pytest.raises(bev.InputError, match="--overwrite"), Output() as output:
            output.folder(tmp_path, MAPS, ["a"])
    assert snapshot(tmp_path) == before and visible(tmp_path) == ["a", "b", "sub"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@posix_only
def test_a_second_run_is_refused_and_a_killed_one_leaves_no_workers_and_no_obstacle(inputs, run):
    line = "simulate towns --rig single/camera.yaml --scenes 1 --frames"
    Path("towns").mkdir()
    # Every worker inherits the pipe, so that it closes only when the last has ended.
    first = subprocess.Popen(
        [sys.executable, "-m", "bev", *line.split(), "40"],
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        wait_until(lambda: any(Path("towns").rglob("*.jpg")))
        assert "another run" in run(f"{line} 1")[1]
        first.kill()
        first.communicate(timeout=30)
    except BaseException:
        os.killpg(first.pid, signal.SIGKILL)
        raise
    assert first.returncode == -signal.SIGKILL and visible("towns") == []
    assert run(f"{line} 1")[0] == 0
    assert len(list(Path("towns").rglob("*.jpg"))) == 1 and not any(Path("towns").glob(".*"))


def test_two_runs_cannot_share_a_folder_or_a_file(inputs, run):
    with Output() as output:
        output.folder(Path("maps"), MAPS, [])
        output.file(Path("target.svg"), output_kinds.TARGET)
        assert "another run" in run("predict sim drive --out drive/../maps --overwrite")[1]
        assert "another run" in run("stereo target --out target.svg")[1]
        assert run("stereo target --out other.svg")[0] == 0
    assert run("stereo target --out target.svg")[0] == 0 and not Path("maps").exists()


@posix_only
@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_a_full_disk_leaves_the_earlier_maps_and_video(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    noise = np.random.default_rng(0).integers(0, 255, (8, 64, 64, 3), np.uint8)

    def write(text):
        with Output(overwrite=True) as output:
            (output.folder(tmp_path / "maps", MAPS, ["1.npz"]) / "1.npz").write_text(text)
            with video_writer(output.file(tmp_path / f"drive{suffix}", MAPS_VIDEO), 10) as append:
                for picture in noise:
                    append(picture)

    write("old")
    before = snapshot(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for share in (0.3, 0.9, 0.99):
        resource.setrlimit(
            resource.RLIMIT_FSIZE,
            (int(share * len(before[tmp_path / f"drive{suffix}"])), limits[1]),
        )
        try:
            with pytest.raises((bev.InputError, OSError)):
                write("new")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert snapshot(tmp_path) == before
    write("new")
    assert (tmp_path / "maps/1.npz").read_text() == "new"
