"""Searching a model's options on validation data, with Optuna (the extra `tune`)."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import ItemTable, Split, read_items, read_log, split_log
from pyg_seqrec.logs.split import validation_split
from pyg_seqrec.models import NeuralModel
from pyg_seqrec.recommender import Recommender, fitting
from pyg_seqrec.recommender.fitted import MODELS
from pyg_seqrec.training import Ranker, evaluate_full
from pyg_seqrec.training.loop import DivergedError

log = logging.getLogger("pyg_seqrec")
METRIC = "ndcg@20"
_CHECKS = 3
"""A trial is scored after each third of its epochs, and dropped if it is behind the median."""
_RANDOM_TRIALS = 4
_JOURNAL_START = b'{"op_code"'

_FACTORS = {"learning_rate": 4.0, "logit_scale": 1.6, "key_scale": 4.0}
"""These are searched within a factor of their defaults."""
_RATES = {"dropout": 0.6, "event_dropout": 0.4}


@dataclass(frozen=True)
class Tuned:
    options: dict[str, Any]
    """The best trial's, for `Recommender(**options)` and `train --options`."""
    best: float
    """Its validation NDCG@20."""
    default: float | None
    """That of the first trial, which has the defaults."""
    trials: int
    pruned: int
    validation_part: str


class _OutOfTime(Exception):
    pass


def tune(
    data: Any,
    recommender: Recommender | None = None,
    *,
    minutes: float = 30.0,
    trials: int | None = None,
    study: str | os.PathLike[str] | None = None,
    items: Any = None,
    **data_options: Any,
) -> Tuned:
    """Search the options that `recommender` leaves open. The test part of `data` takes no part.

    Args:
        minutes: stop after this long, even inside a trial.
        trials: stop once the study has this many.
        study: a file that keeps the trials. Another call with it goes on from them.
        items, **data_options: as for `Recommender.fit`.
    """
    given, deadline = recommender or Recommender(), time.monotonic() + 60 * minutes
    if not issubclass(MODELS[given.name], NeuralModel):
        raise InputError(f"{given.name} is a baseline; tune takes tagnn, srgnn or surge")
    if not minutes > 0 or (trials is not None and trials < 1):
        raise InputError("minutes and trials must be above 0")
    reading, splitting = fitting.data_options(data_options)
    if items is not None and not isinstance(items, ItemTable):
        items = read_items(items, encoding=reading.encoding)
    split = validation_split(split_log(read_log(data, reading), splitting))
    search = _Search(given, split, items, deadline)

    with _opened(study, search.identity(), given.options.seed) as book:
        while len(done := _finished(book)) < (trials or math.inf):
            if not done:
                book.enqueue_trial(search.defaults)
            if not search.run(book, book.ask()):
                break
        return _result(book, search)


class _Search:
    """What the trials share."""

    def __init__(
        self, given: Recommender, split: Split, items: ItemTable | None, deadline: float
    ) -> None:
        self.given, self.split, self.items, self.deadline = given, split, items, deadline
        self.start, _ = fitting.prepare(given.name, given.options, split, items, None)
        histories = self.start.catalogue.encode(split.test.log)
        self.cases = SequenceDataset(histories, first_label=split.test.first_label)

        rate = fitting.recipe_of(self.start).learning_rate
        values = asdict(self.start.model.settings) | {"learning_rate": rate}
        closed = {*given.options.model_settings(), *given.options.recipe_changes()}
        if given.name == "srgnn":
            closed.add("key_scale")
        if not values.get("shortlist", 1):  # SURGE without its retrieval head
            closed |= {"logit_scale", "event_dropout"}
        names = [name for name in (*_FACTORS, *_RATES, "hidden_channels") if name not in closed]
        self.defaults = {name: values[name] for name in names if values.get(name) is not None}

    def identity(self) -> dict[str, Any]:
        return {
            **fitting.inputs_of(self.start),
            "validation part": self.split.description,
            "options": self.given.options.model_dump(mode="json", exclude={"device"}),
            "defaults": self.defaults,
        }

    def options(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """The given options with a trial's."""
        options = self.given.options.model_dump(exclude_defaults=True, exclude={"device"})
        for name, value in chosen.items():
            is_option = name in type(self.given.options).model_fields
            (options if is_option else options.setdefault("settings", {}))[name] = value
        return {"model": self.given.name, **options}

    def run(self, book: optuna.Study, trial: optuna.Trial) -> bool:
        """One trial. Returns whether there was time for it."""
        try:
            book.tell(trial, figure := self._train(trial))
            outcome = f"validation NDCG@20 {figure:.4f}"
        except (optuna.TrialPruned, DivergedError):
            book.tell(trial, state=TrialState.PRUNED)
            outcome = "dropped"
        except _OutOfTime:
            book.tell(trial, state=TrialState.FAIL)
            return False
        chosen = ", ".join(f"{name} {value:.3g}" for name, value in trial.params.items())
        log.info(f"trial {len(_finished(book))}: {outcome} ({chosen})")
        return True

    def _train(self, trial: optuna.Trial) -> float:
        chosen = {name: _suggest(trial, name, value) for name, value in self.defaults.items()}
        options = Recommender(**self.options(chosen), device=self.given.options.device).options
        fitted, sequences = fitting.prepare(
            self.given.name, options, self.split, self.items, None, announce=False
        )
        model, trainer = fitted.model, fitting.trainer_of(fitted, sequences)
        checks = {trainer.recipe.epochs * part // _CHECKS for part in range(1, _CHECKS)}

        def figure() -> float:
            ranker = Ranker(model.freeze(), fitted.exclude_seen)
            return evaluate_full(ranker, self.cases).figures[METRIC]

        def watch() -> None:
            if time.monotonic() > self.deadline:
                raise _OutOfTime
            if not trainer.report.step and trainer.report.epochs in checks:
                checks.remove(trainer.report.epochs)  # a run that is cut back comes by again
                trial.report(figure(), trainer.report.epochs)
                if trial.should_prune():
                    raise optuna.TrialPruned

        trainer.run(watch=watch)
        return figure()


def _suggest(trial: optuna.Trial, name: str, default: float) -> float:
    if name in _FACTORS:
        factor = _FACTORS[name]
        return trial.suggest_float(name, default / factor, default * factor, log=True)
    if name in _RATES:
        return trial.suggest_float(name, 0, _RATES[name])
    return trial.suggest_int(name, int(default) // 2, int(default) * 2, step=int(default) // 2)


@contextmanager
def _opened(
    path: str | os.PathLike[str] | None, identity: dict[str, Any], seed: int
) -> Iterator[optuna.Study]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        try:
            book = optuna.create_study(
                storage=None if path is None else _journal(Path(path).expanduser()),
                pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
                study_name="pyg-seqrec",
                direction="maximize",
                load_if_exists=True,
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot keep the study in {path}: {error}") from None
        if (earlier := book.user_attrs.get("identity")) is None:
            book.set_user_attr("identity", identity)
        elif changed := [name for name in identity if earlier.get(name) != identity[name]]:
            raise InputError(f"the study {path} differs in its {', '.join(changed)}")
        # A resumed study must not draw its first random trials again.
        seed = (seed + len(book.trials)) % 2**32
        book.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        yield book
    finally:
        optuna.logging.set_verbosity(verbosity)


def _journal(path: Path) -> JournalStorage:
    with path.open("a+b") as file:  # Optuna would add its records to any file
        file.seek(0)
        if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
            raise ValueError("it is some other file")
    return JournalStorage(JournalFileBackend(str(path)))


def _finished(book: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    return book.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))


def _result(book: optuna.Study, search: _Search) -> Tuned:
    trials = _finished(book)
    pruned = sum(trial.state == TrialState.PRUNED for trial in trials)
    if pruned == len(trials):
        raise InputError("no trial finished: allow more minutes, or give fewer epochs")
    options = search.options(book.best_params)
    part = search.split.description
    return Tuned(options, book.best_value, trials[0].value, len(trials), pruned, part)
