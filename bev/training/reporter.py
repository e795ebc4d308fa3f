"""A progress bar, or log lines where there is no terminal; and curves and pictures for TensorBoard."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from torch.utils.tensorboard import SummaryWriter

from bev.ranks import rank
from bev.training.budget import Budget
from bev.training.task import Task

_REPORTS = 20  # pictures, and log lines off a terminal, over a run
_STEPS_A_POINT = 10
_STEPS_AVERAGED = 100  # in the loss that is shown


class Reporter:
    """Of several processes, only the first shows and writes anything. Close it at the end."""

    def __init__(self, task: Task, budget: Budget, folder: Path) -> None:
        self._task = task
        self._budget = budget
        self._reports = int(budget.spent * _REPORTS)
        self._loss = 0.0
        self._steps = 0
        self._waited = 0.0
        self._first_seconds = budget.seconds
        self._writer = SummaryWriter(str(folder)) if rank() == 0 and budget.spent < 1 else None
        self._console = console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Progress(
            *columns, console=console, refresh_per_second=2, disable=not console.is_terminal
        )
        self._row = self._bar.add_task("", total=1)

    @property
    def waiting(self) -> float:
        """The share of the time that went on waiting for data."""
        return self._waited / max(self._budget.seconds - self._first_seconds, 1e-9)

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._waited += time.monotonic() - began

    def stepped(self, losses: dict[str, torch.Tensor], batch: Any) -> None:
        """Report a step by its last batch."""
        if self._writer is None:
            return
        self._steps += 1
        self._loss += (float(sum(losses.values())) - self._loss) / min(self._steps, _STEPS_AVERAGED)
        step = self._budget.step
        spent = self._budget.spent
        status = f"step {step}, loss {self._loss:.3f}, waiting for data {self.waiting:.0%}"
        self._bar.update(self._row, completed=spent, description=status)
        if self._steps == 1:  # the loader processes are forked by now, and inherit no thread's lock
            self._bar.start()
        if step % _STEPS_A_POINT == 0:
            curves = {"learning_rate": self._budget.learning_rate, "waiting_for_data": self.waiting}
            curves |= {f"loss/{name}": float(loss) for name, loss in losses.items()}
            for name, value in curves.items():
                self._writer.add_scalar(name, value, step)
        if int(spent * _REPORTS) > self._reports:
            self._reports = int(spent * _REPORTS)
            if not self._console.is_terminal:
                self._console.print(f"{spent:4.0%}  {status}")
            with torch.no_grad(), torch.compiler.set_stance("force_eager"):
                picture = self._task.eval().picture(batch)
            self._task.train()
            if picture is not None:
                self._writer.add_image("sample", picture, step, dataformats="HWC")

    def validated(self, score: float) -> None:
        if self._writer is not None:
            self._writer.add_scalar("validation", score, self._budget.step)

    def close(self) -> None:
        if self._writer is not None:
            self._bar.stop()
            self._writer.close()
