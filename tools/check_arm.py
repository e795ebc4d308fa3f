"""Run the shipped models' exports on emulated ARM boards, and compare with this machine.

Emulation checks results, never speed. It needs Debian or Ubuntu, but installs nothing: Debian's
packages are unpacked into --work.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bev
from bev.arrays import Array
from bev.datasets.simulated import observe
from bev.flow import FlowModel
from bev.flow.export import export_flow
from bev.geometry.stock_rigs import ring_rig
from bev.io.fields import read_flow, read_scalars
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.liftsplat.export import export
from bev.liftsplat.virtual_cameras import view_images, virtual_cameras
from bev.sim.world import World
from bev.stereo import StereoModel
from bev.stereo.disparity import search_range
from bev.stereo.export import export_stereo
from bev.twoview.engine import PairEngine
from bev.twoview.examples import example_pair

PROJECT = Path(__file__).resolve().parents[1]
# onnxruntime reads the cores' identity from here, and crashes on a description of x86 cores.
CORTEX_A53 = (
    "processor\t: {}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n"
)

BARE_RUN = """import sys, numpy, onnxruntime
model, images, out = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
numpy.save(out, session.run(["probs"], {"images": numpy.load(images)})[0])"""

NCNN_RUN = """import sys, numpy; sys.path.append(sys.argv[1]); from ncnn_example import Network
numpy.save(sys.argv[4], Network(sys.argv[2])(*numpy.load(sys.argv[3]).transpose(0, 3, 1, 2)))"""
PAIR_SIZE = (128, 96)


def run(*command: object, **environment: str) -> str:
    """The command's output. If it fails, so does this tool."""
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def unpack_debian(root: Path, architecture: str, packages: str) -> Path:
    """Unpack the packages and all that they depend on into `root`, once."""
    if (root / ".complete").exists():
        return root
    with tempfile.TemporaryDirectory() as folder:
        for part in ("lists/partial", "archives/partial"):
            Path(folder, part).mkdir(parents=True)
        Path(folder, "status").touch()
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
            "Dir::State": folder,
            "Dir::State::status": f"{folder}/status",
            "Dir::Cache": folder,
            "Debug::NoLocking": "1",
        }
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        download = ["install", "--yes", "--download-only", "--no-install-recommends"]
        run(*apt, *download, *packages.split())
        root.mkdir(parents=True, exist_ok=True)
        for package in Path(folder, "archives").glob("*.deb"):
            run("dpkg", "-x", package, root)
    (root / ".complete").touch()
    return root


class Board:
    """Debian's Python for another architecture, under QEMU."""

    def __init__(
        self, work: Path, architecture: str, packages: str, emulator: str, cpu: str
    ) -> None:
        self.root = unpack_debian(work / architecture, architecture, packages)
        self.site = self.root / "site"
        own_architecture = run("dpkg", "--print-architecture").strip()
        host = unpack_debian(work / "emulators", own_architecture, "qemu-user-static")
        self._emulator = [host / "usr/bin" / emulator, "-cpu", cpu, "-L", self.root]
        self._python = self.root / "usr/bin/python3"

    def install(self, platforms: list[str], *requirements: object) -> None:
        """Wheels for the board, by this machine's pip."""
        version = self._python.resolve().name.removeprefix("python")
        options = ["--upgrade", "--only-binary=:all:", f"--python-version={version}"]
        options += [f"--platform={each}" for each in platforms]
        here("-m", "pip", "install", "--target", self.site, *options, *requirements)

    def python(self, *arguments: object) -> str:
        """Run the board's Python, and return its output."""
        algebra = [*self.root.glob("usr/lib/*/blas"), *self.root.glob("usr/lib/*/lapack")]
        libraries = "LD_LIBRARY_PATH=" + ":".join(map(str, algebra))
        # -P: what runs is the installed wheel, not the checkout.
        command = [*self._emulator, self._python, "-P", *arguments]
        return run(*command, PYTHONPATH=str(self.site), QEMU_SET_ENV=libraries)


def here(*arguments: object) -> str:
    """Run this machine's Python, and return its output."""
    return run(sys.executable, *arguments)


def require(name: str, error: float, tolerance: float) -> None:
    print(f"{name}: differs by {error:.1e}, of {tolerance:g} allowed", flush=True)
    if not error <= tolerance:
        sys.exit("The board disagrees with this machine.")


def check_aarch64(work: Path, scratch: Path) -> None:
    """The installed package with onnxruntime, on a Cortex-A53."""
    board = Board(work, "arm64", "python3 libstdc++6", "qemu-aarch64-static", "cortex-a53")
    cores = "".join(map(CORTEX_A53.format, range(os.cpu_count() or 1)))
    (board.root / "proc").mkdir(exist_ok=True)
    (board.root / "proc/cpuinfo").write_text(cores)

    ignored = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(PROJECT, scratch / "source", ignore=ignored)
    here("-m", "pip", "wheel", "--no-deps", "-w", scratch, source)
    platforms = [f"manylinux_2_{minor}_aarch64" for minor in (28, 27, 17)]
    platforms.append("manylinux2014_aarch64")
    board.install(platforms, "-r", PROJECT / "board-requirements.txt")
    board.install(platforms, "--no-deps", *scratch.glob("*.whl"))

    compare_maps(board, scratch, "float32", largest=1e-4, mean=1e-3)
    compare_maps(board, scratch, "int8", largest=0.35, mean=3e-3)
    export_stereo("stereo", scratch / "stereo.onnx", PAIR_SIZE)
    compare_command(board, "stereo", "disparity", scratch / "stereo.pfm", read_scalars)
    export_flow("flow", scratch / "flow.onnx", PAIR_SIZE)
    compare_command(board, "flow", "predict", scratch / "flow.flo", read_flow)


def compare_maps(board: Board, scratch: Path, precision: str, largest: float, mean: float) -> None:
    """The graph alone, `bev predict` and `bev plan`, here and on the board."""
    model = scratch / f"{precision}.onnx"
    export("sim", model, ring_rig(), int8=precision == "int8")
    graphs = []
    maps = []
    plans = []
    for place, python in (("here", here), ("board", board.python)):
        python("-c", BARE_RUN, model, scratch / "views.npy", scratch / "probs.npy")
        graphs.append(np.load(scratch / "probs.npy"))
        out = scratch / f"{precision}-{place}"
        python("-m", "bev", "predict", model, scratch / "drive", "--out", out)
        maps.append(bev.Result.load(out / "0.npz").probs)
        same_map = scratch / f"{precision}-here/0.npz"
        plan = python("-m", "bev", "plan", same_map, "--speed", "6", "--json")
        plans.append(np.array(json.loads(plan)["trajectory"]))
    title = f"aarch64, {precision}"
    require(f"{title}, the graph alone, at most", np.abs(graphs[0] - graphs[1]).max(), largest)
    # The board's OpenCV may be another release, whose resampling rounds differently.
    require(f"{title}, `bev predict`, on average", np.abs(maps[0] - maps[1]).mean(), mean)
    require("aarch64, `bev plan`, in metres", np.abs(plans[0] - plans[1]).max(), 0.01)


def compare_command(
    board: Board, kind: str, verb: str, out: Path, read: Callable[[Path], Array]
) -> None:
    """`bev KIND VERB` with the KIND.onnx that lies beside `out`, here and on the board."""
    images = [out.with_name(f"{kind}{side}.png") for side in range(2)]
    for path, image in zip(images, example_pair(PAIR_SIZE, kind == "stereo"), strict=True):
        write_picture(path, image)
    model = out.with_name(f"{kind}.onnx")
    arguments = ("-m", "bev", kind, verb, *images, "--weights", model, "--out", out)
    here(*arguments)
    expected = read(out)
    out.unlink()
    board.python(*arguments)
    error = np.abs(read(out) - expected).mean()
    require(f"aarch64, `bev {kind} {verb}`, pixels on average", error, 0.02)


def check_armv7(work: Path, scratch: Path) -> None:
    """The ncnn exports with tools/ncnn_example.py, on a Cortex-A15."""
    packages = "python3 python3-numpy python3-opencv libgomp1"
    board = Board(work, "armhf", packages, "qemu-arm-static", "cortex-a15")
    board.install(["manylinux_2_31_armv7l"], "--no-deps", "ncnn")

    model = scratch / "sim.ncnn"
    export("sim", model, ring_rig())
    files = {name: scratch / "drive" / name / "0.png" for name in ring_rig()}
    cameras = [f"{name}={file}" for name, file in files.items()]
    board.python(PROJECT / "tools/ncnn_example.py", model, scratch / "ncnn.npz", *cameras)
    expected = bev.load("sim").predict(files, ring_rig())
    actual = bev.Result.load(scratch / "ncnn.npz")
    require("ARMv7, ncnn, map, on average", np.abs(actual.probs - expected.probs).mean(), 2e-4)
    differing = np.count_nonzero(actual.seen != expected.seen)
    require("ARMv7, ncnn, cells that differ in being seen", differing, 0)

    export_stereo("stereo", scratch / "stereo.ncnn", PAIR_SIZE, max_disparity=60)
    compare_ncnn(board, scratch, "stereo", StereoModel.load().engine, search_range(PAIR_SIZE, 60))
    export_flow("flow", scratch / "flow.ncnn", PAIR_SIZE)
    compare_ncnn(board, scratch, "flow", FlowModel.load().engine)


def compare_ncnn(
    board: Board, scratch: Path, kind: str, engine: PairEngine, *settings: int
) -> None:
    """KIND.ncnn on the board, against PyTorch's `engine` here."""
    first, second = example_pair(PAIR_SIZE, kind == "stereo")
    pair = scratch / "pair.npy"
    out = scratch / "out.npy"
    np.save(pair, [first, second])
    board.python("-c", NCNN_RUN, PROJECT / "tools", scratch / f"{kind}.ncnn" / kind, pair, out)
    error = np.abs(np.load(out) - engine(first, second, *settings)).mean()
    require(f"ARMv7, ncnn, {kind}, pixels on average", error, 0.01)


def main() -> None:
    checks = {"aarch64": check_aarch64, "armv7": check_armv7}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=PROJECT / ".arm", help="kept between runs")
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        frame, _ = observe(World(5), ring_rig())
        frame.rig.save(scratch / "drive/rig.yaml")
        virtuals = virtual_cameras(frame.rig, bev.load("sim").metadata)
        np.save(scratch / "views.npy", view_images(virtuals, frame.images))
        for name, image in frame.images.items():
            write_picture(scratch / "drive" / name / "0.png", read_image(image))
        for name in [options.only] if options.only else checks:
            checks[name](options.work.resolve(), scratch)


if __name__ == "__main__":
    main()
