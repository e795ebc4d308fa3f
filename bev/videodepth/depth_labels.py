"""Writing depth labels for a dataset, from a stereo pair among its cameras or from its video."""

from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, Size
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
from bev.training.seeding import seeded
from bev.videodepth.config import VideoConfig
from bev.videodepth.masks import mask_of_boxes, resized_mask
from bev.videodepth.model import DepthMetadata, DepthModel, network_size
from bev.videodepth.samples import FramePairs, PosedImage
from bev.videodepth.task import VideoTask

_LABEL_WIDTH = 320  # pixels
_LARGEST_SIGMA = 0.05  # as a share of the disparity; a less certain one is no label
_OUTSIDE = -9  # a pixel coordinate that no image has
_LEAST_TRAVEL = 0.3  # metres between two frames that teach depth
_MOST_TRAVEL = 8.0
_MOST_STEPS = 1500  # between two frames, to train on; all their images stay in memory


def stereo_depth_labels(dataset: Dataset, indices: Array, left: str, right: str, out: Path) -> None:
    """Fill the new folder `out` with the depth of the camera `left`, in the frames `indices`."""
    _refuse_unsafe_names(dataset, indices)
    model = StereoModel.load()
    pair = None
    with new_folder(out) as draft:
        for index in progress(indices, "Matching"):
            frame = dataset.frame(index)
            rig = frame.rig.subset([left, right])
            if left not in frame.images or right not in frame.images:
                continue
            if pair is None or pair.cameras != (rig[left], rig[right]):
                pair = StereoPair(rig[left], rig[right])
            disparity = model.predict(frame.images[left], frame.images[right], pair)
            write_depth_label(draft, left, frame.name, _in_raw_camera(disparity, pair))


def _in_raw_camera(disparity: Disparity, pair: StereoPair) -> Array:
    """The confident depths, as the unrectified left camera has them."""
    aligned = pair.aligned[0]
    raw = pair.cameras[0]
    raw = raw.resized(scaled(raw.size, min(_LABEL_WIDTH / raw.size[0], 1)))
    rays = raw.rays(pixel_grid(raw.size))
    pixels = np.nan_to_num(aligned.project_rays(rays)[0], nan=_OUTSIDE).astype(np.float32)

    # sigma / disparity, where disparity = focal * baseline / depth
    is_confident = (
        disparity.sigma * disparity.depth < _LARGEST_SIGMA * aligned.focal * pair.baseline
    )
    confident = np.where(is_confident, disparity.depth, np.nan).astype(np.float32)
    depth = cv2.remap(confident, pixels, None, cv2.INTER_NEAREST, borderValue=np.nan)
    return depth * (rays @ raw.rotation[:, 2]) / (rays @ aligned.rotation[:, 2])


def video_depth_labels(dataset: Dataset, indices: Array, config: VideoConfig, out: Path) -> None:
    """Fill the new folder `out` with every camera's depth, in the frames `indices`.

    One network learns from all the cameras' successive frames. The ego's poses give it metres.
    """
    steps = _steps(dataset, indices)
    _refuse_unsafe_names(dataset, indices)
    first_camera = next(iter(dataset.frame(steps[0, 0]).rig.values()))
    metadata = DepthMetadata(network_size(first_camera.size, config.pixels), grey=False, metres=1.0)
    with new_folder(out) as draft:
        samples = _frame_pairs(dataset, steps, metadata.size)
        with seeded(config.seed):
            task = VideoTask(config, freedom=0.0, has_masks=True)
        trained_on = f"{dataset.root.resolve().name}, {len(samples)} pairs of frames"
        with closing(Run(draft / "run")) as run:
            fit(task, samples, config, run, metadata.entries(config, trained_on))

        model = DepthModel(task.depth_net, metadata)
        for index in progress(indices, "Labelling"):
            frame = dataset.frame(index)
            for name in _plain_cameras(frame):
                size = frame.rig[name].size
                label_size = scaled(size, metadata.size[0] / size[0])
                image = resized(read_image(frame.images[name]), label_size)
                write_depth_label(draft, name, frame.name, model.predict(image))


def _steps(dataset: Dataset, indices: Array) -> Array:
    """(steps, 2): frames, each with the next one of its scene that lies a useful distance away."""
    positions = dataset.timeline.world_from_ego[:, :2, 3]
    if np.isnan(positions).all():
        raise InputError(
            f"{dataset.root}: depth from video needs ego poses; a recording has them in poses.csv"
        )
    steps = []
    for stretch in np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1):
        start = stretch[0]
        for index in stretch[1:]:
            travel = np.linalg.norm(positions[index] - positions[start])
            in_one_scene = dataset.scenes[index] == dataset.scenes[start]
            if in_one_scene and travel <= _LEAST_TRAVEL:
                continue
            if in_one_scene and travel < _MOST_TRAVEL:
                steps.append((start, index))
            start = index
    if not steps:
        raise InputError(
            f"{dataset.root}: no frame is followed by one that is "
            f"{_LEAST_TRAVEL} to {_MOST_TRAVEL} m away"
        )
    return np.array(steps[:: len(steps) // _MOST_STEPS + 1])


def _frame_pairs(dataset: Dataset, steps: Array, size: Size) -> FramePairs:
    """Each camera's images at the two ends of each step."""
    images: list[PosedImage] = []
    places = {}  # in `images`, by frame and camera
    for index in progress(np.unique(steps).tolist(), "Reading"):
        frame = dataset.frame(index)
        annotations = dataset.annotations(index)
        for name in _plain_cameras(frame):
            image = resized(read_image(frame.images[name]), size)
            pose = frame.exposure_poses.get(name, frame.world_from_ego)
            camera = frame.rig[name].moved(pose).resized(size)
            mobile = resized_mask(mask_of_boxes(frame, annotations, name), size)
            places[index, name] = len(images)
            images.append(PosedImage(image, camera, mobile))

    ends = dict(steps.tolist())
    pairs = [
        (place, places[ends[index], name])
        for (index, name), place in places.items()
        if index in ends and (ends[index], name) in places
    ]
    if not pairs:
        raise InputError(f"{dataset.root}: depth from video needs pinhole or radtan cameras")
    return FramePairs(images, pairs)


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
