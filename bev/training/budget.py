"""A budget in steps or minutes, and the learning rate that fits it."""

import math
import time

from bev.ranks import gather
from bev.training.config import TrainConfig

_WARM_UP = 0.04  # of the budget


class Budget:
    """How far a run has come. `step` and `seconds` are what it had spent before a resume."""

    def __init__(self, config: TrainConfig, step: int = 0, seconds: float = 0.0) -> None:
        self._config, self.step, self.seconds = config, step, seconds
        self._start = 0.0

    def start(self) -> None:
        self._start = time.monotonic() - self.seconds

    def count_step(self) -> None:
        self.step, self.seconds = self.step + 1, time.monotonic() - self._start
        if self._config.minutes:
            self.seconds = gather(self.seconds)[0]  # all processes go by one clock

    @property
    def spent(self) -> float:
        """0 at the start and 1 at the end."""
        config = self._config
        used, whole = (
            (self.seconds, 60 * config.minutes) if config.minutes else (self.step, config.steps)
        )
        return min(used / whole, 1.0) if whole else 1.0

    @property
    def is_time_to_validate(self) -> bool:
        """Every so many steps; and at the end, if there are earlier scores to compare with."""
        every = self._config.validate_every
        return self.step % every == 0 or (self.spent >= 1 and self.step > every)

    @property
    def learning_rate(self) -> float:
        spent = self.spent
        shares = {
            "constant": 1.0,
            "cosine": min(0.05 + spent / _WARM_UP, (1 + math.cos(math.pi * spent)) / 2),
            # FlowNet's 600k steps: from a hundredth over the first 10k, and halved at 300k, 400k and 500k.
            "halving": min(0.01 + 0.99 * 60 * spent, 0.5 ** max(min(int(6 * spent), 5) - 2, 0)),
        }
        return self._config.learning_rate * shares[self._config.schedule]
