"""Time every feature through Python, the command and the exported file, at the usual size and at ten times it.

Each case runs in a process of its own, on two threads. Prints a Markdown table.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

import bev
from bev.arrays import Size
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
from bev.stereo import StereoPair
from bev.twoview.examples import example_pair
from bev.twoview.export import export_pair
from tools.stereo_ranging import PAIR, trials
from tools.timing import in_fresh_process

Case = tuple[
    str, str, str, str
]  # feature, size, interface, and a program that leaves milliseconds in `answer`
_HD, _4K = (1600, 900), (3840, 2160)


def repeated(setup: str, call: str) -> str:
    return f"from bev.liftsplat.bench import median_milliseconds\n{setup}\nanswer = median_milliseconds(lambda: {call}, 1)"


def command(line: str) -> str:
    """The time includes Python's start and the imports."""
    start = f"import sys, bev.cli\nsys.argv = ['bev', *{line.split()!r}]"
    return f"{start}\ntry: bev.cli.main()\nexcept SystemExit as end: assert not end.code, end.code"


def recording(name: str, cameras: int, size: Size, frames: int) -> bev.Rig:
    intrinsics = intrinsic_matrix(0.8 * size[0], 0.8 * size[0], size[0] / 2, size[1] / 2)
    rig = bev.Rig(
        {
            f"c{i}": Camera(size, intrinsics, mounted((1, 0, 1.5), 2 * np.pi * i / cameras))
            for i in range(cameras)
        }
    )
    rig.save(f"{name}/rig.yaml")
    for camera, image in example_images(rig).items():
        write_picture(first := Path(name, camera, "0.jpg"), image)
        for frame in range(1, frames):
            first.with_stem(str(frame)).hardlink_to(first)
    return rig


def predicting() -> Iterator[Case]:
    network, metadata = open_network(find_weights("sim"))
    save_weights(
        Path("fine.safetensors"),
        network,
        ModelMetadata(
            replace(metadata.config, grid=bev.Grid(cell=0.25)), metadata.rig, ""
        ).entries(),
    )
    sizes = {
        "6 cameras": (6, _HD),
        "1 camera": (1, _HD),
        "12 cameras": (12, _HD),
        "6 cameras, 4K": (6, _4K),
        "400 x 400 grid": (6, _HD),
    }
    for index, (size, rig_size) in enumerate(sizes.items()):
        weights, rig = (
            "fine.safetensors" if "grid" in size else "sim",
            recording(name := f"drive{index}", *rig_size, 1),
        )
        export(weights, Path(f"{name}.onnx"), rig)
        files = {camera: f"{name}/{camera}/0.jpg" for camera in rig}
        for interface, model in (("Python", weights), ("ONNX", f"{name}.onnx")):
            setup = f"import bev; model, rig = bev.load({model!r}), bev.Rig.load('{name}/rig.yaml')"
            yield "JPEGs to map", size, interface, repeated(setup, f"model.predict({files!r}, rig)")
    for frames in (200, 2000):
        recording(f"long{frames}", 1, _HD, frames)
        yield (
            "`bev predict`, 1 camera",
            f"{frames} frames",
            "Command, ONNX",
            command(f"predict drive1.onnx long{frames} --out maps{frames} --no-pictures"),
        )
    yield (
        "`bev predict`, 1 camera, pictures",
        "200 frames",
        "Command, ONNX",
        command("predict drive1.onnx long200 --out drawn"),
    )
    yield (
        "`bev predict`, 1 camera",
        "200 frames",
        "Command",
        command("predict sim long200 --out maps --no-pictures"),
    )
    yield "`bev export`", "6 cameras", "Command", command("export sim --out again.onnx")
    for index in (0, 3):
        yield (
            "`bev check`",
            list(sizes)[index],
            "Command",
            command(f"check drive{index} --out check{index}.jpg"),
        )


def planning() -> Iterator[Case]:
    for cell, side in ((0.5, 200), (0.25, 400)):
        obstacles = np.random.default_rng(0).random((1, side, side)) < 0.001
        obstacles[:, int(0.45 * side) : int(0.6 * side)] = False
        bev.Result(("vehicle",), obstacles.astype(np.float32), bev.Grid(cell=cell)).save(
            f"map{side}.npz"
        )
        setup = f"import bev.planning; scene, planner = bev.Result.load('map{side}.npz'), bev.planning.Planner()"
        yield (
            "A plan",
            f"{side} x {side} grid",
            "Python",
            repeated(setup, "planner.plan(scene, 8.0)"),
        )
        yield (
            "`bev plan`",
            f"{side} x {side} grid",
            "Command",
            command(f"plan map{side}.npz --speed 8"),
        )
    for count in (1000, 10_000):
        setup = "import bev, numpy as np; from bev.planning import shoot\n"
        setup += f"paths, cost = np.random.rand({count}, 20, 2) * 40, np.random.rand(200, 200)"
        yield "Costing trajectories", f"{count}", "Python", repeated(setup, "shoot(cost, paths)")


def learning() -> Iterator[Case]:
    for scenes in (2, 20):
        yield (
            "`bev simulate`",
            f"{10 * scenes} frames",
            "Command",
            command(f"simulate towns{scenes} --scenes {scenes} --frames 10"),
        )
        yield (
            "`bev eval`",
            f"{10 * scenes} frames",
            "Command",
            command(f"eval sim --data towns{scenes} --split all"),
        )
        yield (
            "`bev labels`",
            f"{10 * scenes} frames",
            "Command",
            command(f"labels towns{scenes} --protocol exact --out l{scenes}.npz"),
        )
    for steps in (5, 50):
        yield (
            "`bev train fast`",
            f"{steps} steps",
            "Command",
            command(
                f"train fast --data towns2 --out run{steps} train.steps={steps} data.val_split=none"
            ),
        )
    yield "`bev demo`", "", "Command", command("demo")


def pairs() -> Iterator[Case]:
    for kind, model, sizes in (
        ("stereo", "StereoModel", ((720, 480), (2272, 1536))),
        ("flow", "FlowModel", ((640, 480), (2048, 1536))),
    ):
        for width, height in sizes:
            files, size = [f"{kind}{width}-{side}.jpg" for side in "ab"], f"{width} x {height}"
            for file, image in zip(
                files, example_pair((width, height), kind == "stereo"), strict=True
            ):
                write_picture(Path(file), image)
            export_pair(kind, kind, Path(f"{kind}{width}.onnx"), (width, height), 188)
            call, line = (
                f"model.predict(*{files!r}{', None, 188' * (kind == 'stereo')})",
                "flow predict {} {} --out a.flo",
            )
            line = (
                "stereo disparity {} {} --max-disparity 188 --out a.pfm"
                if kind == "stereo"
                else line
            )
            for interface, weights in (("Python", kind), ("ONNX", f"{kind}{width}.onnx")):
                yield (
                    kind.title(),
                    size,
                    interface,
                    repeated(
                        f"from bev.{kind} import {model}; model = {model}.load({weights!r})", call
                    ),
                )
            yield kind.title(), size, "Command", command(line.format(*files))
    images = next(trials(0, [0.6]))[0]
    for width, height in ((720, 480), (2280, 1520)):
        pair = StereoPair(*(camera.resized((width, height)) for camera in PAIR.cameras))
        bev.Rig(dict(zip(("left", "right"), pair.cameras, strict=True))).save("pair.yaml")
        for side, image in zip(("left", "right"), images, strict=True):
            cv2.imwrite(f"{side}.jpg", cv2.resize(image, (width, height)))
        setup, size = (
            "from bev.stereo import StereoPair, find_targets; pair = StereoPair.load('pair.yaml')",
            f"{width} x {height}",
        )
        yield (
            "Ranging",
            size,
            "Python",
            repeated(setup, "find_targets('left.jpg', 'right.jpg', pair)"),
        )
        yield (
            "Ranging",
            size,
            "Command",
            command("stereo range left.jpg right.jpg --calibration pair.yaml"),
        )
        yield (
            "`bev stereo map`",
            size,
            "Command",
            command(f"stereo map left.jpg right.jpg --calibration pair.yaml --out stereo{width}"),
        )


def video() -> Iterator[Case]:
    """Everything but the training, which takes the time that it is given."""
    world, camera = (
        World(5, 30),
        Camera((416, 160), intrinsic_matrix(260, 260, 208, 70), mounted((1.5, 0, 1.6), 0)),
    )
    for frame in range(300):
        write_picture(Path(f"clip300/{frame}.jpg"), image := render(world.scene(), camera).image)
        if frame < 30:
            write_picture(Path(f"clip30/{frame}.jpg"), image)
        world.advance(0.1)
    for frames in (30, 300):
        yield (
            "`bev video fit`, no training",
            f"{frames} frames",
            "Command",
            command(f"video fit clip{frames} --out fit{frames} train.steps=0"),
        )
    setup = "from bev.videodepth.model import DepthModel; model = DepthModel.load('fit30')"
    yield (
        "Depth from one image",
        "416 x 160",
        "Python",
        repeated(setup, "model.predict('clip30/0.jpg')"),
    )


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
                print(
                    f"| {feature} | {size} | {interface} | {float(f'{milliseconds:.3g}'):g} | {megabytes:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
