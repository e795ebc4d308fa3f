"""The Lightning loop that trains every system."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from bev.errors import InputError
from bev.nn.memory import keep_freed_memory
from bev.nn.task import SampleSource, Task
from bev.runtime.config import TrainConfig
from bev.training.budget import Budget
from bev.training.optimiser import Optimiser
from bev.training.stream import batches

_REPORTS = 20  # pictures, and log lines off a terminal, over a run
_SAVE_SECONDS = 300


class Effort(NamedTuple):
    steps: int
    seconds: float


def fit(
    task: Task, source: SampleSource, config: TrainConfig, seed: int, out: Path, save: Callable[[], None]
) -> Effort:
    """Train until the budget is spent. `save` is called every few minutes, on Ctrl-C or SIGTERM, and at the end."""
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device=cuda, but PyTorch finds no GPU")
    on_gpu = config.device != "cpu" and torch.cuda.is_available()
    in_bfloat16 = config.precision == "bfloat16" or (config.precision == "auto" and has_bfloat16(on_gpu))
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    keep_freed_memory()
    budget = Budget(config)
    trainer = lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=1,
        precision="bf16-mixed" if in_bfloat16 else "32-true",
        max_epochs=-1,
        max_steps=-1 if config.minutes else config.steps,
        logger=TensorBoardLogger(out, name="", version="tensorboard", default_hp_metric=False),
        log_every_n_steps=10,
        callbacks=[_Reporter(task, budget), _Saver(save, budget)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on settings that are chosen here
        loader = batches(source, config.batch_size, seed, config.workers, on_gpu)
        trainer.fit(_Learner(task.train(), config, budget), loader)
    effort = Effort(trainer.global_step, budget.seconds)
    save()
    return effort


def has_bfloat16(on_gpu: bool) -> bool:
    """In hardware; emulated, it is slower than float32."""
    if on_gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class _Learner(lightning.LightningModule):
    def __init__(self, task: Task, config: TrainConfig, budget: Budget) -> None:
        super().__init__()
        self.task, self._config, self._budget = task, config, budget

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Optimiser(self.task, self._config)

    def training_step(self, batch: Any) -> torch.Tensor:
        if isinstance(batch, InputError):
            raise batch
        losses = self.task.losses(batch)
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            raise InputError(f"the loss is not finite at step {self.global_step}; lower train.learning_rate")
        self.log_dict({f"loss/{name}": loss for name, loss in losses.items()}, batch_size=1)
        return total

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._config.clip:
            torch.nn.utils.clip_grad_norm_(self.task.parameters(), self._config.clip)
        rate = self._budget.learning_rate(self.global_step)
        for group in optimizer.param_groups:
            group["lr"] = rate
        self.log("learning_rate", rate, batch_size=1)

    def on_train_batch_end(self, *_: Any) -> None:
        self.trainer.should_stop = self._budget.spent(self.global_step) >= 1


class _Saver(lightning.Callback):
    def __init__(self, save: Callable[[], None], budget: Budget) -> None:
        self._save, self._budget, self._saved_at = save, budget, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        if self._budget.seconds > self._saved_at + _SAVE_SECONDS:
            self._save()
            self._saved_at = self._budget.seconds

    def on_exception(self, trainer: lightning.Trainer, _: Any, exception: BaseException) -> None:
        if isinstance(exception, (KeyboardInterrupt, SystemExit)) and trainer.global_step:
            self._save()


class _Reporter(lightning.Callback):
    """A progress bar, or log lines where there is no terminal; and pictures for TensorBoard."""

    def __init__(self, task: Task, budget: Budget) -> None:
        self._task, self._budget, self._reports, self._loss = task, budget, 0, 0.0
        self._console = console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_terminal)
        self._row = self._bar.add_task("", total=1)

    def on_train_start(self, *_: Any) -> None:
        self._bar.start()

    def on_train_batch_end(self, trainer: Any, _: Any, outputs: Any, batch: Any, index: int) -> None:
        step, spent = trainer.global_step, self._budget.spent(trainer.global_step)
        self._loss += (float(outputs["loss"]) - self._loss) / min(step, 30)
        status = f"step {step}, loss {self._loss:.3f}"
        self._bar.update(self._row, completed=spent, description=status)
        if int(spent * _REPORTS) > self._reports:
            self._reports = int(spent * _REPORTS)
            if not self._console.is_terminal:
                self._console.print(f"{spent:4.0%}  {status}")
            with torch.no_grad():
                picture = self._task.eval().picture(batch)
            self._task.train()
            if picture is not None:
                trainer.logger.experiment.add_image("sample", picture, step, dataformats="HWC")

    def on_train_end(self, *_: Any) -> None:
        self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self._bar.stop()
