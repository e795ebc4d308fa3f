"""Augmented training samples, and batches of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.labels import PROTOCOLS, draw_labels, with_sources_in
from bev.geometry.camera import Camera
from bev.geometry.miscalibration import miscalibrated
from bev.geometry.poses import IDENTITY, invert
from bev.geometry.views import View
from bev.liftsplat import augment
from bev.liftsplat.frustum import SplatTable
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import Views
from bev.liftsplat.pixel_labels import measured_depths, pixel_labels
from bev.liftsplat.splat import Table
from bev.liftsplat.virtual_cameras import (
    FrustumGeometry,
    VirtualCamera,
    ego_motion,
    view_images,
    virtual_cameras,
)
from bev.planning.driven import TIMES, DrivenPaths
from bev.structures.classes import MapClass


class Sample(NamedTuple):
    table: SplatTable
    arrays: dict[str, Array]  # batches join these along their first axis


class Batch(NamedTuple):
    views: Views
    labels: Tensor  # (frames, classes, rows, columns)
    grid_from_ego: Tensor  # (frames, 2, 2)
    pixel_depths: Tensor  # (views, rows, columns), NaN where unknown
    pixel_classes: Tensor | None = None
    ego_states: Tensor | None = None  # (frames, 3), NaN where unknown
    futures: Tensor | None = None  # (frames, waypoints, 2), NaN where unknown


class Samples:
    """Training samples of some of a dataset's frames: augmented views, their frustums, and every target."""

    def __init__(
        self,
        dataset: Dataset,
        indices: Array,
        metadata: ModelMetadata,
        driven: DrivenPaths | None = None,
    ) -> None:
        data = metadata.config.data
        self._dataset = dataset
        self._metadata = metadata
        self._driven = driven
        self._table = with_sources_in(dataset, indices, metadata.table)
        self._depths = DepthLabels(dataset, indices, data.depth) if data.depth else None
        self._indices = _balanced(indices, dataset.scenes[indices], data.balance)

    def __len__(self) -> int:
        return len(self._indices)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        config = self._metadata.config
        index = self._indices[position]
        frame = self._dataset.frame(index)
        frame = frame.seen_by(config.data.cameras or frame.images)
        truth = self._dataset.annotations(index)

        # The network is told of a rig that is a little off, and its views are formed by that rig.
        told_rig = (
            miscalibrated(frame.rig, config.augment.extrinsics, rng)
            if config.augment.extrinsics
            else frame.rig
        )
        virtuals = augment.drop_cameras(
            virtual_cameras(told_rig, self._metadata), config.augment, rng
        )
        virtuals = [augment.jitter_view(virtual, config.augment, rng) for virtual in virtuals]
        images = view_images(virtuals, frame.images)
        augment.jitter_colours(images, config.augment, rng)

        grid_from_ego = augment.random_grid_from_ego(config.augment, rng)
        motion = ego_motion(frame, config)
        frustums = FrustumGeometry(
            virtuals, {name: grid_from_ego @ motion.get(name, IDENTITY) for name in frame.rig}
        )
        protocol = PROTOCOLS[config.data.protocol]
        labels = draw_labels(frame, truth, self._table, config.grid, protocol, grid_from_ego)
        arrays = {
            "images": images,
            "cues": frustums.ray_features,
            "labels": labels[None],
            "grid_from_ego": grid_from_ego[None, :2, :2].astype(np.float32),
        }

        # What a pixel shows depends on where its camera really pointed.
        true_frustums = frustums
        if config.augment.extrinsics:
            true_virtuals = [_as_mounted(virtual, frame.rig[virtual.name]) for virtual in virtuals]
            true_frustums = FrustumGeometry(true_virtuals, frustums.grid_from_ego)
        depths = measured_depths(
            true_frustums.virtuals, self._depths.points(index, frame) if self._depths else {}
        )
        if config.model.network == "fast" and (config.loss.depth or config.loss.pixels):
            boxes = truth.boxes and truth.boxes.moved(
                grid_from_ego @ protocol.ego_from_world(frame)
            )
            table = tuple(
                _by_raster(entry) if entry.name in truth.rasters else entry for entry in self._table
            )
            depths, arrays["pixel_classes"] = pixel_labels(
                true_frustums, boxes, labels, table, depths
            )
        arrays["pixel_depths"] = depths

        if config.loss.plan:
            ego_state = self._driven.ego_states[index] if self._driven else np.full(3, np.nan)
            future = (
                self._driven.futures[index] if self._driven else np.full((len(TIMES), 2), np.nan)
            )
            arrays["ego_states"] = ego_state[None].astype(np.float32)
            arrays["futures"] = future[None].astype(np.float32)
        return Sample(frustums.table, arrays)

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Batch:
        joined = {
            name: np.concatenate([sample.arrays[name] for sample in samples])
            for name in samples[0].arrays
        }
        tensors = {name: torch.from_numpy(array) for name, array in joined.items()}
        table = Table.of(SplatTable.join([sample.table for sample in samples]))
        return Batch(Views(tensors.pop("images"), tensors.pop("cues"), table), **tensors)


def _balanced(indices: Array, scenes: Array, balance: float) -> Array:
    """Repeats the frames of short scenes: neighbouring frames are much alike, so each of those is worth more."""
    _, scene_of_frame, lengths = np.unique(scenes, return_inverse=True, return_counts=True)
    typical_length = np.median(lengths[scene_of_frame])
    repeats = np.round((typical_length / lengths) ** balance).clip(1).astype(int)
    return np.repeat(indices, repeats[scene_of_frame])


def _as_mounted(virtual: VirtualCamera, true_camera: Camera) -> VirtualCamera:
    """The same pixels, with the rays that they really have."""
    true_from_told = true_camera.ego_from_camera @ invert(virtual.source.ego_from_camera)
    view = View(
        virtual.view.camera.moved(true_from_told), virtual.view.assumed.moved(true_from_told)
    )
    return VirtualCamera(virtual.name, true_camera, view, virtual.config)


def _by_raster(entry: MapClass) -> MapClass:
    return replace(entry, categories=())


class Mixture:
    """Draws a share of its samples from a second source."""

    collate = staticmethod(Samples.collate)

    def __init__(self, main: Samples, other: Samples, share: float) -> None:
        self._main, self._other, self._share = main, other, share

    def __len__(self) -> int:
        return len(self._main)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        if rng.random() < self._share:
            return self._other.draw(int(rng.integers(len(self._other))), rng)
        return self._main.draw(position, rng)
