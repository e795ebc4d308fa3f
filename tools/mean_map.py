"""Score the training set's mean map: what a model that ignores its cameras can reach."""

import argparse
from collections.abc import Iterator

import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.opening import open_dataset
from bev.datasets.splits import scoring_name, training_split
from bev.evaluation.iou import IoU
from bev.geometry.grid import Grid
from bev.structures.classes import class_table, names_of


def best_mask(frequency: Array) -> Array:
    """The cells above whichever threshold scores best on the training set itself."""
    ranked = np.sort(frequency.ravel())[::-1]
    intersection = np.cumsum(ranked)  # expected, if the first so many cells are marked
    union = np.arange(1, len(ranked) + 1) + intersection[-1] - intersection
    return frequency >= ranked[np.argmax(intersection / union)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    dataset = open_dataset(parser.parse_args().data)
    train = training_split(dataset).indices
    val = dataset.select(scoring_name(dataset))
    table = labelled_classes(dataset, val, class_table())

    def labels(indices: Array, protocol: str) -> Iterator[Array]:
        for index in indices:
            frame = dataset.frame(index)
            yield draw_labels(frame, dataset.annotations(index), table, Grid(), PROTOCOLS[protocol])

    for protocol in PROTOCOLS:
        frequencies = np.asarray(sum(label == 1 for label in labels(train, protocol))) / len(train)
        guess = np.stack([best_mask(each) for each in frequencies])
        overlap = IoU(names_of(table))
        for label in labels(val, protocol):
            overlap.add(guess, label)
        print(protocol, {name: round(score, 3) for name, score in overlap.scores().items()})


if __name__ == "__main__":
    main()
