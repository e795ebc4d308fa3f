"""Stereo and flow beside their peers, on two threads. Prints Markdown tables."""

import argparse
import importlib
import sys
import tempfile
import types
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from bev.arrays import Array
from bev.datasets.matched_sets import flow_set
from bev.evaluation.dense_scores import flow_scores
from bev.flow import FlowModel
from bev.flow.refine import refine_flow
from bev.memory import keep_freed_memory
from bev.nn.images import as_planes
from bev.ops.correlation import correlation
from bev.stereo import StereoModel
from bev.stereo.export import export_stereo
from bev.timing import median_milliseconds
from bev.twoview.examples import example_pair
from tools.plain_correlation import plain_correlation
from tools.timing import print_row, side_by_side


def peer_module(checkout: Path, name: str) -> Any:
    """A module of a checkout's `models` package, under a name of its own."""
    package = types.ModuleType(f"peer_{name}")
    sys.modules[package.__name__] = package
    package.__path__ = [str(checkout / "models")]
    return importlib.import_module(f"peer_{name}.{name}")


class OnCpu(TorchFunctionMode):
    """AnyNet names the GPU wherever it makes a tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kept = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        return func(*args, **kept)


def anynet(options: argparse.Namespace) -> None:
    """Its default size and range of 192 pixels, all three stages, without the refinement."""
    settings = argparse.Namespace(
        init_channels=1,
        maxdisplist=[12, 3, 3],
        spn_init_channels=8,
        nblocks=2,
        layers_3d=4,
        channels_3d=4,
        growth_rate=[4, 1, 1],
        with_spn=False,
    )
    network = peer_module(options.checkout, "anynet").AnyNet(settings).eval()
    size = (720, 480)
    max_disparity = 188  # the last of our levels over the same 192 pixels
    left, right = example_pair(size, stereo=True)
    planes = [
        as_planes(torch.from_numpy(image[None])).contiguous() / 255 for image in (left, right)
    ]

    def theirs() -> object:
        with torch.no_grad(), OnCpu():
            return network(*planes)

    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "stereo.onnx")
        export_stereo("stereo", exported, size, max_disparity)
        models = {"PyTorch": StereoModel.load(device="cpu"), "ONNX": StereoModel.load(exported)}
        for name, model in models.items():
            ours = partial(model.predict, left, right, None, max_disparity)
            print_row(f"720 x 480, {name}", *side_by_side(theirs, ours))


def correlate(options: argparse.Namespace) -> None:
    """At the paper's size: 256 channels of 48 x 64, 21 x 21 displacements."""
    first, second = (torch.randn(1, 256, 48, 64, requires_grad=True) for _ in range(2))
    plain = partial(plain_correlation, first, second)
    ours = partial(correlation, first, second)
    with torch.no_grad():
        print_row("Forward", *side_by_side(plain, ours))
    print_row(
        "Forward and backward",
        *side_by_side(lambda: plain().sum().backward(), lambda: ours().sum().backward(), 3),
    )


def flownet(options: argparse.Namespace) -> None:
    """Seeded weights in FlowNetPytorch's code and in ours.

    Its compiled correlation is replaced by the plain loop.
    """

    def sampler(first: torch.Tensor, second: torch.Tensor, **_: Any) -> torch.Tensor:
        return (plain_correlation(first, second) * first.shape[1]).unflatten(1, (21, 21))

    stand_in: Any = types.SimpleNamespace(spatial_correlation_sample=sampler)
    sys.modules["spatial_correlation_sampler"] = stand_in
    first, second = example_pair((204, 140), stereo=False)
    centred = np.dstack([image / 255 - (0.411, 0.432, 0.45) for image in (first, second)])
    both = torch.from_numpy(centred[None]).permute(0, 3, 1, 2).float()
    for name, batch_norm in product(("FlowNetS", "FlowNetC"), (False, True)):
        torch.manual_seed(0)
        network = getattr(peer_module(options.checkout, name), name)(batch_norm)
        with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
            network(both)  # so that batch norm's statistics are not the identity
            quarter = 20 * network.eval()(both)
            theirs = torch.nn.functional.interpolate(quarter, scale_factor=4, mode="bilinear")
            path = Path(folder, "seeded.pth.tar")
            torch.save({"state_dict": network.state_dict(), "div_flow": 20}, path)
            ours = FlowModel.load(path, "cpu").predict(first, second, refine=False)
        error = np.abs(ours - theirs[0].permute(1, 2, 0).numpy()).max()
        title = f"{name}, batch norm" if batch_norm else name
        print(f"| {title} | {error:.1e} px off, of {theirs.abs().max():.1f} |")


def flow(options: argparse.Namespace) -> None:
    """Mean end-point errors, and milliseconds at 640 x 480."""
    model = FlowModel.load(device="cpu")
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def by_dis(*images: Array) -> Array:
        first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images)
        return dis.calc(first, second, None)

    methods: dict[str, Callable[[Array, Array], Array]] = {
        "Zero flow": lambda first, _: np.zeros((*first.shape[:2], 2), np.float32),
        "DIS": by_dis,
        "Network alone": partial(model.predict, refine=False),
        "Refinement alone": partial(refine_flow, flow=np.zeros((1, 1, 2), np.float32)),
        "Both": model.predict,
    }
    pairs = flow_set(options.data)
    timed = example_pair((640, 480), stereo=False)
    print(f"| | {' | '.join(pair.name for pair in pairs)} | Mean | ms |")
    for name, method in methods.items():
        errors = []
        for pair in pairs:
            first, second, truth = pair.load()
            errors.append(flow_scores(method(first, second), truth)["epe"])
        cells = " | ".join(f"{error:.2f}" for error in (*errors, np.mean(errors)))
        milliseconds = median_milliseconds(partial(method, *timed), 1)
        print(f"| {name} | {cells} | {milliseconds:.0f} |")


def main() -> None:
    jobs = {"anynet": anynet, "correlation": correlate, "flownet": flownet, "flow": flow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument(
        "checkout",
        type=Path,
        nargs="?",
        help="of Anynet_modified or FlowNetPytorch, for those jobs",
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data/flow"))
    options = parser.parse_args()
    if options.job in ("anynet", "flownet") and options.checkout is None:
        parser.error(f"{options.job} needs the path of its checkout")
    keep_freed_memory()  # for both sides
    torch.set_num_threads(2)
    cv2.setNumThreads(2)
    jobs[options.job](options)


if __name__ == "__main__":
    main()
