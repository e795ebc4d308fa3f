import cv2
import numpy as np
import pytest

from bev import Grid
from bev.evaluation.plan_scores import PlanScores
from bev.planning.baselines import extrapolate
from bev.planning.driven import TIMES, DrivenPaths, known
from bev.planning.templates import cluster_templates, nearest_templates

SECONDS = np.arange(30) / 2
YAWS = 3.0 + 0.1 * SECONDS
CIRCLE = np.column_stack(
    [100 + 60 * np.sin(YAWS), 50 - 60 * np.cos(YAWS), np.angle(np.exp(1j * YAWS))]
)
ONE_SCENE = np.zeros(30)


def test_a_steady_turn():
    driven = DrivenPaths.of(SECONDS, CIRCLE, ONE_SCENE)
    assert np.flatnonzero(driven.complete).tolist() == list(range(2, 20))
    assert np.abs(driven.ego_states[2:] - (6, 0, 0.1)).max() < 1e-3
    assert np.abs(driven.futures[:20] - extrapolate(6, 0, 0.1)).max() < 0.03


def test_futures_cross_neither_scenes_nor_gaps():
    by_scene = DrivenPaths.of(SECONDS, CIRCLE, np.arange(30) >= 12)
    by_gap = DrivenPaths.of(SECONDS + 3 * (np.arange(30) >= 12), CIRCLE, ONE_SCENE)
    for driven in (by_scene, by_gap):
        assert np.flatnonzero(known(driven.futures)).tolist() == [0, 1, *range(12, 20)]
        assert np.flatnonzero(~known(driven.ego_states)).tolist() == [0, 1, 12, 13]


def test_the_ego_state_knows_nothing_of_the_future():
    swerving = CIRCLE + (np.arange(30) > 9)[:, None]
    first, second = (
        DrivenPaths.of(SECONDS, poses, ONE_SCENE).ego_states[:10] for poses in (CIRCLE, swerving)
    )
    np.testing.assert_array_equal(first, second)


def test_templates_are_the_centres_of_the_paths():
    kinds = np.array([extrapolate(*state) for state in [(0, 0, 0), (5, 0, 0.2), (9, -3, 0)]])
    paths = np.repeat(kinds, 20, axis=0)
    templates = cluster_templates(paths + np.random.default_rng(0).normal(0, 0.05, paths.shape), 3)
    np.testing.assert_allclose(templates[nearest_templates(kinds, templates)], kinds, atol=0.05)
    assert len(cluster_templates(paths, 1000)) == 3


def test_scores_by_hand():
    x, y = np.moveaxis(Grid().centres(), -1, 0)
    scores, leftward = PlanScores(TIMES, Grid()), np.column_stack([0 * TIMES, 4 * TIMES])
    scores.add_ranking(-np.arange(30.0), nearest=7)
    scores.add_ranking(np.zeros(30), nearest=0)
    # Only a footprint that is turned with the path reaches y = 22.
    scores.add_path(leftward, leftward / 2, (np.abs(x) < 0.5) & (y > 22), y < 21)
    means = scores.means()
    assert [means[f"top_{count}"] for count in (5, 10, 20)] == [0, 0.5, 0.5]
    assert (means["l2_at_2s"], means["l2_up_to_2s"]) == pytest.approx((4, 2.25))
    assert (means["collision"], means["off_road"], means["off_road_waypoint"]) == (1, 1, 0)


def test_clustering_is_seeded_and_leaves_opencvs_generator_alone():
    paths = np.random.default_rng(0).normal(size=(50, 20, 2))
    cv2.setRNGSeed(5)
    expected = cv2.randu(np.zeros(4), 0, 1)
    cv2.setRNGSeed(5)
    templates = cluster_templates(paths, 4, seed=1)
    assert np.array_equal(cv2.randu(np.zeros(4), 0, 1), expected)
    assert np.array_equal(cluster_templates(paths, 4, seed=1), templates)
