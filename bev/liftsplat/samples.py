"""Training samples with every head's targets, and batches of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.ignored import marked_cells
from bev.datasets.labels import PROTOCOLS, with_sources_in
from bev.liftsplat.augment import AugmentedViews, augmented_views
from bev.liftsplat.frustum import SplatTable
from bev.liftsplat.heads import Ego, Tensors
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LIFT, Views
from bev.liftsplat.parts import OUR_PARTS, Parts, build_heads, learns_from_boxes
from bev.liftsplat.pixel_labels import measured_depths, pixel_labels
from bev.liftsplat.splat import Table
from bev.liftsplat.targets import LabelledFrame
from bev.planning.driven import DrivenPaths

_UNKNOWN_EGO_STATE = np.full(3, np.nan)


class Sample(NamedTuple):
    """One frame. A batch joins each array along its first axis, which is the views or the frame."""

    images: Array  # (views, height, width, 3)
    ray_features: Array  # (views, rows, columns, 3)
    table: SplatTable
    ego_states: Array  # (1, 3)
    grid_from_ego: Array  # (1, 2, 2)
    targets: dict[str, dict[str, Array]]  # of the lift, and of each head under its name


class Batch(NamedTuple):
    views: Views
    targets: dict[str, Tensors]


class Samples:
    """Training samples of some of a dataset's frames. `driven` teaches the cost map."""

    def __init__(
        self,
        dataset: Dataset,
        indices: Array,
        metadata: ModelMetadata,
        driven: DrivenPaths | None = None,
        parts: Parts = OUR_PARTS,
    ) -> None:
        config = metadata.config
        data = config.data
        self._dataset = dataset
        self._metadata = metadata
        self._driven = driven
        self._table = with_sources_in(dataset, indices, metadata.table)
        self._depths = DepthLabels(dataset, indices, data.depth) if data.depth else None
        self._indices = _balanced(indices, dataset.scenes[indices], data.balance)
        has_pixel_losses = bool(config.loss.depth or config.loss.pixels)
        self._labels_pixels = has_pixel_losses and learns_from_boxes(metadata, parts)
        # Heads of its own make the targets: the network's may be on a GPU, out of a loader's reach.
        with torch.random.fork_rng(devices=[]):
            self._heads = build_heads(metadata, parts)

    def __len__(self) -> int:
        return len(self._indices)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        """One sample, whose augmentation depends on `rng` alone."""
        config = self._metadata.config
        index = int(self._indices[position])
        frame = self._dataset.frame(index)
        frame = frame.seen_by(config.data.cameras or frame.images)
        views = augmented_views(frame, self._metadata, config.augment, rng)
        labelled = LabelledFrame(
            frame,
            self._dataset.annotations(index),
            self._table,
            config.grid,
            PROTOCOLS[self._metadata.learned.protocol],
            views.grid_from_ego,
            self._driven.futures[index] if self._driven else None,
        )

        targets = {LIFT: self._lift_targets(index, views, labelled)}
        for name, head in self._heads.items():
            targets[name] = {
                key: np.asarray(each)[None] for key, each in head.targets(labelled).items()
            }
        ego_state = self._driven.ego_states[index] if self._driven else _UNKNOWN_EGO_STATE
        return Sample(
            views.images,
            views.frustums.ray_features,
            views.frustums.table,
            ego_state[None].astype(np.float32),
            views.grid_from_ego[None, :2, :2].astype(np.float32),
            targets,
        )

    def _lift_targets(
        self, index: int, views: AugmentedViews, labelled: LabelledFrame
    ) -> dict[str, Array]:
        """`depths` (views, rows, columns), NaN where unknown; `classes` with one axis more."""
        frustums = views.true_frustums
        points = self._depths.points(index, labelled.frame) if self._depths else {}
        depths = measured_depths(frustums.virtuals, points)
        if not self._labels_pixels:
            return {"depths": depths}
        # A raster overrides a class's boxes, and leaves only its footprint.
        rasters = labelled.annotations.rasters
        table = tuple(
            replace(entry, categories=()) if entry.name in rasters else entry
            for entry in labelled.table
        )
        marked = marked_cells(labelled.annotations, labelled.grid, labelled.grid_from_ego)
        view = labelled.annotations.view
        depths, classes = pixel_labels(
            frustums, labelled.boxes, labelled.labels, table, depths, marked, view
        )
        return {"depths": depths, "classes": classes}

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Batch:
        images, ray_features, tables, ego_states, grid_from_ego, targets = zip(
            *samples, strict=True
        )
        views = Views(
            _joined(images),
            _joined(ray_features),
            Table.of(SplatTable.join(tables)),
            Ego(_joined(ego_states), _joined(grid_from_ego)),
        )
        joined = {
            part: {name: _joined([each[part][name] for each in targets]) for name in names}
            for part, names in targets[0].items()
        }
        return Batch(views, joined)


class Mixture:
    """Draws a share of its samples from a second source."""

    collate = staticmethod(Samples.collate)

    def __init__(self, main: Samples, other: Samples, share: float) -> None:
        self._main = main
        self._other = other
        self._share = share

    def __len__(self) -> int:
        return len(self._main)

    def draw(self, position: int, rng: np.random.Generator) -> Sample:
        if rng.random() < self._share:
            return self._other.draw(int(rng.integers(len(self._other))), rng)
        return self._main.draw(position, rng)


def _joined(arrays: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))


def _balanced(indices: Array, scenes: Array, balance: float) -> Array:
    """Repeats the frames of short scenes: neighbouring frames are much alike."""
    _, scene_of_frame, lengths = np.unique(scenes, return_inverse=True, return_counts=True)
    typical_length = np.median(lengths[scene_of_frame])
    repeats = np.round((typical_length / lengths) ** balance).clip(1).astype(int)
    return np.repeat(indices, repeats[scene_of_frame])
