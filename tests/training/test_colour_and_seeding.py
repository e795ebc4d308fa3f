import random

import numpy as np
import pytest
import torch

from bev.training.colour import ColourJitter, jitter_colours
from bev.training.seeding import seeded


def ramp():
    return np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(16, 16, 3)


@pytest.mark.parametrize("seed", range(20))
def test_symmetric_jitter_follows_its_equation_from_five_draws(seed):
    ours = np.random.default_rng(seed)
    plain = np.random.default_rng(seed)
    image = ramp()
    jitter_colours([image], ColourJitter.symmetric(0.3, 0.3, 0.12), ours)
    gamma, gain, *tint = np.exp(plain.uniform(-1, 1, 5) * (0.3, 0.3, 0.12, 0.12, 0.12))
    expected = (255 * (ramp() / 255) ** gamma * gain * tint).clip(0, 255).astype(np.uint8)
    assert np.array_equal(image, expected)
    assert ours.random() == plain.random()


def test_a_group_shares_its_change_but_for_the_relative_one():
    for relative in (0, 1):
        jitter = ColourJitter(contrast=(-0.5, -0.5), relative=relative, rounds=True)
        first, second = images = [ramp(), ramp()]
        jitter_colours(images, jitter, np.random.default_rng(0))
        assert np.array_equal(first, second) == (relative == 0)
        assert np.abs(first - (ramp() / 2 + 63.75)).max() <= 0.5 + 20 * relative


def test_noise_and_grey_are_applied_in_place():
    image = np.full((64, 64, 3), (60, 120, 180), np.uint8)
    jitter_colours([image], ColourJitter(grey=1, noise=0.2), np.random.default_rng(1))
    assert np.ptp(image, axis=2).max() == 0
    assert image.std() > 1


def draws():
    return random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002


def test_seeded_repeats_and_gives_the_generators_back():
    with seeded(1):
        expected = [draws(), draws()]
    with seeded(1):
        found = [draws()]
        with pytest.raises(ZeroDivisionError), seeded(2):
            assert draws() != expected[1]
            raise ZeroDivisionError
        found.append(draws())
    assert found == expected
