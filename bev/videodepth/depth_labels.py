"""Writing depth labels for a dataset, from a stereo pair among its cameras or from its video."""

from contextlib import closing
from pathlib import Path

import cv2
import lightning
import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.depth_labels import write_depth_label
from bev.errors import InputError, concerning
from bev.geometry.camera import pixel_grid
from bev.geometry.lenses import Fisheye
from bev.geometry.warping import resized, scaled
from bev.io.files import new_folder
from bev.io.images import read_image
from bev.io.outputs import plain_name
from bev.progress import progress
from bev.stereo import Disparity, StereoModel, StereoPair
from bev.structures.frame import Frame
from bev.training.loop import fit
from bev.training.run import Run
from bev.videodepth.config import VideoConfig
from bev.videodepth.masks import mask_of_boxes
from bev.videodepth.model import DepthModel, Footing, network_size
from bev.videodepth.task import FramePairs, Still, VideoTask

_LABEL_WIDTH = 320
_SURE = 0.05  # of a disparity; stereo depth that is less sure than this is no label
_TRAVEL = (0.3, 8.0)  # metres between two frames that teach depth
_MOST_STEPS = 1500  # between two frames, to train on; all their images stay in memory


def stereo_depth_labels(dataset: Dataset, indices: Array, left: str, right: str, out: Path) -> None:
    """Labels for the left camera."""
    _refuse_unsafe_names(dataset, indices)
    model = StereoModel.load()
    pair = None
    with new_folder(out) as draft:
        for index in progress(indices, "Matching"):
            frame = dataset.frame(index)
            cameras = tuple(frame.rig.subset([left, right])[name] for name in (left, right))
            if left in frame.images and right in frame.images:
                pair = pair if pair and pair.cameras == cameras else StereoPair(*cameras)
                found = model.predict(frame.images[left], frame.images[right], pair)
                write_depth_label(draft, left, frame.name, _in_raw_camera(found, pair))


def _in_raw_camera(found: Disparity, pair: StereoPair) -> Array:
    raw, aligned = pair.cameras[0], pair.aligned[0]
    raw = raw.resized(scaled(raw.size, min(_LABEL_WIDTH / raw.size[0], 1)))
    rays = raw.rays(pixel_grid(raw.size))
    pixels = np.nan_to_num(aligned.project_rays(rays)[0], nan=-9).astype(np.float32)
    sure = np.where(
        found.sigma * found.depth < _SURE * aligned.focal * pair.baseline, found.depth, np.nan
    )
    depth = cv2.remap(sure.astype(np.float32), pixels, None, cv2.INTER_NEAREST, borderValue=np.nan)
    return depth * (rays @ raw.rotation[:, 2]) / (rays @ aligned.rotation[:, 2])


def video_depth_labels(dataset: Dataset, indices: Array, config: VideoConfig, out: Path) -> None:
    """One depth network learns from all the cameras' consecutive frames. The ego's poses give it metres."""
    if (track := dataset.ego_poses()) is None:
        raise InputError(
            f"{dataset.root}: depth from video needs ego poses, as the nuScenes layout has"
        )
    _refuse_unsafe_names(dataset, indices)
    starts = indices[np.isin(indices + 1, indices)]
    travel = np.linalg.norm(track[1][starts + 1, :2] - track[1][starts, :2], axis=1)
    starts = starts[
        (dataset.scenes[starts] == dataset.scenes[starts + 1])
        & (travel > _TRAVEL[0])
        & (travel < _TRAVEL[1])
    ]
    if not len(starts):
        raise InputError(
            f"{dataset.root}: no two consecutive frames are {_TRAVEL[0]} to {_TRAVEL[1]} m apart"
        )
    starts = starts[:: len(starts) // _MOST_STEPS + 1]
    size = network_size(next(iter(dataset.frame(starts[0]).rig.values())).size, config.pixels)
    stills: list[Still] = []
    places = {}
    with new_folder(out) as draft:
        for index in progress(np.union1d(starts, starts + 1).tolist(), "Reading"):
            frame, truth = dataset.frame(index), dataset.annotations(index)
            for name in _plain_cameras(frame):
                camera, places[index, name] = (
                    frame.rig[name].moved(frame.exposure_poses[name]).resized(size),
                    len(stills),
                )
                mobile = (
                    resized(mask_of_boxes(frame, truth, name).view(np.uint8) * np.uint8(255), size)
                    > 0
                )
                stills.append(Still(resized(read_image(frame.images[name]), size), camera, mobile))
        chosen = set(starts.tolist())
        pairs = [
            (at, places[i + 1, name])
            for (i, name), at in places.items()
            if i in chosen and (i + 1, name) in places
        ]
        if not pairs:
            raise InputError(f"{dataset.root}: depth from video needs pinhole or radtan cameras")
        lightning.seed_everything(config.seed, verbose=False)
        task, footing = VideoTask(config, 0.0, has_masks=True), Footing(size, False, 1.0)
        metadata = footing.metadata(
            config, f"{dataset.root.resolve().name}, {len(pairs)} pairs of frames"
        )
        with closing(Run(draft / "run")) as run:
            fit(task, FramePairs(stills, pairs), config, run, metadata)
        model = DepthModel(task.networks[0], footing)
        for index in progress(indices, "Labelling"):
            for name in _plain_cameras(frame := dataset.frame(index)):
                small = resized(
                    read_image(frame.images[name]),
                    scaled(frame.rig[name].size, size[0] / frame.rig[name].size[0]),
                )
                write_depth_label(draft, name, frame.name, model.predict(small))


def _refuse_unsafe_names(dataset: Dataset, indices: Array) -> None:
    """Labels are filed as CAMERA/FRAME.png."""
    with concerning(dataset.root):
        for index in indices:
            frame = dataset.frame(index)
            plain_name(frame.name, "frame")
            for name in frame.images:
                plain_name(name, "camera")


def _plain_cameras(frame: Frame) -> list[str]:
    return [name for name in frame.images if not isinstance(frame.rig[name].lens, Fisheye)]
