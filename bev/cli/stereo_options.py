"""Arguments and inputs that the `bev stereo` commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from bev.datasets.pairs import Pair
    from bev.io.outputs import Output
    from bev.stereo.frames import LoadPair

Left = Annotated[Path, Argument(help="An image, a folder or a video.")]
Right = Annotated[
    Path | None, Argument(help="Leave it out if each frame holds both, side by side.")
]
CALIBRATION = Option(help="A rig file, or another tool's; repeat it for a second file.")
Cameras = Annotated[
    tuple[str, str] | None, Option(help="The names of the left and the right camera.")
]
Unit = Annotated[str, Option(help="m, cm or mm, if the calibration does not say.")]
Lens = Annotated[str, Option(help="radtan or fisheye, if the calibration is silent or wrong.")]
Rectified = Annotated[
    bool, Option("--rectified", help="The images are rectified already, as ROS's image_rect is.")
]
Weights = Annotated[str, Option(help="A .safetensors, an exported .onnx, or the shipped `stereo`.")]
MaxDisparity = Annotated[int | None, Option(help="In pixels; by default a fifth of the width.")]
Upscale = Annotated[
    float | None, Option(help="Enlarge the images for the network: 2 is finer, and slower.")
]


def pair_loader(
    files: list[Path], cameras: tuple[str, str] | None, unit: str, lens: str, rectified: bool
) -> "LoadPair":
    """Loads the calibration, once the images' size is known."""
    from bev.stereo import StereoPair

    return lambda size: StereoPair.load(files, size, cameras or (), unit, lens, rectified)


def open_pairs(
    output: "Output", left: Path, right: Path | None
) -> "tuple[list[str], Iterable[Pair]]":
    """The frames' names and their images. The command's output is kept away from them."""
    from bev.datasets.guards import guard_frames
    from bev.datasets.pairs import named_stereo_pairs

    guard_frames(output.inputs, left, right)
    return named_stereo_pairs(left, right)


def file_in(folder: Path, suffix: str) -> Callable[[str], Path]:
    """The path of each frame's result, in a folder."""
    return lambda frame: folder / f"{frame}{suffix}"


def always(path: Path) -> Callable[[str], Path]:
    """The path of the one frame's result."""
    return lambda _: path
