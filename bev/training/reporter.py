"""A progress bar, or log lines off a terminal; and curves and pictures for TensorBoard."""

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
        self._waited = 0.0  # seconds
        self._first_seconds = budget.seconds
        self._writer = SummaryWriter(str(folder)) if rank() == 0 and budget.spent < 1 else None
        self._console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            "{task.description}",
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._row = self._bar.add_task("", total=1)

    @property
    def waiting(self) -> float:
        """The share of the time that went on waiting for data."""
        return self._waited / max(self._budget.seconds - self._first_seconds, 1e-9)

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """Count the time inside as waiting."""
        began = time.monotonic()
        yield
        self._waited += time.monotonic() - began

    def stepped(self, losses: dict[str, torch.Tensor], batch: Any) -> None:
        """Report a step by its last batch."""
        if self._writer is None:
            return
        self._steps += 1
        total = float(sum(losses.values()))
        self._loss += (total - self._loss) / min(self._steps, _STEPS_AVERAGED)
        step = self._budget.step
        spent = self._budget.spent
        status = f"step {step}, loss {self._loss:.3f}, waiting for data {self.waiting:.0%}"
        self._bar.update(self._row, completed=spent, description=status)
        if self._steps == 1:  # the loader processes are forked by now, and inherit no thread's lock
            self._bar.start()
        if step % _STEPS_A_POINT == 0:
            self._write_curves(self._writer, losses)
        if int(spent * _REPORTS) > self._reports:
            self._reports = int(spent * _REPORTS)
            if not self._console.is_terminal:
                self._console.print(f"{spent:4.0%}  {status}")
            self._write_picture(self._writer, batch)

    def validated(self, score: float) -> None:
        """Add a point to the validation curve."""
        if self._writer is not None:
            self._writer.add_scalar("validation", score, self._budget.step)

    def close(self) -> None:
        if self._writer is not None:
            self._bar.stop()
            self._writer.close()

    def _write_curves(self, writer: SummaryWriter, losses: dict[str, torch.Tensor]) -> None:
        step = self._budget.step
        writer.add_scalar("learning_rate", self._budget.learning_rate, step)
        writer.add_scalar("waiting_for_data", self.waiting, step)
        for name, loss in losses.items():
            writer.add_scalar(f"loss/{name}", float(loss), step)

    def _write_picture(self, writer: SummaryWriter, batch: Any) -> None:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            picture = self._task.eval().picture(batch)
        self._task.train()
        if picture is not None:
            writer.add_image("sample", picture, self._budget.step, dataformats="HWC")
