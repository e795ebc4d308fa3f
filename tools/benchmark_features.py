"""Time every feature through Python, the command and the exported file.

Each runs at the usual size and at ten times it, in a process of its own, on two threads.
Prints a Markdown table.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

import bev
from bev.arrays import Size
from bev.flow.export import export_flow
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import mounted
from bev.io.model_files import find_weights
from bev.io.pictures import write_picture
from bev.io.weights import save_weights
from bev.liftsplat.bench import example_images
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.export import export
from bev.liftsplat.metadata import ModelMetadata
from bev.sim.render import render
from bev.sim.world import World
from bev.stereo.export import export_stereo
from bev.twoview.examples import example_pair
from tools.stereo_ranging import PAIR, trials
from tools.timing import in_fresh_process

_HD = (1600, 900)
_4K = (3840, 2160)
_MAX_DISPARITY = 188


class Case(NamedTuple):
    """A row of the table."""

    feature: str
    size: str
    interface: str
    program: str  # it leaves milliseconds in `answer`, or else is timed as a whole


def call(feature: str, size: str, setup: str, expression: str, interface: str = "Python") -> Case:
    """The median time of an expression, after its setup."""
    lines = [
        "from bev.timing import median_milliseconds",
        setup,
        f"answer = median_milliseconds(lambda: {expression}, 1)",
    ]
    return Case(feature, size, interface, "\n".join(lines))


def command(feature: str, size: str, line: str, interface: str = "Command") -> Case:
    """The time of a `bev` command, with Python's start and the imports."""
    lines = [
        "import sys, bev.cli",
        f"sys.argv = ['bev', *{line.split()!r}]",
        "try: bev.cli.main()",
        "except SystemExit as end: assert not end.code, end.code",
    ]
    return Case(feature, size, interface, "\n".join(lines))


def recording(name: str, cameras: int, size: Size, frames: int) -> bev.Rig:
    """Write a folder of repeated frames from a ring of cameras."""
    intrinsics = intrinsic_matrix(0.8 * size[0], 0.8 * size[0], size[0] / 2, size[1] / 2)
    poses = [mounted((1, 0, 1.5), 2 * np.pi * index / cameras) for index in range(cameras)]
    rig = bev.Rig({f"c{index}": Camera(size, intrinsics, pose) for index, pose in enumerate(poses)})
    rig.save(f"{name}/rig.yaml")
    for camera, image in example_images(rig).items():
        first = Path(name, camera, "0.jpg")
        write_picture(first, image)
        for frame in range(1, frames):
            first.with_stem(str(frame)).hardlink_to(first)
    return rig


def predicting() -> Iterator[Case]:
    network, metadata = open_network(find_weights("sim"))
    fine = replace(metadata.config, grid=bev.Grid(cell=0.25))
    save_weights(Path("fine.safetensors"), network, ModelMetadata(fine, metadata.rig, "").entries())
    sizes = {
        "6 cameras": (6, _HD),
        "1 camera": (1, _HD),
        "12 cameras": (12, _HD),
        "6 cameras, 4K": (6, _4K),
        "400 x 400 grid": (6, _HD),
    }
    for index, (size, (cameras, image_size)) in enumerate(sizes.items()):
        name = f"drive{index}"
        weights = "fine.safetensors" if "grid" in size else "sim"
        rig = recording(name, cameras, image_size, frames=1)
        export(weights, Path(f"{name}.onnx"), rig)
        files = {camera: f"{name}/{camera}/0.jpg" for camera in rig}
        for interface, model in (("Python", weights), ("ONNX", f"{name}.onnx")):
            setup = f"import bev; model, rig = bev.load({model!r}), bev.Rig.load('{name}/rig.yaml')"
            yield call("JPEGs to map", size, setup, f"model.predict({files!r}, rig)", interface)

    feature = "`bev predict`, 1 camera"
    for frames in (200, 2000):
        recording(f"long{frames}", 1, _HD, frames)
        line = f"predict drive1.onnx long{frames} --out maps{frames} --no-pictures"
        yield command(feature, f"{frames} frames", line, "Command, ONNX")
    line = "predict drive1.onnx long200 --out drawn"
    yield command(f"{feature}, pictures", "200 frames", line, "Command, ONNX")
    yield command(feature, "200 frames", "predict sim long200 --out maps --no-pictures")
    yield command("`bev export`", "6 cameras", "export sim --out again.onnx")
    yield command("`bev check`", "6 cameras", "check drive0 --out check0.jpg")
    yield command("`bev check`", "6 cameras, 4K", "check drive3 --out check3.jpg")


def planning() -> Iterator[Case]:
    for cell, side in ((0.5, 200), (0.25, 400)):
        obstacles = np.random.default_rng(0).random((1, side, side)) < 0.001
        obstacles[:, int(0.45 * side) : int(0.6 * side)] = False
        file = f"map{side}.npz"
        bev.Result(("vehicle",), obstacles.astype(np.float32), bev.Grid(cell=cell)).save(file)
        size = f"{side} x {side} grid"
        setup = f"import bev.planning; scene = bev.Result.load({file!r})\n"
        setup += "planner = bev.planning.Planner()"
        yield call("A plan", size, setup, "planner.plan(scene, 8.0)")
        yield command("`bev plan`", size, f"plan {file} --speed 8")
    for count in (1000, 10_000):
        setup = "import bev, numpy as np; from bev.planning import shoot\n"
        setup += f"paths, cost = np.random.rand({count}, 20, 2) * 40, np.random.rand(200, 200)"
        yield call("Costing trajectories", f"{count}", setup, "shoot(cost, paths)")


def learning() -> Iterator[Case]:
    for scenes in (2, 20):
        size = f"{10 * scenes} frames"
        data = f"towns{scenes}"
        yield command("`bev simulate`", size, f"simulate {data} --scenes {scenes} --frames 10")
        yield command("`bev eval`", size, f"eval sim --data {data} --split all")
        yield command("`bev labels`", size, f"labels {data} --protocol exact --out l{scenes}.npz")
    for steps in (5, 50):
        line = f"train fast --data towns2 --out run{steps} train.steps={steps} data.val_split=none"
        yield command("`bev train fast`", f"{steps} steps", line)
    yield command("`bev demo`", "", "demo")


def pair_files(name: str, size: Size, stereo: bool) -> list[str]:
    """Write a generated pair."""
    files = [f"{name}-a.jpg", f"{name}-b.jpg"]
    for file, image in zip(files, example_pair(size, stereo), strict=True):
        write_picture(Path(file), image)
    return files


def stereo() -> Iterator[Case]:
    for width, height in ((720, 480), (2272, 1536)):
        size = f"{width} x {height}"
        left, right = pair_files(f"stereo{width}", (width, height), stereo=True)
        exported = f"stereo{width}.onnx"
        export_stereo("stereo", Path(exported), (width, height), _MAX_DISPARITY)
        predict = f"model.predict({left!r}, {right!r}, None, {_MAX_DISPARITY})"
        for interface, weights in (("Python", "stereo"), ("ONNX", exported)):
            setup = f"from bev.stereo import StereoModel; model = StereoModel.load({weights!r})"
            yield call("Stereo", size, setup, predict, interface)
        line = f"stereo disparity {left} {right} --max-disparity {_MAX_DISPARITY}"
        yield command("Stereo", size, f"{line} --out a{width}.pfm")


def flow() -> Iterator[Case]:
    for width, height in ((640, 480), (2048, 1536)):
        size = f"{width} x {height}"
        first, second = pair_files(f"flow{width}", (width, height), stereo=False)
        exported = f"flow{width}.onnx"
        export_flow("flow", Path(exported), (width, height))
        for interface, weights in (("Python", "flow"), ("ONNX", exported)):
            setup = f"from bev.flow import FlowModel; model = FlowModel.load({weights!r})"
            yield call("Flow", size, setup, f"model.predict({first!r}, {second!r})", interface)
        yield command("Flow", size, f"flow predict {first} {second} --out a{width}.flo")


def ranging() -> Iterator[Case]:
    images, _ = next(trials(0, [0.6]))
    for width, height in ((720, 480), (2280, 1520)):
        size = f"{width} x {height}"
        left, right = (camera.resized((width, height)) for camera in PAIR.cameras)
        bev.Rig({"left": left, "right": right}).save("pair.yaml")
        for side, image in zip(("left", "right"), images, strict=True):
            cv2.imwrite(f"{side}.jpg", cv2.resize(image, (width, height)))
        setup = "from bev.stereo import StereoPair, find_targets\n"
        setup += "pair = StereoPair.load('pair.yaml')"
        yield call("Ranging", size, setup, "find_targets('left.jpg', 'right.jpg', pair)")
        inputs = "left.jpg right.jpg --calibration pair.yaml"
        yield command("Ranging", size, f"stereo range {inputs}")
        yield command("`bev stereo map`", size, f"stereo map {inputs} --out stereo{width}")


def pairs() -> Iterator[Case]:
    yield from stereo()
    yield from flow()
    yield from ranging()


def video() -> Iterator[Case]:
    """Everything but the training, which takes the time that it is given."""
    world = World(5, 30)
    camera = Camera((416, 160), intrinsic_matrix(260, 260, 208, 70), mounted((1.5, 0, 1.6), 0))
    for frame in range(300):
        image = render(world.scene(), camera).image
        write_picture(Path(f"clip300/{frame}.jpg"), image)
        if frame < 30:
            write_picture(Path(f"clip30/{frame}.jpg"), image)
        world.advance(0.1)
    for frames in (30, 300):
        line = f"video fit clip{frames} --out fit{frames} train.steps=0"
        yield command("`bev video fit`, no training", f"{frames} frames", line)
    setup = "from bev.videodepth.model import DepthModel; model = DepthModel.load('fit30')"
    yield call("Depth from one image", "416 x 160", setup, "model.predict('clip30/0.jpg')")


def main() -> None:
    groups = {each.__name__: each for each in (predicting, planning, learning, pairs, video)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    chosen = parser.parse_args().only
    os.environ.update(OMP_NUM_THREADS="2", OPENCV_FOR_THREADS_NUM="2")
    print("| Feature | Size | Through | ms | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in chosen:
            for feature, size, interface, program in groups[name]():
                start = time.perf_counter()
                milliseconds, megabytes = in_fresh_process(program)
                milliseconds = milliseconds or 1000 * (time.perf_counter() - start)
                rounded = float(f"{milliseconds:.3g}")
                row = f"| {feature} | {size} | {interface} | {rounded:g} | {megabytes:.0f} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
