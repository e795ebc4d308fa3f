"""A budget in steps or minutes, and the learning rate that fits it."""

import math
import time

from bev.ranks import gather
from bev.training.config import TrainConfig

_COSINE_WARM_UP = 0.04  # of the budget
_COSINE_START = 0.05  # of the learning rate

# FlowNet's 600k steps: from a hundredth over the first 10k, and halved at 300k, 400k and 500k.
_HALVING_WARM_UP = 1 / 60
_HALVING_START = 0.01
_HALVING_PERIODS = 6
_PERIODS_AT_FULL_RATE = 3


class Budget:
    """How far a run has come. `step` and `seconds` are what it had spent before a resume."""

    def __init__(self, config: TrainConfig, step: int = 0, seconds: float = 0.0) -> None:
        self._config = config
        self.step = step
        self.seconds = seconds
        self._start = 0.0

    def start(self) -> None:
        """Start the clock."""
        self._start = time.monotonic() - self.seconds

    def count_step(self) -> None:
        self.step += 1
        self.seconds = time.monotonic() - self._start
        if self._config.minutes:
            self.seconds = gather(self.seconds)[0]  # all processes go by one clock

    @property
    def spent(self) -> float:
        """0 at the start and 1 at the end."""
        config = self._config
        if config.minutes:
            return min(self.seconds / (60 * config.minutes), 1.0)
        return min(self.step / config.steps, 1.0) if config.steps else 1.0

    @property
    def is_time_to_validate(self) -> bool:
        """Every so many steps; and at the end, if there are earlier scores to compare with."""
        every = self._config.validate_every
        return self.step % every == 0 or (self.spent >= 1 and self.step > every)

    @property
    def learning_rate(self) -> float:
        """That of the next step."""
        schedule = _SCHEDULES[self._config.schedule]
        return self._config.learning_rate * schedule(self.spent)


def _constant(spent: float) -> float:
    return 1.0


def _cosine(spent: float) -> float:
    warm_up = _COSINE_START + spent / _COSINE_WARM_UP
    decay = (1 + math.cos(math.pi * spent)) / 2
    return min(warm_up, decay)


def _halving(spent: float) -> float:
    warm_up = _HALVING_START + (1 - _HALVING_START) / _HALVING_WARM_UP * spent
    period = min(int(_HALVING_PERIODS * spent) + 1, _HALVING_PERIODS)  # counted from 1
    halvings = max(period - _PERIODS_AT_FULL_RATE, 0)
    return min(warm_up, 0.5**halvings)


# From the share of the budget that is spent, to a multiplier of the learning rate.
_SCHEDULES = {"constant": _constant, "cosine": _cosine, "halving": _halving}
