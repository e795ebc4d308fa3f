"""Time bev beside the original Lift-Splat-Shoot code, on two threads. Prints Markdown tables of milliseconds."""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.data import default_collate

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.geometry.poses import turn
from bev.liftsplat.export import export
from bev.liftsplat.frustum import SplatTable
from bev.liftsplat.model import Model
from bev.liftsplat.splat import Table, splat
from bev.liftsplat.virtual_cameras import FrustumGeometry, ego_motion, view_images
from tools import original
from tools.original import Original
from tools.timing import Work, in_fresh_process, print_row, side_by_side

BATCH = 4


class Benchmark:
    def __init__(self, checkout: Path, data: Path, fast: str, scratch: Path) -> None:
        self.data, self.fast, self.scratch = data, fast, scratch
        self.dataset = open_dataset(data)
        self.frames = [self.dataset.frame(index) for index in range(min(len(self.dataset), 6))]
        self.frame, self.tokens = self.frames[0], [frame.name for frame in self.frames]
        self.original = Original(checkout, data, list(self.frame.rig))
        # bev tunes its process's allocator, which the original's users do not have.
        self.their_process = ProcessPoolExecutor(1, get_context("spawn"))
        self.their_setting = checkout, data, tuple(self.frame.rig), tuple(self.tokens)
        self.their_samples = self.original.samples(self.tokens, training=False)
        self.their_inputs = default_collate([self.their_samples[0]])[:-1]
        self.checkpoint = str(scratch / "original.pt")
        torch.save(self.original.network().state_dict(), self.checkpoint)

    def compare(self, name: str, theirs: Work, ours: Work) -> None:
        print_row(name, *side_by_side(theirs, ours))

    def their_forward(self, index: int | None = None) -> None:
        self.their_process.submit(original.forward, self.their_setting, index).result()

    def our_forward(self, model: Model) -> Work:
        frustums = model.place(self.frame.rig, list(self.frame.rig))
        images = view_images(frustums.virtuals, self.frame.images)
        return lambda: model.engine(images, frustums, None)

    def in_turn(self, work: Callable[[int], object]) -> Work:
        indices = itertools.cycle(range(len(self.frames)))
        return lambda: work(next(indices))

    def splat(self) -> None:
        """At the paper's size: 41 bins, 8 x 22 pixels a camera, 64 channels."""
        their_splat, fixed = (
            self.original.splat(),
            bev.load(self.checkpoint).place(self.frame.rig, list(self.frame.rig)),
        )
        rng, geometry = np.random.default_rng(0), self.their_inputs[1:]
        heads = torch.randn(BATCH, len(fixed.virtuals), 41 + 64, 8, 22, requires_grad=True)
        our_heads = heads.detach().permute(0, 1, 3, 4, 2).contiguous().requires_grad_()
        gradient = torch.randn(BATCH, 64, 200, 200)
        our_gradient = gradient.permute(0, 2, 3, 1).reshape(-1, 64).contiguous()
        batch_geometry = [each.repeat(BATCH, *[1] * (each.ndim - 1)) for each in geometry]

        def moved() -> SplatTable:
            poses = turn(2, rng.normal(0, 0.01, len(fixed.virtuals)))
            return FrustumGeometry(
                fixed.virtuals, dict(zip(self.frame.rig, poses, strict=True))
            ).table

        def ours(outputs: torch.Tensor, table: SplatTable, pooling: str) -> torch.Tensor:
            pixels = outputs.flatten(0, 3)
            return splat(pixels[:, :41].softmax(dim=1), pixels[:, 41:], Table.of(table), pooling)

        def rows(pooling: str) -> None:
            def theirs() -> object:
                return their_splat(heads.detach()[:1], *geometry)

            name = f"Geometry, lift and splat (`{pooling}`)"
            self.compare(
                f"{name}: fixed rig",
                theirs,
                lambda: ours(our_heads.detach()[:1], fixed.table, pooling),
            )
            self.compare(
                f"{name}: new poses every frame",
                theirs,
                lambda: ours(our_heads.detach()[:1], moved(), pooling),
            )
            self.compare(
                f"{name}: new poses, forward and backward, batch {BATCH}",
                lambda: their_splat(heads, *batch_geometry).backward(gradient),
                lambda: ours(
                    our_heads, SplatTable.join([moved() for _ in range(BATCH)]), pooling
                ).backward(our_gradient),
            )

        rows("sparse")
        rows("cumsum")

    def load(self) -> None:
        model = bev.load(self.checkpoint)

        def ours(index: int) -> object:
            frame, truth = self.dataset.frame(index), self.dataset.annotations(index)
            images = view_images(model.place(frame.rig, list(frame.rig)).virtuals, frame.images)
            return images, draw_labels(frame, truth, model.table, model.grid, PROTOCOLS["lss"])

        for threads in (1, 2):
            cv2.setNumThreads(threads)
            name = f"Loading a keyframe with labels, ours on {threads} thread{'s' * (threads > 1)}"
            self.compare(name, self.in_turn(self.their_samples.__getitem__), self.in_turn(ours))

    def forward(self) -> None:
        self.compare(
            "`lss`, same weights, float32 forward",
            self.their_forward,
            self.our_forward(bev.load(self.checkpoint, "cpu")),
        )
        self.compare(
            "`fast`, forward in PyTorch",
            self.their_forward,
            self.our_forward(bev.load(self.fast, "cpu")),
        )

    def train(self) -> None:
        network, samples = (
            self.original.network().train(),
            self.original.samples(self.tokens, training=True),
        )
        optimiser, times = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-7), []
        for step in range(4):
            start = time.perf_counter()
            *inputs, labels = default_collate(
                [samples[(step * BATCH + index) % len(samples)] for index in range(BATCH)]
            )
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                network(*inputs), labels
            ).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
            times.append(time.perf_counter() - start)
        (steps, seconds, _), megabytes = in_fresh_process(
            "from pathlib import Path; from bev.liftsplat.train import train\n"
            "from bev.training.run import Run\n"
            "from bev.datasets.opening import open_dataset; from bev.liftsplat.config import load_config\n"
            f"overrides = 'train.steps=80 train.batch_size={BATCH} train.device=cpu data.train_split=all'\n"
            "config = load_config('fast', overrides.split())\n"
            f"answer = train(config, open_dataset({str(self.data)!r}), Run(Path({str(self.scratch / 'run')!r})))"
        )
        name = f"`fast`, a training sample, loading included (peak {megabytes / 1000:.1f} GB)"
        print_row(name, 1000 * min(times[1:]) / BATCH, 1000 * seconds / steps / BATCH)

    def export(self) -> None:
        def exported(weights: str, int8: bool) -> Path:
            path = self.scratch / f"{Path(weights).stem}-{int8}.onnx"
            export(weights, path, self.frame.rig, int8, self.dataset)
            return path

        path = exported(self.fast, int8=True)
        model = bev.load(path)
        images = {name: str(file) for name, file in self.frame.images.items()}
        _, megabytes = in_fresh_process(
            f"import bev, sys; model = bev.load({str(path)!r}); [model.predict({images!r}) for _ in range(20)]\n"
            "assert 'torch' not in sys.modules"
        )
        name = "`fast`, int8: JPEG files to map"
        self.compare(
            f"{name}, fixed rig (peak {megabytes:.0f} MB)",
            lambda: self.their_forward(0),
            lambda: model.predict(images),
        )
        self.compare(
            f"{name}, with each frame's ego motion",
            self.in_turn(self.their_forward),
            self.in_turn(
                lambda i: model.predict(
                    self.frames[i].images,
                    self.frames[i].rig,
                    ego_motion(self.frames[i], model.metadata.config),
                )
            ),
        )
        self.compare("`fast`, int8: network alone", self.their_forward, self.our_forward(model))
        for weights, title, int8 in (
            (self.fast, "`fast`", False),
            *((self.checkpoint, "The original's weights", each) for each in (False, True)),
        ):
            name = f"{title}, {'int8' if int8 else 'float32'}: network alone"
            self.compare(
                name, self.their_forward, self.our_forward(bev.load(exported(weights, int8)))
            )


def main() -> None:
    groups = ["splat", "load", "forward", "export", "train"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/nv-tlabs/lift-splat-shoot")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("../shared/data/nuscenes_fullres"),
        help="nuScenes at 1600 x 900",
    )
    parser.add_argument("fast", help="any weights of the `fast` preset")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    os.environ.update(
        OMP_NUM_THREADS="2", OPENCV_FOR_THREADS_NUM="2"
    )  # for the processes that this one starts
    torch.set_num_threads(2)
    cv2.setNumThreads(2)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.checkout, options.data, options.fast, Path(scratch))
        print("| Work | The original | bev | Ratio |\n|---|---|---|---|")
        for group in options.only:
            getattr(benchmark, group)()


if __name__ == "__main__":
    main()
