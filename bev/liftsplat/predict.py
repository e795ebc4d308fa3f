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
    """Write FRAME.npz for each of the dataset's frames at `indices`.

    Args:
        out: A folder that was claimed for `file_names`.
        pictures: Whether to write FRAME.jpg too.
        video: A file for the same pictures, at `rate` frames a second.
    """
    refuse_broken_images(dataset, indices)
    with ExitStack() as stack:
        append_to_video = stack.enter_context(video_writer(video, rate)) if video else None

        def write(frame: Frame, result: Result, images: dict[str, Array]) -> None:
            result.save(out / f"{frame.name}.npz")
            if not images:
                return
            cameras = camera_sheet(images, frame.rig)
            picture = side_by_side({"Cameras": cameras, "Predicted map": draw_map(result)})
            if pictures:
                write_picture(out / f"{frame.name}.jpg", picture)
            if append_to_video:
                append_to_video(picture)

        start = stack.enter_context(in_background())
        for index in progress(indices, "Predicting"):
            frame = dataset.frame(index)
            result = model.predict_frame(frame)
            # The images are read here: a video has one position, which threads cannot share.
            images = previews(frame) if pictures or video else {}
            start(partial(write, frame, result, images))
