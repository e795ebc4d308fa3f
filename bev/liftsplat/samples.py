"""Augmented training samples, and batches of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bev.arrays import Array
from bev.datasets.frame import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.geometry.frustum import SplatTable
from bev.geometry.poses import IDENTITY
from bev.liftsplat import augment
from bev.liftsplat.network import Views
from bev.liftsplat.pixel_labels import pixel_labels
from bev.ops.splat import Table
from bev.planning.driven import DrivenPaths
from bev.runtime.card import Card
from bev.runtime.sights import Placement, ego_motion, sights_of, view_images


class Sample(NamedTuple):
    table: SplatTable
    arrays: dict[str, Array]  # batches join these along their first axis


class Batch(NamedTuple):
    views: Views
    labels: Tensor  # (frames, classes, rows, columns)
    grid_from_ego: Tensor  # (frames, 2, 2)
    pixel_depths: Tensor | None = None
    pixel_classes: Tensor | None = None
    ego_states: Tensor | None = None  # (frames, 3), NaN where unknown
    futures: Tensor | None = None  # (frames, waypoints, 2), NaN where unknown


class Samples:
    def __init__(self, dataset: Dataset, indices: Array, card: Card, driven: DrivenPaths | None = None) -> None:
        self._dataset, self._indices, self._card, self._driven = dataset, indices, card, driven

    def __len__(self) -> int:
        return len(self._indices)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        config, index = self._card.config, self._indices[position]
        frame, truth = self._dataset.frame(index), self._dataset.truth(index)
        sights = augment.drop_cameras(sights_of(frame.rig.subset(frame.images), self._card), config.augment, rng)
        sights = [augment.jitter_view(sight, config.augment, rng) for sight in sights]
        images = view_images(sights, frame.images)
        augment.jitter_colours(images, config.augment, rng)

        grid_from_ego, motion = augment.random_grid_from_ego(config.augment, rng), ego_motion(frame, config)
        placement = Placement(sights, {name: grid_from_ego @ motion.get(name, IDENTITY) for name in frame.rig})
        protocol = PROTOCOLS[config.data.protocol]
        labels = draw_labels(frame, truth, config.classes, config.grid, protocol, grid_from_ego)
        arrays = {"images": images, "cues": placement.cues, "labels": labels[None]}
        arrays["grid_from_ego"] = grid_from_ego[None, :2, :2].astype(np.float32)
        if config.model.network == "fast" and (config.loss.depth or config.loss.pixels):
            boxes = truth.boxes and truth.boxes.moved(grid_from_ego @ protocol.ego_from_world(frame))
            arrays["pixel_depths"], arrays["pixel_classes"] = pixel_labels(placement, boxes, labels)
        if self._driven:
            arrays["ego_states"], arrays["futures"] = (each[None, index].astype(np.float32) for each in self._driven)
        return Sample(placement.table, arrays)

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Batch:
        joined = {name: np.concatenate([sample.arrays[name] for sample in samples]) for name in samples[0].arrays}
        tensors = {name: torch.from_numpy(array) for name, array in joined.items()}
        table = Table.of(SplatTable.join([sample.table for sample in samples]))
        return Batch(Views(tensors.pop("images"), tensors.pop("cues"), table), **tensors)
