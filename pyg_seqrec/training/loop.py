"""The training loop of every model."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.errors import InputError
from pyg_seqrec.metrics import gains
from pyg_seqrec.models.neural import NeuralModel, Recipe
from pyg_seqrec.ops.batches import shard_of, trust
from pyg_seqrec.ops.hardware import has_fast_bfloat16
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import processes
from pyg_seqrec.training.evaluation import evaluate_full, labelled_batches
from pyg_seqrec.training.optimizer import RowAdam
from pyg_seqrec.training.progress import TrainingProgress
from pyg_seqrec.training.ranker import Ranker
from pyg_seqrec.training.replay import Replay
from pyg_seqrec.training.schedule import Schedule, cut_last_events, cut_sequences

log = logging.getLogger("pyg_seqrec")
_METRIC = "ndcg@20"
_STEPS_BETWEEN_READINGS = 50  # reading the loss makes an accelerator wait
FIRST_CHECKPOINT_SECONDS = 1.0
_WORK_PER_CHECKPOINT = 100  # so that saving takes about 1% of a run


class DivergedError(InputError):
    def __init__(self) -> None:
        super().__init__("training diverged to NaN or infinity; lower the learning rate")


class Checkpoint(NamedTuple):
    """All that a run needs to go on exactly as it would have."""

    tensors: dict[str, Tensor]
    position: dict[str, Any]


@dataclass
class TrainingReport:
    """How far a run has come."""

    epochs: int = 0
    step: int = 0
    """Within the current epoch."""
    best_epoch: int = 0
    validation: list[dict[str, float]] = field(default_factory=list)
    validation_seconds: float = 0.0


class Trainer:
    """Fits a model to sequences. The same seed, data and machine give the same model.

    Args:
        validate: hold some examples out of the early epochs, shorten the run if they show
            overfitting, and `calibrate` the model on them.
        precision: of matrix products; `auto` is bfloat16 where the hardware has it.
        exclude_seen: whether validation leaves out a history's own items.
    """

    def __init__(
        self,
        model: NeuralModel,
        sequences: Sequences,
        recipe: Recipe,
        *,
        seed: int = 0,
        validate: bool = True,
        precision: str = "auto",
        exclude_seen: bool = False,
    ) -> None:
        self.model, self.recipe, self.seed, self.exclude_seen = model, recipe, seed, exclude_seen
        self.device = model.item_counts.device
        self.bfloat16 = (
            has_fast_bfloat16(self.device) if precision == "auto" else precision == "bfloat16"
        )
        self._all = self._search = SequenceDataset(sequences, model.settings.max_events)
        if not len(self._all):
            raise InputError("there is nothing to learn from: no sequence has two events")
        model.check_ids(torch.from_numpy(sequences.items))
        cutter = cut_last_events if recipe.validates_last_events else cut_sequences
        cut = cutter(sequences, recipe.validation_examples, seed) if validate else None
        self.schedule = Schedule.plan(recipe.schedule, recipe.epochs, cut is not None)
        if cut is not None:
            self._search = SequenceDataset(cut[0], model.settings.max_events)
            self._validation = cut[1]
        self.optimizer = RowAdam(model, recipe.weight_decay)
        self.report = TrainingReport()
        self._best: dict[str, Tensor] = {}
        self._replay: Replay | None = None

    def run(
        self,
        progress: bool = False,
        save: Callable[[Checkpoint], None] | None = None,
        watch: Callable[[], None] = lambda: None,
    ) -> TrainingReport:
        """Train to the end, handing `save` a checkpoint now and then.

        `watch` is called after each step and each epoch, and may stop the run by raising.
        """
        report, due = self.report, time.monotonic() + FIRST_CHECKPOINT_SECONDS
        position = {"checkpoints": (report.epochs, report.step), "precision": self.bfloat16}
        processes.require_same(position | {"starting weights": self.model})
        if not processes.is_writer():
            progress, save = False, None
        with self._training_mode(), TrainingProgress(progress) as bar:
            while report.epochs < self.schedule.epochs:
                for _ in self._epoch(bar):
                    watch()
                    if save is not None and (start := time.monotonic()) >= due:
                        save(self.checkpoint())
                        due = start + _WORK_PER_CHECKPOINT * (time.monotonic() - start)
                report.epochs, report.step = report.epochs + 1, 0
                if self.schedule.validates_after(report.epochs):
                    self._validate()
                watch()
        fitted = *self.model.parameters(), self.model.calibrated_weights()
        processes.copy_from_writer(each for each in fitted if each is not None)
        if not all(parameter.sum().isfinite() for parameter in self.model.parameters()):
            raise DivergedError
        return report

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """One update on a batch from the loader; returns the loss."""
        return (self._replay or self._update)(batch, learning_rate)

    def _update(self, batch: Batch, learning_rate: float | Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.model.loss(batch)
        loss = loss * shard_of(batch).weight
        loss.backward()
        loss = processes.sum_gradients(list(self.optimizer.parameters.values()), loss.detach())
        self.optimizer.step(learning_rate)
        return loss

    def checkpoint(self) -> Checkpoint:
        parts = {"model": self.model.state_dict(), "adam": self.optimizer.state, "best": self._best}
        tensors = {f"{part}/{key}": t for part, state in parts.items() for key, t in state.items()}
        return Checkpoint(
            tensors, {"report": asdict(self.report), "schedule": asdict(self.schedule)}
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        parts: dict[str, dict[str, Tensor]] = {"model": {}, "adam": {}, "best": {}}
        for name, tensor in checkpoint.tensors.items():
            part, _, key = name.partition("/")
            parts[part][key] = tensor.to(self.device)
        self.model.load_state_dict(parts["model"])
        self.optimizer.state, self._best = parts["adam"], parts["best"]
        self.report = TrainingReport(**checkpoint.position["report"])
        self.schedule = Schedule(**checkpoint.position["schedule"])

    @contextmanager
    def _training_mode(self) -> Iterator[None]:
        self.model.embedding.sparse = self.recipe.sparse
        if self.device.type == "cuda" and self.model.CAN_REPLAY and processes.place()[1] == 1:
            self._replay = Replay(self._update, self.device)
        try:
            with seeded(self.seed, self.device), torch.enable_grad():
                yield
        finally:
            self.model.embedding.sparse, self._replay = False, None
            self.model.eval()

    def _epoch(self, bar: TrainingProgress) -> Iterator[None]:
        """Run the rest of the current epoch, pausing after each step."""
        report, schedule, size = self.report, self.schedule, self.recipe.batch_size
        dataset = self._search if report.epochs < schedule.search else self._all
        # Seeds follow from the position in the run, so a resumed run needs no random state.
        order = torch.Generator().manual_seed(self._seed_at(report.epochs))
        loader = SequenceLoader(dataset, size, True, False, order, self.device, processes.place())
        steps, losses = len(loader), []
        self.model.train()
        for batch in loader.batches(skip=report.step):
            _seed_device(self._seed_at(report.epochs, report.step + 1), self.device)
            factor = schedule.rate_factor(report.epochs, report.step, steps)
            losses.append(self.step(trust(batch), self.recipe.learning_rate * factor))
            report.step += 1
            if len(losses) == _STEPS_BETWEEN_READINGS or report.step == steps:
                if not math.isfinite(loss := float(torch.stack(losses).mean())):
                    raise DivergedError
                done, total = report.epochs * steps + report.step, schedule.epochs * steps
                epoch = f"{report.epochs + 1}/{schedule.epochs}"
                bar.update(epoch, loss, len(losses) * size, done * size, total * size)
                losses.clear()
            yield

    def _seed_at(self, epoch: int, step: int = 0) -> int:
        return int(np.random.SeedSequence([self.seed, epoch, step]).generate_state(1)[0])

    def _validate(self) -> None:
        """Keep the best weights, and return to them once the model is worse beyond noise."""
        report, start = self.report, time.monotonic()
        ranker = Ranker(self.model, self.exclude_seen)
        with self.model.validating(self._search.sequences):
            result = evaluate_full(ranker, self._validation)
        report.validation.append({"epoch": report.epochs, **result.figures})
        log.info("epoch %d: validation NDCG@20 %.4f", report.epochs, result.figures[_METRIC])

        gain = torch.from_numpy(gains(_METRIC, result.ranks)).float()
        drop = self._best["gain"].cpu() - gain if self._best else -gain
        if drop.mean() <= 0:
            self._best.clear()  # first, so that there are never two copies
            weights = {key: value.clone() for key, value in self.model.state_dict().items()}
            self._best, report.best_epoch = {"gain": gain, **weights}, report.epochs
        elif drop.mean() > 2 * drop.std() / len(drop) ** 0.5:
            log.info("validation got worse; going back to epoch %d", report.best_epoch)
            del self._best["gain"]
            self.model.load_state_dict(self._best)
            self.schedule = self.schedule.cut_back(report.best_epoch)
            report.epochs = report.best_epoch
        if report.epochs == self.schedule.search:
            self._best = {}
            with self.model.validating(self._search.sequences):
                self.model.calibrate(labelled_batches(ranker, self._validation))
        report.validation_seconds += time.monotonic() - start


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block, and give the caller's random state back after it."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        _seed_device(seed, device)
        yield


def _seed_device(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
