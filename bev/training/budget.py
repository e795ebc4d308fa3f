"""A budget in steps or minutes, and the learning rate that fits it."""

import math
import time

from bev.runtime.config import TrainConfig

_WARM_UP = 0.04  # of the budget


class Budget:
    def __init__(self, config: TrainConfig) -> None:
        self._config = config
        self._start: float | None = None

    @property
    def seconds(self) -> float:
        """Since the first step."""
        self._start = self._start or time.monotonic()
        return time.monotonic() - self._start

    def spent(self, step: int) -> float:
        """0 at the start and 1 at the end."""
        config = self._config
        return min(self.seconds / (60 * config.minutes) if config.minutes else step / max(config.steps, 1), 1.0)

    def learning_rate(self, step: int) -> float:
        if self._config.schedule == "constant":
            return self._config.learning_rate
        spent = self.spent(step)
        return self._config.learning_rate * min(0.05 + spent / _WARM_UP, (1 + math.cos(math.pi * spent)) / 2)
