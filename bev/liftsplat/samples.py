"""Augmented training samples, and batches of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bev.arrays import Array
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.frame import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.geometry.frustum import SplatTable
from bev.geometry.poses import IDENTITY, random_turn
from bev.liftsplat import augment
from bev.liftsplat.network import Views
from bev.liftsplat.pixel_labels import measured_depths, pixel_labels
from bev.ops.splat import Table
from bev.planning.driven import TIMES, DrivenPaths
from bev.runtime.card import Card
from bev.runtime.sights import Placement, ego_motion, sights_of, view_images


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
    def __init__(self, dataset: Dataset, indices: Array, card: Card, driven: DrivenPaths | None = None) -> None:
        self._dataset, self._card, self._driven, data = dataset, card, driven, card.config.data
        self._depths = DepthLabels(dataset, indices, data.depth) if data.depth else None
        # Neighbouring frames are much alike, so a short scene is worth more than its length.
        _, scenes, lengths = np.unique(dataset.scenes[indices], return_inverse=True, return_counts=True)
        self._indices = np.repeat(
            indices,
            np.round((np.percentile(lengths[scenes], 50) / lengths) ** data.balance).clip(1).astype(int)[scenes],
        )

    def __len__(self) -> int:
        return len(self._indices)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        config, index = self._card.config, self._indices[position]
        frame, truth = self._dataset.frame(index), self._dataset.truth(index)
        frame = frame.seen_by(config.data.cameras) if config.data.cameras else frame
        sights = augment.drop_cameras(sights_of(frame.rig.subset(frame.images), self._card), config.augment, rng)
        sights = [augment.jitter_view(sight, config.augment, rng) for sight in sights]
        images = view_images(sights, frame.images)
        augment.jitter_colours(images, config.augment, rng)

        grid_from_ego, motion = augment.random_grid_from_ego(config.augment, rng), ego_motion(frame, config)
        placement = Placement(sights, {name: grid_from_ego @ motion.get(name, IDENTITY) for name in frame.rig})
        protocol = PROTOCOLS[config.data.protocol]
        labels = draw_labels(frame, truth, config.table, config.grid, protocol, grid_from_ego)
        arrays = {"images": images, "cues": placement.cues, "labels": labels[None]}
        arrays["grid_from_ego"] = grid_from_ego[None, :2, :2].astype(np.float32)
        measured = measured_depths(sights, self._depths.points(index, frame) if self._depths else {})
        if config.model.network == "fast" and (config.loss.depth or config.loss.pixels):
            boxes = truth.boxes and truth.boxes.moved(grid_from_ego @ protocol.ego_from_world(frame))
            measured, arrays["pixel_classes"] = pixel_labels(placement, boxes, labels, measured)
        arrays["pixel_depths"] = measured
        if config.loss.plan:
            known = (
                [each[index] for each in self._driven]
                if self._driven
                else [np.full(3, np.nan), np.full((len(TIMES), 2), np.nan)]
            )
            arrays["ego_states"], arrays["futures"] = (each[None].astype(np.float32) for each in known)
        if config.augment.extrinsics:
            poses = {
                name: pose @ random_turn(config.augment.extrinsics, rng)
                for name, pose in placement.grid_from_ego.items()
            }
            placement = Placement(sights, poses)
        return Sample(placement.table, arrays)

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Batch:
        joined = {name: np.concatenate([sample.arrays[name] for sample in samples]) for name in samples[0].arrays}
        tensors = {name: torch.from_numpy(array) for name, array in joined.items()}
        table = Table.of(SplatTable.join([sample.table for sample in samples]))
        return Batch(Views(tensors.pop("images"), tensors.pop("cues"), table), **tensors)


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
