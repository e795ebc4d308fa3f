"""Time bev beside the original Lift-Splat-Shoot code, on two threads.

Prints a Markdown table of milliseconds.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.data import default_collate

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.geometry.poses import axis_rotation, make_pose
from bev.liftsplat import ViewTransform
from bev.liftsplat.export import export
from bev.liftsplat.frustum import SplatTable
from bev.liftsplat.model import Model
from bev.liftsplat.splat import Table, splat
from bev.liftsplat.virtual_cameras import FrustumGeometry, ego_motion, view_images
from bev.memory import keep_freed_memory
from tools import original
from tools.original import Original, Setting
from tools.timing import Work, in_fresh_process, print_row, side_by_side

BATCH = 4
THREADS = 2
FRAMES = 6
GROUPS = ["view_transform", "splat", "load", "forward", "export", "train"]

# The paper's size.
DEPTHS = range(4, 45)
BINS = len(DEPTHS)
CHANNELS = 64
STRIDE = 16
FEATURE_MAP = (8, 22)
GRID = bev.Grid()

_TRAIN = """
from pathlib import Path
from bev.datasets.opening import open_dataset
from bev.liftsplat.config import load_config
from bev.liftsplat.train import train
from bev.memory import keep_freed_memory
from bev.training.run import Run

keep_freed_memory()
overrides = "train.steps=80 train.batch_size={batch} train.device=cpu"
overrides += " data.train_split=all data.val_split=none"
config = load_config("fast", overrides.split())
answer = train(config, open_dataset({data!r}), Run(Path({run!r})))
"""
_PREDICT = """
import sys
import bev

model = bev.load({path!r})
for _ in range(20):
    model.predict({images!r})
assert "torch" not in sys.modules
"""


def time_view_transform(setting: Setting, batch: int) -> tuple[float, float]:
    """Forward and backward, from the camera head's output and the calibration to the grid."""
    peer = Original(setting.checkout, setting.data, list(setting.cameras))
    their_splat = peer.splat()
    samples = peer.samples(list(setting.tokens), training=False)
    _, *geometry, _ = default_collate([samples[index % len(samples)] for index in range(batch)])

    # The same cameras, with the resize and the crop folded into the intrinsics.
    rotations, translations, full_intrinsics, crop_scales, crop_shifts = geometry
    crops = crop_scales.clone()
    crops[..., :2, 2] = crop_shifts[..., :2]
    intrinsics = crops @ full_intrinsics
    ego_from_camera = torch.from_numpy(make_pose(rotations, translations)).float()

    heads = torch.randn(batch, len(setting.cameras), BINS + CHANNELS, *FEATURE_MAP)
    heads.requires_grad_()
    gradient = torch.randn(batch, CHANNELS, *GRID.shape)
    transform = ViewTransform(GRID, DEPTHS, STRIDE)

    def ours() -> None:
        depth_logits, features = heads.split([BINS, CHANNELS], dim=2)
        grid = transform(features, depth_logits.softmax(dim=2), intrinsics, ego_from_camera)
        grid.backward(gradient)

    return side_by_side(lambda: their_splat(heads, *geometry).backward(gradient), ours)


class Benchmark:
    """Each name in GROUPS is a method that prints its rows."""

    def __init__(self, checkout: Path, data: Path, fast: str, scratch: Path) -> None:
        self.data = data
        self.fast = fast
        self.scratch = scratch
        self.dataset = open_dataset(data)
        self.frames = [self.dataset.frame(index) for index in range(min(len(self.dataset), FRAMES))]
        self.frame = self.frames[0]
        self.tokens = [frame.name for frame in self.frames]
        self.original = Original(checkout, data, list(self.frame.rig))
        # bev's commands tune their process's allocator, which the original's users do not have.
        self.plain_process = ProcessPoolExecutor(1, get_context("spawn"))
        self.setting = Setting(checkout, data, tuple(self.frame.rig), tuple(self.tokens))
        self.their_samples = self.original.samples(self.tokens, training=False)
        self.checkpoint = str(scratch / "original.pt")
        torch.save(self.original.network().state_dict(), self.checkpoint)

    def compare(self, name: str, theirs: Work, ours: Work) -> None:
        print_row(name, *side_by_side(theirs, ours))

    def their_forward(self, index: int | None = None) -> None:
        self.plain_process.submit(original.forward, self.setting, index).result()

    def our_forward(self, model: Model) -> Work:
        frustums = model.place(self.frame.rig, list(self.frame.rig))
        images = view_images(frustums.virtuals, self.frame.images)
        return lambda: model.engine(images, frustums, None)

    def in_turn(self, work: Callable[[int], object]) -> Work:
        indices = itertools.cycle(range(len(self.frames)))
        return lambda: work(next(indices))

    def view_transform(self) -> None:
        """It runs in other people's programs, so neither side has a tuned allocator."""
        for batch in (1, BATCH):
            times = self.plain_process.submit(time_view_transform, self.setting, batch).result()
            print_row(f"`ViewTransform`: forward and backward, batch {batch}", *times)

    def splat(self) -> None:
        for pooling in ("sparse", "cumsum"):
            self._splat_rows(pooling)

    def _splat_rows(self, pooling: str) -> None:
        rng = np.random.default_rng(0)
        their_splat = self.original.splat()
        _, *geometry, _ = default_collate([self.their_samples[0]])
        _, *batch_geometry, _ = default_collate([self.their_samples[0]] * BATCH)
        fixed = bev.load(self.checkpoint).place(self.frame.rig, list(self.frame.rig))
        views = len(fixed.virtuals)

        # Each side gets its own memory layout.
        heads = torch.randn(BATCH, views, BINS + CHANNELS, *FEATURE_MAP, requires_grad=True)
        our_heads = heads.detach().movedim(2, 4).contiguous().requires_grad_()
        gradient = torch.randn(BATCH, CHANNELS, *GRID.shape)
        our_gradient = gradient.movedim(1, 3).reshape(-1, CHANNELS).contiguous()

        def new_table() -> SplatTable:
            poses = axis_rotation(2, rng.normal(0, 0.01, views))
            grid_from_ego = dict(zip(self.frame.rig, poses, strict=True))
            return FrustumGeometry(fixed.virtuals, grid_from_ego).table

        def ours(outputs: torch.Tensor, table: SplatTable) -> torch.Tensor:
            depth_logits, features = outputs.flatten(0, 3).split([BINS, CHANNELS], dim=1)
            return splat(depth_logits.softmax(dim=1), features, Table.of(table), pooling)

        def our_step() -> None:
            table = SplatTable.join([new_table() for _ in range(BATCH)])
            ours(our_heads, table).backward(our_gradient)

        def their_step() -> None:
            their_splat(heads, *batch_geometry).backward(gradient)

        theirs = partial(their_splat, heads.detach()[:1], *geometry)
        one_frame = our_heads.detach()[:1]
        name = f"Geometry, lift and splat (`{pooling}`)"
        self.compare(f"{name}: fixed rig", theirs, lambda: ours(one_frame, fixed.table))
        self.compare(f"{name}: new poses every frame", theirs, lambda: ours(one_frame, new_table()))
        name += f": new poses, forward and backward, batch {BATCH}"
        self.compare(name, their_step, our_step)

    def load(self) -> None:
        model = bev.load(self.checkpoint)

        def ours(index: int) -> object:
            frame = self.dataset.frame(index)
            annotations = self.dataset.annotations(index)
            images = view_images(model.place(frame.rig, list(frame.rig)).virtuals, frame.images)
            return images, draw_labels(
                frame, annotations, model.table, model.grid, PROTOCOLS["lss"]
            )

        for threads, words in [(1, "1 thread"), (THREADS, f"{THREADS} threads")]:
            cv2.setNumThreads(threads)
            name = f"Loading a keyframe with labels, ours on {words}"
            self.compare(name, self.in_turn(self.their_samples.__getitem__), self.in_turn(ours))

    def forward(self) -> None:
        rows = {
            "`lss`, same weights, float32 forward": self.checkpoint,
            "`fast`, forward in PyTorch": self.fast,
        }
        for name, weights in rows.items():
            self.compare(name, self.their_forward, self.our_forward(bev.load(weights, "cpu")))

    def train(self) -> None:
        their_seconds = self._their_training_step()
        code = _TRAIN.format(batch=BATCH, data=str(self.data), run=str(self.scratch / "run"))
        (steps, seconds, _), megabytes = in_fresh_process(code)
        name = f"`fast`, a training sample, loading included (peak {megabytes / 1000:.1f} GB)"
        print_row(name, 1000 * their_seconds / BATCH, 1000 * seconds / steps / BATCH)

    def _their_training_step(self) -> float:
        """Seconds: the best of three, after one to warm up."""
        network = self.original.network().train()
        samples = self.original.samples(self.tokens, training=True)
        optimiser = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-7)
        indices = itertools.cycle(range(len(samples)))
        times = []
        for _ in range(4):
            start = time.perf_counter()
            *inputs, labels = default_collate([samples[next(indices)] for _ in range(BATCH)])
            optimiser.zero_grad()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(network(*inputs), labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
            times.append(time.perf_counter() - start)
        return min(times[1:])

    def export(self) -> None:
        path = self._exported(self.fast, int8=True)
        model = bev.load(path)
        images = {name: str(file) for name, file in self.frame.images.items()}
        _, megabytes = in_fresh_process(_PREDICT.format(path=str(path), images=images))

        def predict_in_motion(index: int) -> object:
            frame = self.frames[index]
            return model.predict(frame.images, frame.rig, ego_motion(frame, model.metadata))

        name = "`fast`, int8: JPEG files to map"
        self.compare(
            f"{name}, fixed rig (peak {megabytes:.0f} MB)",
            lambda: self.their_forward(0),
            lambda: model.predict(images),
        )
        self.compare(
            f"{name}, with each frame's ego motion",
            self.in_turn(self.their_forward),
            self.in_turn(predict_in_motion),
        )
        self.compare("`fast`, int8: network alone", self.their_forward, self.our_forward(model))
        for name, weights, int8 in [
            ("`fast`, float32", self.fast, False),
            ("The original's weights, float32", self.checkpoint, False),
            ("The original's weights, int8", self.checkpoint, True),
        ]:
            ours = self.our_forward(bev.load(self._exported(weights, int8)))
            self.compare(f"{name}: network alone", self.their_forward, ours)

    def _exported(self, weights: str, int8: bool) -> Path:
        path = self.scratch / f"{Path(weights).stem}-{int8}.onnx"
        export(weights, path, self.frame.rig, int8, self.dataset)
        return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/nv-tlabs/lift-splat-shoot")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("../shared/data/nuscenes_fullres"),
        help="nuScenes at 1600 x 900",
    )
    parser.add_argument("fast", help="any weights of the `fast` preset")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()
    # For the processes that this one starts.
    os.environ.update(OMP_NUM_THREADS=str(THREADS), OPENCV_FOR_THREADS_NUM=str(THREADS))
    torch.set_num_threads(THREADS)
    cv2.setNumThreads(THREADS)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.checkout, options.data, options.fast, Path(scratch))
        print("| Work | The original | bev | Ratio |\n|---|---|---|---|")
        for group in options.only:
            getattr(benchmark, group)()


if __name__ == "__main__":
    main()
