"""The Lightning loop that trains every system."""

import logging
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger

from bev.errors import InputError
from bev.nn.memory import keep_freed_memory
from bev.nn.task import SampleSource, Task
from bev.ranks import gather, world_size
from bev.runtime.config import TrainConfig
from bev.training.budget import Budget
from bev.training.optimiser import Optimiser
from bev.training.reporter import Reporter
from bev.training.run import Run
from bev.training.stream import Share, batches


class Recipe(Protocol):
    """A system's whole config."""

    @property
    def seed(self) -> int: ...

    @property
    def train(self) -> TrainConfig: ...


class Effort(NamedTuple):
    steps: int
    seconds: float
    waiting: float  # the share of the time spent waiting for data


def fit(
    task: Task,
    source: SampleSource,
    recipe: Recipe,
    run: Run,
    metadata: dict[str, str],
    score: Callable[[], float] | None = None,
) -> Effort:
    """Train until the budget is spent, saving every few minutes, on Ctrl-C or SIGTERM, and at the end.

    `metadata` goes into the weights. `score` rates the network as it stands, and higher is better.
    """
    config, state = recipe.train, run.begin(recipe)
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device=cuda, but PyTorch finds no GPU")
    on_gpu, share = config.device != "cpu" and torch.cuda.is_available(), Share.of(config)
    in_bfloat16 = config.precision == "bfloat16" or (config.precision == "auto" and has_bfloat16(on_gpu))
    logging.getLogger("lightning").setLevel(logging.ERROR)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    keep_freed_memory()
    if config.compile:
        task.network.compile()
    learner = _Learner(task.train(), recipe, run, metadata, score, state, in_bfloat16)
    devices = int(os.environ["LOCAL_WORLD_SIZE"]) if world_size() > 1 else 1
    trainer = lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=devices,
        num_nodes=world_size() // devices,
        strategy="ddp_find_unused_parameters_true" if world_size() > 1 else "auto",
        use_distributed_sampler=False,
        accumulate_grad_batches=share.passes,
        precision="bf16-mixed" if in_bfloat16 else "32-true",
        max_epochs=-1,
        logger=TensorBoardLogger(run.folder, name="", version="tensorboard", default_hp_metric=False),
        callbacks=[learner.reporter, _SaveOnInterrupt()],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if learner.budget.spent < 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")  # advice on settings that are chosen here
            trainer.fit(learner, batches(source, share, recipe.seed, learner.budget.step, config.workers, on_gpu))
    learner.save()
    gather(None)  # the weights are written before any process reads them
    return Effort(learner.budget.step, learner.budget.seconds, learner.reporter.waiting)


def has_bfloat16(on_gpu: bool) -> bool:
    """In hardware; emulated, it is slower than float32."""
    if on_gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class _Learner(lightning.LightningModule):
    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        run: Run,
        metadata: dict[str, str],
        score: Callable[[], float] | None,
        state: dict[str, Any] | None,
        in_bfloat16: bool,
    ) -> None:
        super().__init__()
        self.task, self._recipe, self._run, self._metadata, self._score = task, recipe, run, metadata, score
        self._optimiser = Optimiser(task, recipe.train, in_bfloat16)
        self.budget = Budget(recipe.train, *((state["step"], state["seconds"]) if state else ()))
        self.reporter, self._saved_at, self._has_stepped = Reporter(task, self.budget), self.budget.seconds, False
        if state:
            task.network.load_state_dict(state["network"])
            self._optimiser.load_state_dict(state["optimiser"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._optimiser

    def on_train_start(self) -> None:
        self.budget.start()

    def training_step(self, batch: Any) -> torch.Tensor:
        if isinstance(batch, InputError):
            raise batch
        losses = self.task.losses(batch)
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            kept = f"; {self._run.weights} holds the last good weights" if self._saved_at else ""
            raise InputError(f"the loss is not finite at step {self.budget.step}{kept}; lower train.learning_rate")
        self._losses = {name: loss.detach() for name, loss in losses.items()}
        return total

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._recipe.train.clip:
            torch.nn.utils.clip_grad_norm_(self.task.parameters(), self._recipe.train.clip)
        for group in optimizer.param_groups:
            group["lr"] = self.budget.learning_rate * group["pace"]
        self._has_stepped = True

    def on_train_batch_end(self, _: Any, batch: Any, index: int) -> None:
        config, budget = self._recipe.train, self.budget
        if self._has_stepped:
            self._has_stepped = False
            budget.count_step()
            self.trainer.should_stop = budget.spent >= 1
            is_due = budget.step % config.validate_every == 0 or (
                budget.spent >= 1 and budget.step > config.validate_every
            )
            if self._score and is_due:
                score = self._score()
                self._run.keep_if_best(self.task.network, self._metadata, score)
                self.trainer.loggers[0].log_metrics({"validation": score}, budget.step)
            if budget.seconds > self._saved_at + 60 * config.save_minutes:
                self.save()
        self.reporter.report(self.trainer, self._losses, batch)

    def save(self) -> None:
        state = {"step": self.budget.step, "seconds": self.budget.seconds, "optimiser": self._optimiser.state_dict()}
        self._run.save(self.task.network, self._metadata, self._recipe, state)
        self._saved_at = self.budget.seconds


class _SaveOnInterrupt(lightning.Callback):
    def on_exception(self, trainer: lightning.Trainer, learner: Any, exception: BaseException) -> None:
        if isinstance(exception, (KeyboardInterrupt, SystemExit)) and trainer.global_step:
            learner.save()
