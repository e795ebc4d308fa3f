"""A progress bar, or log lines where there is no terminal; and curves and pictures for TensorBoard."""

import time
from typing import Any

import lightning
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from bev.nn.task import Task
from bev.ranks import rank
from bev.training.budget import Budget

_REPORTS = 20  # pictures, and log lines off a terminal, over a run
_STEPS_A_POINT = 10


class Reporter(lightning.Callback):
    def __init__(self, task: Task, budget: Budget) -> None:
        self._task, self._budget, self._reports = task, budget, int(budget.spent * _REPORTS)
        self._loss, self._batches, self._step = 0.0, 0, budget.step
        self._waited = self._began = self._idle_since = 0.0
        self._console = console = Console(stderr=True, quiet=rank() > 0)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_terminal)
        self._row = self._bar.add_task("", total=1)

    @property
    def waiting(self) -> float:
        """The share of the time that went on waiting for data."""
        return self._waited / max(self._idle_since - self._began, 1e-9)

    def on_train_start(self, *_: Any) -> None:
        self._began = self._idle_since = time.monotonic()
        self._bar.start()

    def on_train_batch_start(self, *_: Any) -> None:
        self._waited += time.monotonic() - self._idle_since

    def report(self, trainer: Any, losses: dict[str, torch.Tensor], batch: Any) -> None:
        self._batches, self._idle_since = self._batches + 1, time.monotonic()
        self._loss += (float(sum(losses.values())) - self._loss) / min(self._batches, 100)
        step, spent = self._budget.step, self._budget.spent
        if step == self._step or rank() > 0:  # still accumulating
            return
        self._step, status = step, f"step {step}, loss {self._loss:.3f}, waiting for data {self.waiting:.0%}"
        self._bar.update(self._row, completed=spent, description=status)
        if step % _STEPS_A_POINT == 0:
            curves = {"learning_rate": self._budget.learning_rate, "waiting_for_data": self.waiting}
            trainer.logger.log_metrics(curves | {f"loss/{name}": loss for name, loss in losses.items()}, step)
        if int(spent * _REPORTS) > self._reports:
            self._reports = int(spent * _REPORTS)
            if not self._console.is_terminal:
                self._console.print(f"{spent:4.0%}  {status}")
            with torch.no_grad(), torch.compiler.set_stance("force_eager"):
                picture = self._task.eval().picture(batch)
            self._task.train()
            if picture is not None:
                trainer.logger.experiment.add_image("sample", picture, step, dataformats="HWC")
        self._idle_since = time.monotonic()

    def on_train_end(self, *_: Any) -> None:
        self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self._bar.stop()
