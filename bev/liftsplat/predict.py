"""Predicting every frame of a dataset or a recording, one at a time."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.opening import refuse_broken_images
from bev.errors import concerning
from bev.io.outputs import plain_name
from bev.io.pictures import video_writer, write_picture
from bev.liftsplat.model import Model
from bev.progress import progress
from bev.structures.frame import Frame
from bev.structures.result import Result
from bev.threads import in_background
from bev.viz.maps import draw_map
from bev.viz.panels import camera_sheet, side_by_side
from bev.viz.previews import previews


def file_names(dataset: Dataset, indices: Array, pictures: bool) -> list[str]:
    """The files that `predict` writes."""
    with concerning(dataset.root):
        frames = [plain_name(dataset.frame(index).name, "frame") for index in indices]
    suffixes = (".npz", ".jpg") if pictures else (".npz",)
    return [frame + suffix for frame in frames for suffix in suffixes]


def predict(
    model: Model,
    dataset: Dataset,
    indices: Array,
    out: Path,
    pictures: bool = True,
    video: Path | None = None,
    rate: float = 10.0,
) -> None:
    """Write FRAME.npz and FRAME.jpg for each frame, into a folder that was claimed for `file_names`."""
    refuse_broken_images(dataset, indices)
    with ExitStack() as stack:
        append = stack.enter_context(video_writer(video, rate)) if video else None

        def write(frame: Frame, result: Result, images: dict[str, Array]) -> None:
            result.save(out / f"{frame.name}.npz")
            if images:
                picture = side_by_side([camera_sheet(images, frame.rig), draw_map(result)])
                if pictures:
                    write_picture(out / f"{frame.name}.jpg", picture)
                if append:
                    append(picture)

        start = stack.enter_context(in_background())
        for index in progress(indices, "Predicting"):
            frame = dataset.frame(index)
            # The images are read here: a video has one position, which threads cannot share.
            start(
                partial(
                    write,
                    frame,
                    model.predict_frame(frame),
                    previews(frame) if pictures or append else {},
                )
            )
