import numpy as np

from bev.evaluation.iou import IoU


def test_counts_are_summed_before_dividing_and_ignored_cells_do_not_count():
    overlap = IoU(["seen", "absent"])
    overlap.add(
        np.array([[1, 1, 1, 0], [0, 0, 0, 0]], bool), np.array([[1, 0, 255, 1], [0, 0, 0, 0]])
    )
    overlap.add(
        np.array([[1, 0, 0, 0], [0, 0, 0, 1]], bool), np.array([[1, 0, 0, 255], [0, 0, 0, 255]])
    )
    assert overlap.scores() == {"seen": 2 / 4}
