"""Any dataset that bev reads as a plain `torch.utils.data.Dataset`, for other people's models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, with_sources_in
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.datasets.splits import choose_splits, purpose_of
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.io.configs import override
from bev.liftsplat.augment import AugmentedViews, augmented_views
from bev.liftsplat.config import NO_AUGMENTATION, Config, load_config
from bev.liftsplat.survey import survey, training_rigs
from bev.liftsplat.targets import LabelledFrame
from bev.liftsplat.virtual_cameras import virtual_cameras
from bev.structures.boxes import Boxes
from bev.structures.frame import Frame

_FAR_BELOW = -1e4  # metres: where the camera of an empty place is put, so that it reaches no cell
_BOX_NUMBERS = 9


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Frames with our augmentation, as tensors whose fixed shapes suit the default `DataLoader`.

    With N views of H x W pixels, K classes and room for M boxes, an item holds:

        images           (N, 3, H, W) float32 RGB, 0 to 1: upright pinhole views of the cameras
        intrinsics       (N, 3, 3), which follow each view's zoom, rotation and mirroring
        ego_from_camera  (N, 4, 4), into the labels' frame: it follows the map's turn and mirroring
        has_view         (N,) false for a missing or dropped camera, whose view reaches no cell
        labels           (K, rows, columns) uint8: 0, 1, or 255 for a cell that does not count
        boxes            (M, 9): x, y, z, length, width, height, yaw, vx, vy (NaN if unknown)
        box_classes      (M, K) bool: each box's classes; all false for an empty place
        name             the frame's

    Args:
        data: A dataset, or its folder.
        split: By default the training split. Only one that is named for training is augmented.
        config: A preset, a YAML file or a `Config`. It gives the views, the grid, the classes, the
            protocol and the augmentation.
        overrides: Each is `key=value`.
        augment: Says otherwise. The randomness comes from PyTorch's generator.
    """

    def __init__(
        self,
        data: Dataset | str | Path,
        split: str = "",
        config: Config | str | Path = "fast",
        overrides: Sequence[str] = (),
        augment: bool | None = None,
    ) -> None:
        config = override(config if isinstance(config, Config) else load_config(config), overrides)
        # The original code's habit of ignoring the ego's motion is for its own weights alone.
        config = replace(config, geometry=replace(config.geometry, ego_motion=True))
        self.dataset = dataset = open_dataset(data)
        named = dataset.select(split) if split else None
        # The classes and the views are those of the training frames, so that all splits agree.
        surveyed = _training_frames(config, dataset, otherwise=named)
        self.indices = surveyed if named is None else named
        refuse_broken_images(dataset, self.indices)
        self._metadata = survey(config, dataset, surveyed)
        self._table = with_sources_in(dataset, self.indices, self._metadata.table)
        is_training = not split or purpose_of(split) == "train"
        augments = is_training if augment is None else augment
        self._augmentation = config.augment if augments else NO_AUGMENTATION
        rigs = training_rigs(config, dataset, self.indices)
        self._views = max(len(virtual_cameras(rig, self._metadata)) for rig in rigs)
        self._most_boxes = self._count_most_boxes()

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the config that the training frames label."""
        return self._metadata.classes

    @property
    def grid(self) -> Grid:
        return self._metadata.config.grid

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> dict[str, Any]:
        index = int(self.indices[position])
        frame = self._with_cameras(self.dataset.frame(index))
        is_random = self._augmentation is not NO_AUGMENTATION
        rng = np.random.default_rng(int(torch.randint(1 << 62, ())) if is_random else 0)
        views = augmented_views(frame, self._metadata, self._augmentation, rng)
        protocol = PROTOCOLS[self._metadata.learned.protocol]
        annotations = self.dataset.annotations(index)
        labelled = LabelledFrame(
            frame, annotations, self._table, self.grid, protocol, views.grid_from_ego
        )
        arrays = {**self._inputs(views), "labels": labelled.labels, **self._boxes(labelled.boxes)}
        return {"name": frame.name} | _tensors(arrays)

    def item_of(self, frame: Frame) -> dict[str, torch.Tensor]:
        """Any frame's inputs, not augmented, as a batch of one: for scoring your own model."""
        frame = self._with_cameras(frame)
        views = augmented_views(frame, self._metadata, NO_AUGMENTATION, np.random.default_rng(0))
        return {name: tensor[None] for name, tensor in _tensors(self._inputs(views)).items()}

    def _with_cameras(self, frame: Frame) -> Frame:
        return frame.seen_by(self._metadata.config.data.cameras or frame.images)

    def _inputs(self, views: AugmentedViews) -> dict[str, Array]:
        cameras = [virtual.view.camera for virtual in views.frustums.virtuals]
        count = len(cameras)
        places = max(self._views, count)
        images = np.zeros((places, 3, *views.images.shape[1:3]), np.float32)
        images[:count] = views.images.transpose(0, 3, 1, 2) / np.float32(255)
        intrinsics = np.tile(cameras[0].intrinsics, (places, 1, 1))
        intrinsics[:count] = [camera.intrinsics for camera in cameras]
        poses = np.tile(cameras[0].ego_from_camera, (places, 1, 1))
        poses[:count] = views.frustums.poses @ [camera.ego_from_camera for camera in cameras]
        poses[count:, 2, 3] = _FAR_BELOW
        return {
            "images": images,
            "intrinsics": intrinsics.astype(np.float32),
            "ego_from_camera": poses.astype(np.float32),
            "has_view": np.arange(places) < count,
        }

    def _boxes(self, boxes: Boxes | None) -> dict[str, Array]:
        """Those of any class whose centre is on the grid, but the ignored ones."""
        numbers = np.zeros((self._most_boxes, _BOX_NUMBERS), np.float32)
        classes = np.zeros((self._most_boxes, len(self._table)), bool)
        if boxes is not None and len(boxes):
            members = np.stack([entry.covers(boxes.categories) for entry in self._table], axis=1)
            kept = members.any(axis=1) & (self.grid.cells(boxes.centres) < self.grid.count)
            kept &= ~boxes.ignored
            columns = boxes.centres, boxes.sizes, boxes.yaws, boxes.velocities[:, :2]
            numbers[: kept.sum()] = np.column_stack(columns)[kept]
            classes[: kept.sum()] = members[kept]
        return {"boxes": numbers, "box_classes": classes}

    def _count_most_boxes(self) -> int:
        frames = (self.dataset.annotations(int(index)).boxes for index in self.indices)
        return max(0 if boxes is None else len(boxes) for boxes in frames)


def _training_frames(config: Config, dataset: Dataset, otherwise: Array | None) -> Array:
    data = config.data
    try:
        training, _ = choose_splits(dataset, data.train_split, data.val_split, data.allow_overlap)
    except InputError:
        if otherwise is None:
            raise
        return otherwise  # such as a download of the validation scenes alone
    return training.indices


def _tensors(arrays: dict[str, Array]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
