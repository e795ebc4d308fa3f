import numpy as np

from bev import Grid
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.geometry.poses import axis_rotation, planar_pose
from bev.geometry.stock_rigs import ring_rig
from bev.structures.boxes import Boxes
from bev.structures.classes import class_table
from bev.structures.frame import IGNORED, Annotations, Frame

CLASSES = ["vehicle", "car", "pedestrian"]


def labels(protocol, world_from_ego=None):
    poses = planar_pose([10, -20, 5.1], [4, 0, -5.1], [0, np.pi / 2, 0])
    sizes = np.array([[4, 2, 1.5], [8, 2, 3], [0.1, 0.1, 1.7]])
    categories = np.array(["vehicle.car", "vehicle.cart", "human.pedestrian.child"])
    frame = Frame("", {}, ring_rig(), np.eye(4) if world_from_ego is None else world_from_ego)
    return draw_labels(
        frame,
        Annotations(Boxes(poses, sizes, categories, np.array([1, 0.39, 0.4]))),
        class_table(CLASSES),
        Grid(),
        PROTOCOLS[protocol],
    )


def test_exact_takes_centres_and_never_loses_a_small_box():
    vehicle, car, pedestrian = labels("exact")
    assert car[116:124, 106:110].all() and car.sum() == 32
    assert vehicle[58:62, 92:108].all() and vehicle.sum() == 32 + 64
    assert np.argwhere(pedestrian).tolist() == [[110, 89]]


def test_lss_takes_the_outline_too():
    car = labels("lss")[1]
    assert car[116:125, 106:111].all() and car.sum() == 45


def test_visible_ignores_hidden_vehicles():
    vehicle = labels("visible")[0]
    assert (vehicle == 1).sum() == 45 and (vehicle == IGNORED).sum() == 5 * 17


def test_only_lss_follows_the_egos_pitch():
    for protocol, follows in (("exact", False), ("visible", False), ("lss", True)):
        assert np.array_equal(labels(protocol), labels(protocol, axis_rotation(1, 0.4))) != follows
