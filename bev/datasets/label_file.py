"""A dataset's labels as one file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bev.datasets.dataset import EVERYTHING, Dataset
from bev.datasets.labels import draw_labels, find_protocol, labelled_classes
from bev.geometry.grid import Grid
from bev.io.files import write_arrays
from bev.progress import progress
from bev.structures.classes import DEFAULT_CLASSES, class_table, names_of
from bev.structures.frame import IGNORED


def write_labels(
    dataset: Dataset, protocol: str, out: Path, split: str = EVERYTHING, classes: Sequence[str] = ()
) -> int:
    """Write a split's labels as an .npz, and return the number of frames.

    It holds `token`, (frames, rows, columns) of 0 and 1 for each class, and CLASS_ignored for
    each class that has unlabelled cells. By default the classes are the usual five, and any with
    label rasters.
    """
    rule = find_protocol(protocol)
    grid = Grid()
    indices = dataset.select(split, images=False)
    wanted = classes or dict.fromkeys([*DEFAULT_CLASSES, *sorted(dataset.rasters(indices))])
    table = labelled_classes(dataset, indices, class_table(wanted))
    classes = names_of(table)
    # On disk, because all of nuScenes is 1.4 GB a class.
    with tempfile.TemporaryFile() as scratch:
        shape = (2, len(classes), len(indices), *grid.shape)
        present, ignored = np.memmap(scratch, np.uint8, "w+", shape=shape)
        tokens = []
        has_ignored = np.zeros(len(classes), bool)
        for row, index in enumerate(progress(indices, "Drawing labels")):
            frame = dataset.frame(index)
            labels = draw_labels(frame, dataset.annotations(index), table, grid, rule)
            present[:, row] = labels == 1
            ignored[:, row] = labels == IGNORED
            has_ignored |= ignored[:, row].any(axis=(1, 2))
            tokens.append(frame.name)
        arrays = {"token": np.array(tokens), **dict(zip(classes, present, strict=True))}
        for index in np.flatnonzero(has_ignored):
            arrays[f"{classes[index]}_ignored"] = ignored[index]
        write_arrays(out, arrays, compress=True)
    return len(indices)
