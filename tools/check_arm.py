"""Run the shipped models' exports on emulated ARM boards, and compare with this machine. Needs Debian or Ubuntu.

Emulation checks results, never speed. Nothing is installed: Debian's packages are unpacked into --work.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bev
from bev.datasets.simulated import observe
from bev.flow import FlowModel
from bev.geometry.stock_rigs import ring_rig
from bev.io.fields import read_flow, read_scalars
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.liftsplat.export import export
from bev.liftsplat.virtual_cameras import view_images, virtual_cameras
from bev.sim.world import World
from bev.stereo import StereoModel
from bev.twoview.examples import example_pair
from bev.twoview.export import export_pair

PROJECT = Path(__file__).resolve().parents[1]
# onnxruntime reads the cores' identity from here, and crashes on a description of x86 cores.
CORTEX_A53 = (
    "processor\t: {}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n"
)

BARE_RUN = """import sys, numpy, onnxruntime
model, images, out = sys.argv[1:]
numpy.save(out, onnxruntime.InferenceSession(model).run(["probs"], {"images": numpy.load(images)})[0])"""

NCNN_RUN = """import sys, numpy; sys.path.append(sys.argv[1]); from ncnn_example import Network
numpy.save(sys.argv[4], Network(sys.argv[2])(*numpy.load(sys.argv[3]).transpose(0, 3, 1, 2)))"""
PAIR_SIZE = (128, 96)


def run(*command: object, **environment: str) -> str:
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
        }
        settings |= {
            "Dir::State": folder,
            "Dir::State::status": f"{folder}/status",
            "Dir::Cache": folder,
            "Debug::NoLocking": "1",
        }
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        run(
            *apt,
            "install",
            "--yes",
            "--download-only",
            "--no-install-recommends",
            *packages.split(),
        )
        root.mkdir(parents=True, exist_ok=True)
        for package in Path(folder, "archives").glob("*.deb"):
            run("dpkg", "-x", package, root)
    (root / ".complete").touch()
    return root


class Board:
    def __init__(
        self, work: Path, architecture: str, packages: str, emulator: str, cpu: str
    ) -> None:
        self.root = unpack_debian(work / architecture, architecture, packages)
        host = unpack_debian(
            work / "emulators", run("dpkg", "--print-architecture").strip(), "qemu-user-static"
        )
        self._python = [
            host / "usr/bin" / emulator,
            "-cpu",
            cpu,
            "-L",
            self.root,
            self.root / "usr/bin/python3",
        ]
        self.site = self.root / "site"

    def install(self, platforms: list[str], *requirements: object) -> None:
        version = (self.root / "usr/bin/python3").resolve().name.removeprefix("python")
        target = [
            "--target",
            self.site,
            "--upgrade",
            "--only-binary=:all:",
            "--python-version",
            version,
        ]
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            *target,
            *(f"--platform={each}" for each in platforms),
            *requirements,
        )

    def python(self, *arguments: object) -> str:
        algebra = ":".join(
            str(path) for name in ("blas", "lapack") for path in self.root.glob(f"usr/lib/*/{name}")
        )
        # -P: what runs is the installed wheel, not the checkout.
        return run(
            *self._python,
            "-P",
            *arguments,
            PYTHONPATH=str(self.site),
            QEMU_SET_ENV=f"LD_LIBRARY_PATH={algebra}",
        )


def require(name: str, error: float, tolerance: float) -> None:
    print(f"{name}: differs by {error:.1e}, of {tolerance:g} allowed", flush=True)
    if not error <= tolerance:
        sys.exit("The board disagrees with this machine.")


def check_aarch64(work: Path, scratch: Path) -> None:
    board = Board(work, "arm64", "python3 libstdc++6", "qemu-aarch64-static", "cortex-a53")
    (board.root / "proc").mkdir(exist_ok=True)
    (board.root / "proc/cpuinfo").write_text(
        "".join(map(CORTEX_A53.format, range(os.cpu_count() or 1)))
    )
    ignored = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "-w",
        scratch,
        shutil.copytree(PROJECT, scratch / "source", ignore=ignored),
    )
    platforms = [f"manylinux_2_{minor}_aarch64" for minor in (28, 27, 17)] + [
        "manylinux2014_aarch64"
    ]
    board.install(platforms, "-r", PROJECT / "board-requirements.txt")
    board.install(platforms, "--no-deps", *scratch.glob("*.whl"))
    for name, int8, largest, mean in (("float32", False, 1e-4, 1e-3), ("int8", True, 0.35, 3e-3)):
        export("sim", model := scratch / f"{name}.onnx", ring_rig(), int8)
        graphs, maps, plans = [], [], []
        for place, python in (
            ("here", lambda *arguments: run(sys.executable, *arguments)),
            ("board", board.python),
        ):
            python("-c", BARE_RUN, model, scratch / "views.npy", scratch / "probs.npy")
            graphs.append(np.load(scratch / "probs.npy"))
            python(
                "-m",
                "bev",
                "predict",
                model,
                scratch / "drive",
                "--out",
                out := scratch / f"{name}-{place}",
            )
            maps.append(bev.Result.load(out / "0.npz").probs)
            plan = python(
                "-m", "bev", "plan", scratch / f"{name}-here/0.npz", "--speed", "6", "--json"
            )
            plans.append(np.array(json.loads(plan)["trajectory"]))
        require(
            f"aarch64, {name}, the graph alone, at most",
            np.abs(graphs[0] - graphs[1]).max(),
            largest,
        )
        # The board's OpenCV may be another release, whose resampling rounds differently.
        require(
            f"aarch64, {name}, `bev predict`, on average", np.abs(maps[0] - maps[1]).mean(), mean
        )
        require("aarch64, `bev plan`, in metres", np.abs(plans[0] - plans[1]).max(), 0.01)
    for kind, verb, suffix, read in (
        ("stereo", "disparity", "pfm", read_scalars),
        ("flow", "predict", "flo", read_flow),
    ):
        export_pair(kind, kind, model := scratch / f"{kind}.onnx", PAIR_SIZE)
        images, out = (
            [scratch / f"{kind}{side}.png" for side in range(2)],
            scratch / f"{kind}.{suffix}",
        )
        for path, image in zip(images, example_pair(PAIR_SIZE, kind == "stereo"), strict=True):
            write_picture(path, image)
        run(
            sys.executable,
            *(arguments := ("-m", "bev", kind, verb, *images, "--weights", model, "--out", out)),
        )
        expected = read(out)
        out.unlink()
        board.python(*arguments)
        require(
            f"aarch64, `bev {kind} {verb}`, pixels on average",
            np.abs(read(out) - expected).mean(),
            0.02,
        )


def check_armv7(work: Path, scratch: Path) -> None:
    board = Board(
        work,
        "armhf",
        "python3 python3-numpy python3-opencv libgomp1",
        "qemu-arm-static",
        "cortex-a15",
    )
    board.install(["manylinux_2_31_armv7l"], "--no-deps", "ncnn")
    export("sim", scratch / "sim.ncnn", ring_rig())
    files = {name: scratch / "drive" / name / "0.png" for name in ring_rig()}
    board.python(
        PROJECT / "tools/ncnn_example.py",
        scratch / "sim.ncnn",
        scratch / "ncnn.npz",
        *(f"{name}={file}" for name, file in files.items()),
    )
    here = bev.load("sim").predict(files, ring_rig())
    actual = bev.Result.load(scratch / "ncnn.npz")
    require("ARMv7, ncnn, map, on average", np.abs(actual.probs - here.probs).mean(), 2e-4)
    require(
        "ARMv7, ncnn, cells that differ in being seen",
        np.count_nonzero(actual.seen != here.seen),
        0,
    )
    for kind, settings in (("stereo", (64,)), ("flow", ())):
        export_pair(kind, kind, folder := scratch / f"{kind}.ncnn", PAIR_SIZE, 60)
        np.save(scratch / "pair.npy", images := example_pair(PAIR_SIZE, kind == "stereo"))
        board.python(
            "-c",
            NCNN_RUN,
            PROJECT / "tools",
            folder / kind,
            scratch / "pair.npy",
            scratch / "out.npy",
        )
        expected = (
            (StereoModel if settings else FlowModel).load().engine(images[0], images[1], *settings)
        )
        require(
            f"ARMv7, ncnn, {kind}, pixels on average",
            np.abs(np.load(scratch / "out.npy") - expected).mean(),
            0.01,
        )


def main() -> None:
    checks = {"aarch64": check_aarch64, "armv7": check_armv7}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=PROJECT / ".arm", help="kept between runs")
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, (frame, _) = Path(folder), observe(World(5), ring_rig())
        frame.rig.save(scratch / "drive/rig.yaml")
        np.save(
            scratch / "views.npy",
            view_images(virtual_cameras(frame.rig, bev.load("sim").metadata), frame.images),
        )
        for name, image in frame.images.items():
            write_picture(scratch / "drive" / name / "0.png", read_image(image))
        for name in [options.only] if options.only else checks:
            checks[name](options.work.resolve(), scratch)


if __name__ == "__main__":
    main()
