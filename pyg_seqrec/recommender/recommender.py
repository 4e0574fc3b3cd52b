"""The product's front door."""

import numbers
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import torch

from pyg_seqrec.config.checking import checked
from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.config.model import TrainOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import (
    ItemTable,
    Log,
    held_out,
    read_items,
    read_like,
    read_log,
    split_log,
    whole_log,
)
from pyg_seqrec.models import NextItemModel
from pyg_seqrec.ops.hardware import resolve_device
from pyg_seqrec.recommender import fitting, indexing, listing
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.explaining import explain_item
from pyg_seqrec.recommender.fitted import MODELS, Fitted, checked_settings
from pyg_seqrec.recommender.results import Explanation, Recommendations
from pyg_seqrec.recommender.testing import evaluate_cases
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Evaluation, Ranker
from pyg_seqrec.training.ranker import Ranking
from pyg_seqrec.vocabulary import ItemId

Ids = Iterable[ItemId]
PathLike = str | os.PathLike[str]


class Filters(TypedDict, total=False):
    allow: Ids | None
    block: Ids | None
    exclude_seen: bool | None


class Recommender:
    """Trains a model on sequences of your own item ids and recommends from it.

    Args:
        model: `tagnn`, `srgnn`, `surge`, `popular` or `knn`.
        **options: the fields of `TrainOptions`, such as `epochs`, `seed` and `device`.
    """

    def __init__(self, model: str = "tagnn", **options: Any) -> None:
        if model not in MODELS:
            raise InputError(f"unknown model {model!r}; the models are {', '.join(MODELS)}")
        given = checked(TrainOptions, options)
        settings = checked_settings(model, given.preset, given.model_settings())
        converted = {name: settings[name] for name in given.settings}
        self.name, self.options = model, given.model_copy(update={"settings": converted})
        resolve_device(self.options.device)
        self._state: Fitted | None = None

    @torch.inference_mode(False)
    def fit(
        self,
        data: Any,
        *,
        items: Any = None,
        hold_out: bool = False,
        start_from: "Recommender | None" = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        **data_options: Any,
    ) -> Self:
        """Learn from a path, a data frame, a `Log` or lists of ids.

        Args:
            items: a table or JSON map of titles and attributes, or what `read_items` made of one.
            hold_out: keep the test part of `data` back for `evaluate`.
            start_from: a trained model to go on from. New items are added to its catalogue.
            checkpoint: a file in which to keep the run's state as it goes.
            resume: go on from `checkpoint`, to the same model as an unbroken run.
            **data_options: the fields of `ReadOptions` and `SplitOptions`.
        """
        earlier = None if start_from is None else start_from._fitted
        if earlier and (earlier.name, earlier.options.preset) != (self.name, self.options.preset):
            raise InputError(
                f"the earlier model is {earlier.name}, preset {earlier.options.preset}"
            )
        if resume and checkpoint is None:
            raise InputError("resume needs the path of a checkpoint")
        reading, splitting = fitting.data_options(data_options)
        if items is not None and not isinstance(items, ItemTable):
            items = read_items(items, encoding=reading.encoding)
        log = read_like(data, earlier.read_options, reading) if earlier else read_log(data, reading)
        split = (split_log if hold_out else whole_log)(log, splitting)
        prepared = fitting.prepare(self.name, self.options, split, items, earlier)
        path = None if checkpoint is None else Path(checkpoint)
        self._state = fitting.train(*prepared, progress, path, resume)
        return self

    def update(self, data: Any, **fit_options: Any) -> Self:
        """Go on training on newer events, adding their new items. Takes the options of `fit`."""
        return self.fit(data, start_from=self, **fit_options)

    def recommend(
        self,
        history: Ids,
        k: int = 10,
        *,
        allow: Ids | None = None,
        block: Ids | None = None,
        exclude_seen: bool | None = None,
    ) -> Recommendations:
        """The `k` best next items for one history, given oldest first.

        Args:
            allow: rank only these items.
            block: never return these.
            exclude_seen: overrides the choice made in training.
        """
        return self.recommend_many(
            [history], k, allow=allow, block=block, exclude_seen=exclude_seen
        )[0]

    def recommend_many(
        self, histories: Iterable[Ids], k: int = 10, **filters: Unpack[Filters]
    ) -> list[Recommendations]:
        """What `recommend` returns for each history, computed in batches."""
        lists, vocabulary = list(map(listing.id_list, histories)), self.catalogue.vocabulary
        rows = listing.encode_lists(vocabulary, lists)
        return listing.as_lists(vocabulary, lists, rows, self._rank(rows, k, **filters))

    def recommend_batch(self, histories: Any, k: int = 10, **filters: Unpack[Filters]) -> pa.Table:
        """A table of `sequence`, `rank` (from 1), `item`, `score` and, if known, `title`.

        `histories` is lists of ids, numbered from 0, or any data that `read` takes.
        Takes the filters of `recommend`.
        """
        rows, names = self._encode(histories)
        return listing.as_table(self.catalogue, names, rows, self._rank(rows, k, **filters))

    def build_index(self, histories: Any, recall: float = 0.98) -> dict[str, Any]:
        """Rank through an approximate index from now on, and return its measured recall.

        It is for large catalogues, needs the extra `index`, and is saved with the model.

        Args:
            histories: typical ones, in any form that `recommend_batch` takes.
            recall: the share of the exact top 20 that it must find, on average.
        """
        self._state = indexing.with_index(self._fitted, self._encode(histories)[0], recall)
        return dict(self._state.training["index"])

    def drop_index(self) -> None:
        """Go back to exact ranking."""
        self._state = indexing.without_index(self._fitted)

    def read(self, data: Any, **read_options: Any) -> Log:
        """`read_log`, with the options that the training data was read with as the defaults."""
        return read_like(data, self._fitted.read_options, checked(ReadOptions, read_options))

    def explain(self, history: Ids, item: ItemId | None = None) -> Explanation:
        """How much each event counts towards `item`, by default the best recommendation."""
        history = listing.id_list(history)
        if item is None:
            if not (best := self.recommend(history, 1)):
                raise InputError("there is no item to recommend after this history")
            item = best[0].item
        return explain_item(self._ranker(None), self.catalogue, history, item)

    def evaluate(
        self,
        data: Any,
        *,
        negatives: PathLike | int | None = None,
        seed: int = 0,
        everything: bool = False,
        exclude_seen: bool | None = None,
        **data_options: Any,
    ) -> Evaluation:
        """Score the test part of `data`, read and split as in training unless told otherwise.

        Args:
            negatives: rank each label among these, not the whole catalogue: a file of
                `user item item …` lines, or how many to draw with `seed`.
            everything: `data` is all test: each event but a sequence's first is a label.
        """
        fitted = self._fitted
        reading, splitting = fitting.data_options(data_options)
        if everything and splitting.model_fields_set:
            raise InputError("with all the data as the test part, there is no split to set")
        splitting = splitting if everything else fitted.split_options_with(splitting)
        cases = held_out(read_like(data, fitted.read_options, reading), splitting, everything)
        return evaluate_cases(fitted, self._ranker(exclude_seen), cases, negatives, seed)

    def save(self, folder: PathLike) -> None:
        """Write the model into a folder, replacing in one step any model that is there."""
        self._fitted.save(Path(folder).expanduser())

    @classmethod
    def load(cls, folder: PathLike, device: str = "cpu") -> Self:
        """Read a saved model. No code in the file is run."""
        fitted = Fitted.load(Path(folder).expanduser(), resolve_device(device))
        recommender = cls(fitted.name, **fitted.options.model_dump(exclude_defaults=True))
        recommender._state = fitted
        return recommender

    @property
    def model(self) -> NextItemModel:
        """The torch module, whose items are the rows of `catalogue.vocabulary`."""
        return self._fitted.model

    @property
    def catalogue(self) -> Catalogue:
        return self._fitted.catalogue

    @property
    def exclude_seen(self) -> bool:
        return self._fitted.exclude_seen

    def describe(self) -> dict[str, Any]:
        """The options, settings, split and training record that are saved with the model."""
        return self._fitted.header()

    def __repr__(self) -> str:
        state = f"{self._state.model.num_items:,} items" if self._state else "not fitted"
        return f"<Recommender {self.name}, {state}>"

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise InputError("this Recommender is not fitted: call fit or Recommender.load")
        return self._state

    def _encode(self, histories: Any) -> tuple[Sequences, pa.Array]:
        """The histories as rows of the catalogue, and their names."""
        if isinstance(histories, list | tuple | Iterator | np.ndarray):
            lists = list(map(listing.id_list, histories))
            rows = listing.encode_lists(self.catalogue.vocabulary, lists)
            return rows, pa.array(np.arange(len(rows)))
        log = self.read(histories)
        return self.catalogue.encode(log), log.names

    def _ranker(self, exclude_seen: bool | None) -> Ranker:
        return Ranker(self.model, self.exclude_seen if exclude_seen is None else exclude_seen)

    def _rank(
        self,
        histories: Sequences,
        k: int,
        allow: Ids | None = None,
        block: Ids | None = None,
        exclude_seen: bool | None = None,
        **unknown: Any,
    ) -> Ranking:
        if unknown:
            raise InputError(f"unknown option {next(iter(unknown))!r}")
        if not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k must be a whole number of at least 1, got {k!r}")
        allowed = listing.allowed_mask(self.catalogue.vocabulary, allow, block)
        return self._ranker(exclude_seen).top_k(histories, int(k), allowed)
