"""From a split to a trained model, from scratch or from an earlier one."""

import json
import logging
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import torch

from pyg_seqrec.config.checking import checked
from pyg_seqrec.config.data import ReadOptions, SplitOptions
from pyg_seqrec.config.model import TrainOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import ItemTable, Learned, Split
from pyg_seqrec.models import NeuralModel, NextItemModel
from pyg_seqrec.models.neural import Recipe
from pyg_seqrec.ops.hardware import resolve_device
from pyg_seqrec.recommender import archive
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.fitted import MODELS, Fitted, build_model, checked_settings
from pyg_seqrec.sequences import Profile, Sequences
from pyg_seqrec.training import processes
from pyg_seqrec.training.loop import Checkpoint, Trainer

log = logging.getLogger("pyg_seqrec")
_RARE_REPEATS = 0.005


def data_options(values: dict[str, Any]) -> tuple[ReadOptions, SplitOptions]:
    """Keyword arguments, sorted into those for reading and those for splitting."""
    split = {name: value for name, value in values.items() if name in SplitOptions.model_fields}
    read = {name: value for name, value in values.items() if name not in split}
    return checked(ReadOptions, read), checked(SplitOptions, split)


def prepare(
    name: str,
    options: TrainOptions,
    split: Split,
    items: ItemTable | None,
    earlier: Fitted | None,
    announce: bool = True,
) -> tuple[Fitted, Sequences]:
    """The model before gradient descent, and the training sequences in its rows."""
    kind, train = MODELS[name], split.train
    catalogue = (
        earlier.catalogue.with_items(train.vocabulary)
        if earlier
        else Catalogue.of(train.vocabulary)
    )
    if items is not None:
        catalogue = catalogue.with_table(items, use_attributes=issubclass(kind, NeuralModel))
    sequences = catalogue.encode(train)
    if train.times is not None:  # oldest first, which is how models tell what is recent
        sequences = sequences.take(train.times[sequences.offsets[1:] - 1].argsort(kind="stable"))
    is_dated = train.kind == "papers" or (train.kind == "sessions" and train.times is not None)
    profile = replace(sequences.profile(), is_chronological=is_dated)
    exclude_seen, reason = _excludes_seen(options, profile, earlier)
    if announce:
        size = len(catalogue.vocabulary)
        log.info(f"training {name} on {profile.examples:,} examples of {size:,} items")
        log.info(f"seen items are {'excluded' if exclude_seen else 'kept'} ({reason})")

    start = (
        asdict(earlier.model.settings) if earlier else kind.settings_for(options.preset, profile)
    )
    settings = checked_settings(name, options.preset, start | options.model_settings())
    model, learned = build_model(name, options, settings, catalogue), Learned.of(split)
    if earlier is not None:
        _inherit(model, earlier.model)
        learned = earlier.learned | learned
        if earlier.index is not None:
            log.warning("training moves the items, so the index is dropped: build it again")
    model.observe(sequences)
    model.to(resolve_device(options.device))
    record = {"held_out": split.description, "data": asdict(profile)}
    parts = (exclude_seen, learned, train.options, split.options, record)
    return Fitted(name, options, model, catalogue, *parts), sequences


def _excludes_seen(
    options: TrainOptions, profile: Profile, earlier: Fitted | None
) -> tuple[bool, str]:
    if options.exclude_seen is not None:
        exclude, reason = options.exclude_seen, "as asked"
    elif earlier is not None and not earlier.exclude_seen:
        exclude, reason = False, "as in the earlier model"
    else:
        exclude = profile.repeat_rate < _RARE_REPEATS
        reason = f"{profile.repeat_rate:.1%} of training examples repeat an item"
    return exclude, reason


def _inherit(model: NextItemModel, earlier: NextItemModel) -> None:
    """Copy the earlier weights over the first rows of the new ones."""
    state = model.state_dict()
    for name, old in earlier.state_dict().items():
        new = state.get(name, old)
        by_item = old.shape[:1] + new.shape[:1] == (earlier.num_items, model.num_items)
        grows = name in state and (by_item or name.startswith("embedding."))
        if grows and old.shape[1:] == new.shape[1:]:
            new[: len(old)] = old[: len(new)]  # only retired attributes make a table shorter
        elif name != "trend":  # which the new settings may turn off
            state[name] = old
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise InputError("a continued model cannot change the size of its layers") from None


def train(
    fitted: Fitted, sequences: Sequences, progress: bool, checkpoint: Path | None, resume: bool
) -> Fitted:
    """Run gradient descent, if the model needs it, keeping a checkpoint if given its path."""
    model, options, start = fitted.model, fitted.options, time.monotonic()
    record = dict(fitted.training)
    processes.require_same(options.model_dump(exclude={"device"}) | inputs_of(fitted))
    if isinstance(model, NeuralModel):
        trainer = trainer_of(fitted, sequences)
        save = None if checkpoint is None else _Checkpoints(checkpoint, fitted, trainer, resume)
        report = trainer.run(progress, save)
        record |= {
            "recipe": asdict(trainer.recipe),
            "precision": "bfloat16" if trainer.bfloat16 else "float32",
            "epochs": report.epochs,
            "validation": report.validation,
            "validation_seconds": report.validation_seconds,
        }
    elif resume and checkpoint is not None and checkpoint.exists():
        raise InputError(f"cannot resume: the checkpoint {checkpoint} is of another model")
    model.freeze()
    return replace(fitted, training=record | {"seconds": time.monotonic() - start})


def recipe_of(fitted: Fitted) -> Recipe:
    recipe = cast(NeuralModel, fitted.model).recipe(Profile(**fitted.training["data"]))
    return replace(recipe, **fitted.options.recipe_changes())


def trainer_of(fitted: Fitted, sequences: Sequences) -> Trainer:
    return Trainer(
        cast(NeuralModel, fitted.model),
        sequences,
        recipe_of(fitted),
        seed=fitted.options.seed,
        # A continued model may have learned the sequences that would validate it.
        validate=fitted.options.epochs is None and len(fitted.learned.logs) == 1,
        precision=fitted.options.precision,
        exclude_seen=fitted.exclude_seen,
    )


def inputs_of(fitted: Fitted) -> dict[str, Any]:
    """What a checkpoint, a study or another process must share with this run, options apart."""
    catalogue = fitted.catalogue
    attributes = {key: torch.tensor(value) for key, value in vars(catalogue.attributes).items()}
    return {
        "model": fitted.name,
        "data": fitted.learned.fingerprint,
        "items file": archive.digest(json.dumps(len(catalogue.vocabulary)), attributes),
    }


class _Checkpoints:
    """Saves a run's checkpoints, and refuses to resume from those of another run."""

    def __init__(self, path: Path, fitted: Fitted, trainer: Trainer, resume: bool) -> None:
        self.path = path
        self.run: dict[str, Any] = {
            **inputs_of(fitted),
            **asdict(fitted.model.settings),
            **asdict(trainer.recipe),
            **fitted.options.model_dump(include={"preset", "seed"}),
            "validation": fitted.options.epochs is None,
            "exclude_seen": fitted.exclude_seen,
            "precision": trainer.bfloat16,
        }
        if resume and path.exists():
            header, tensors = archive.read_archive(path)
            run = json.loads(json.dumps(self.run))
            if changed := [name for name in run if header["run"].get(name) != run[name]]:
                raise InputError(
                    f"cannot resume: the checkpoint {path} differs in its {', '.join(changed)}"
                )
            trainer.restore(Checkpoint(tensors, header["position"]))
            log.info(f"resuming in epoch {trainer.report.epochs + 1}")
        elif resume:
            log.info("there is no checkpoint yet, so training starts from the beginning")

    def __call__(self, checkpoint: Checkpoint) -> None:
        header = {"run": self.run, "position": checkpoint.position}
        archive.write_archive(self.path, header, checkpoint.tensors)
