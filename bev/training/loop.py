"""The loop that trains every system, on Lightning Fabric."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bev.errors import InputError, concerning
from bev.nn.devices import has_bfloat16, pick_device
from bev.nn.weights import restore
from bev.quiet import quiet
from bev.ranks import gather, rank
from bev.training.budget import Budget
from bev.training.config import TrainConfig
from bev.training.fabric import launch_fabric
from bev.training.interrupts import Interrupts
from bev.training.optimiser import Optimiser
from bev.training.reporter import Reporter
from bev.training.run import Run
from bev.training.stream import Share, batches
from bev.training.task import SampleSource, Task

_DROPOUT_STREAM = 2  # of a seed; the order of the samples and their augmentation take 0 and 1


class Recipe(Protocol):
    """A system's whole config."""

    @property
    def seed(self) -> int: ...

    @property
    def train(self) -> TrainConfig: ...


class BudgetSpent(NamedTuple):
    """What a run has spent."""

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
) -> BudgetSpent:
    """Train until the budget is spent, saving every few minutes, on a signal, and at the end.

    The task ends on the CPU. PyTorch's generators, the loggers and the signal handlers are left as
    they were.

    Args:
        task: The network and its losses.
        source: The samples.
        recipe: The seed and the loop's settings. All of it is stored with the run.
        run: The folder to save into, and perhaps to resume from.
        metadata: Goes into the weights.
        score: Rates the network as it stands. Higher is better.
    """
    config = recipe.train
    with concerning("train.device"):
        device = pick_device(None if config.device == "auto" else config.device)
    share = Share.of(config)
    state = run.begin(recipe)
    if config.compile:
        task.network.compile()
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        trainer = _Trainer(task, recipe, _Saving(run, metadata), device, state)
        loader = batches(source, share, recipe.seed, trainer.budget.step, config.workers, on_gpu)
        with closing(Reporter(task, trainer.budget, run.folder / "tensorboard")) as reporter:
            if trainer.budget.spent < 1:
                trainer.train(iter(loader), share.passes, reporter, score)
        trainer.save()
    task.cpu()
    gather(None)  # the weights are written before any process reads them
    return BudgetSpent(trainer.budget.step, trainer.budget.seconds, reporter.waiting)


@dataclass
class _Saving:
    """Where a run is saved, and with what."""

    run: Run
    metadata: dict[str, str]
    last_seconds: float = 0.0  # of the budget, when the run was last saved


class _Trainer:
    """A task on its device, with its optimiser and budget. `state` is a saved run's."""

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        saving: _Saving,
        device: torch.device,
        state: dict[str, Any] | None,
    ) -> None:
        config = recipe.train
        self._task = task
        self._recipe = recipe
        self._saving = saving
        if config.precision == "auto":
            self._in_bfloat16 = has_bfloat16(device)
        else:
            self._in_bfloat16 = config.precision == "bfloat16"
        if state:
            restore(task.network, task.migrated(state["network"]))
        # On a GPU it advises TF32 products, which are too coarse for the geometry in the losses.
        with quiet("lightning.fabric"), quiet("lightning.pytorch"):
            self._fabric = launch_fabric(device)
            self._losses_of = self._fabric.setup_module(task.train())
        # After the move: an optimiser loads its state onto the device that the parameters are on.
        self._optimiser = Optimiser(task, config, self._in_bfloat16)
        self.budget = Budget(config)
        if state:
            self._optimiser.load_state_dict(state["optimiser"])
            self.budget = Budget(config, state["step"], state["seconds"])
            saving.last_seconds = state["seconds"]

    def train(
        self,
        stream: Iterator[Any],
        passes: int,
        reporter: Reporter,
        score: Callable[[], float] | None,
    ) -> None:
        budget = self.budget
        budget.start()
        with Interrupts() as interrupts:
            try:
                while budget.spent < 1:
                    with interrupts.held():
                        self._step(stream, passes, reporter)
                    if score and budget.is_time_to_validate:
                        self._validate(score, reporter)
                    if self._is_time_to_save():
                        self.save()
            except (KeyboardInterrupt, SystemExit):
                if budget.step:
                    self.save()
                raise

    def save(self) -> None:
        state = {
            "step": self.budget.step,
            "seconds": self.budget.seconds,
            "optimiser": self._optimiser.state_dict(),
        }
        self._saving.run.save(self._task.network, self._saving.metadata, self._recipe, state)
        self._saving.last_seconds = self.budget.seconds

    def _is_time_to_save(self) -> bool:
        interval = 60 * self._recipe.train.save_minutes
        return self.budget.seconds > self._saving.last_seconds + interval

    def _validate(self, score: Callable[[], float], reporter: Reporter) -> None:
        rating = score()
        self._saving.run.keep_if_best(self._task.network, self._saving.metadata, rating)
        reporter.validated(rating)

    def _step(self, stream: Iterator[Any], passes: int, reporter: Reporter) -> None:
        """One step of the optimiser, on the mean gradient of `passes` batches."""
        self._seed_dropout()
        self._optimiser.zero_grad()
        for passes_left in reversed(range(passes)):
            with reporter.waiting_for_data():
                batch = next(stream)
            if isinstance(batch, InputError):
                raise batch
            batch = self._fabric.to_device(batch)
            with self._fabric.no_backward_sync(self._losses_of, enabled=passes_left > 0):
                losses = self._accumulate(batch, 1 / passes)
        if self._recipe.train.clip:
            torch.nn.utils.clip_grad_norm_(self._task.parameters(), self._recipe.train.clip)
        self._optimiser.set_learning_rate(self.budget.learning_rate)
        self._optimiser.step()
        self.budget.count_step()
        reporter.stepped(losses, batch)

    def _accumulate(self, batch: Any, weight: float) -> dict[str, Tensor]:
        """Add one batch's gradient, and return its losses."""
        # Fabric's own mixed precision would round the batch too: its poses, depths and flow.
        with torch.autocast(self._fabric.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            losses = self._losses_of(batch)
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            fault = f"the loss is not finite at step {self.budget.step}"
            if self._saving.last_seconds:
                fault += f"; {self._saving.run.weights} holds the last good weights"
            raise InputError(f"{fault}; lower train.learning_rate")
        self._fabric.backward(total * weight)
        return {name: loss.detach() for name, loss in losses.items()}

    def _seed_dropout(self) -> None:
        """By the step, so that a resumed run drops what an unbroken one would."""
        entropy = (self._recipe.seed, _DROPOUT_STREAM, self.budget.step, rank())
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)
