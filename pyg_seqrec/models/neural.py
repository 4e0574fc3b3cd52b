"""What the training loop asks of a model that it fits."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.nn.inits import reset

from pyg_seqrec.errors import InputError
from pyg_seqrec.models.base import NextItemModel, Settings
from pyg_seqrec.nn._shapes import check_shape
from pyg_seqrec.nn.item_embedding import ItemEmbedding
from pyg_seqrec.ops.batches import is_trusted, shard_of
from pyg_seqrec.ops.calibration import likeliest_weights
from pyg_seqrec.ops.ranking import ItemFilter, TopK
from pyg_seqrec.ops.target_top_k import Index, SearchTable
from pyg_seqrec.ops.trend import log_trend
from pyg_seqrec.sequences import Profile, Sequences


@dataclass(frozen=True, kw_only=True)
class NeuralSettings(Settings):
    trend: float = 0.0
    """The weight in a score of the item's `log_trend`. `observe` then needs sessions in order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0, 10, "trend")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train a model with Adam."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    schedule: Literal["linear", "step", "constant"] = "linear"
    """`linear` warms up and decays to zero; `step` divides by 10 every 3 epochs."""
    validation_examples: int = 4000
    validates_last_events: bool = False
    """Validate on the ends of many sequences, which suits returning users, not on whole ones."""
    sparse: bool = False
    """Update only the item vectors that a step used. The loss must then look them up by id."""


class NeuralModel(NextItemModel):
    """A model that the training loop fits by gradient descent."""

    CAN_REPLAY: ClassVar[bool] = False
    """Whether the loss reads nothing back and ignores padding, as a CUDA graph needs."""
    embedding: ItemEmbedding
    trend: Tensor | None
    """`[num_items]`: added to scores, but not in the loss, whose examples are from all times."""
    _frozen_table: Tensor | None
    _searched: SearchTable | None = None

    def __init__(self, num_items: int, preset: str = "tuned", **settings: Any) -> None:
        super().__init__(num_items, preset, **settings)
        self.register_buffer("trend", torch.zeros(num_items) if self.settings.trend else None)
        self.register_buffer("_frozen_table", None, persistent=False)
        self.register_load_state_dict_pre_hook(_thaw)

    @classmethod
    def settings_for(cls, preset: str, profile: Profile) -> dict[str, Any]:
        return {"trend": 0.5} if preset == "tuned" and profile.is_chronological else {}

    def loss(self, batch: Batch) -> Tensor:
        """The preset's objective for the labels `batch.y`, regularisers included."""
        self.check(batch)
        if batch.y is None or batch.y.shape != (shard_of(batch).size,):
            raise InputError("training needs one label `y` for each graph")
        if not is_trusted(batch):
            self.check_ids(batch.y)
        return self._loss(batch)

    @torch.no_grad()
    def explain(self, batch: Batch, items: Tensor) -> "Evidence":
        """What each event adds to the score of its graph's item in `items [B]`."""
        self.check(batch)
        check_shape("items", items, batch.num_graphs)
        self.check_ids(items)
        return self._explain(batch, items)

    def observe(self, sequences: Sequences) -> None:
        super().observe(sequences)
        self.embedding.observe(self.item_counts)
        # A log too short to have a trend leaves an earlier one as it is.
        if self.trend is not None and (trend := log_trend(sequences.items, self.num_items)).any():
            _thaw(self)
            self.trend.copy_(torch.from_numpy(self.settings.trend * trend))

    @contextmanager
    def validating(self, sequences: Sequences) -> Iterator[Self]:
        """Frozen, as if it had counted only `sequences`, and for cases from their own time."""
        trend, counts = self.trend, self.item_counts
        self.trend, self.item_counts = None, self._counts_in(sequences)
        try:
            yield self.freeze()
        finally:
            self.trend, self.item_counts = trend, counts
            _thaw(self)

    @torch.no_grad()
    def calibrate(self, cases: Iterable[tuple[Batch, Tensor | None]]) -> None:
        """Fit the few weights that memorised labels would mislead, to held-out `cases`.

        Each is a batch with its labels `y`, and the `exclude` of `top_k`.
        """
        if (weight := self.calibrated_weights()) is None:
            return
        found = []
        for batch, exclude in cases:
            (logits, items), terms = self._calibration_terms(batch, ItemFilter(exclude))
            graphs, labels = (items == batch.y.unsqueeze(1)).nonzero().T
            found.append((logits[graphs], terms[graphs], labels))
        logits, terms, labels = map(torch.cat, zip(*found, strict=True))
        weight.copy_(likeliest_weights(logits, terms, labels, weight))

    def item_table(self) -> Tensor:
        """The vectors `[num_items, channels]` of the whole catalogue."""
        return self.embedding() if self._frozen_table is None else self._frozen_table

    def search_table(self) -> SearchTable:
        """`item_table` for `target_top_k`. A frozen model keeps it."""
        if self._frozen_table is None:
            return SearchTable(self.embedding(), self.trend)
        if self._searched is None or self._searched.vectors is not self._frozen_table:
            self._searched = SearchTable(self._frozen_table, self.trend)
        return self._searched

    def use_index(self, index: Index | None) -> None:
        """While it stays frozen on the CPU, `top_k` ranks only the items that `index` lists."""
        if self._frozen_table is not None:
            self.search_table().index = index

    @torch.no_grad()
    def freeze(self) -> Self:
        index = self._searched.index if self._searched else None
        _thaw(self)
        table = self.embedding()  # a copy, which stays in step with what is derived from it
        self._frozen_table = table.clone() if table is self.embedding.weight else table
        self.use_index(index)
        return super().freeze()

    def train(self, mode: bool = True) -> Self:
        if mode:
            _thaw(self)
        return super().train(mode)

    def reset_parameters(self) -> None:
        _thaw(self)
        for layer in self.children():
            reset(layer)

    @abstractmethod
    def recipe(self, profile: Profile) -> Recipe:
        """How to train this preset on data with this profile."""

    @abstractmethod
    def calibrated_weights(self) -> Tensor | None:
        """The weights that `calibrate` sets."""

    @abstractmethod
    def _calibration_terms(self, batch: Batch, item_filter: ItemFilter) -> tuple[TopK, Tensor]:
        """Each graph's likely items, scored without those weights, and what they multiply."""

    @abstractmethod
    def _explain(self, batch: Batch, items: Tensor) -> "Evidence": ...

    @abstractmethod
    def _loss(self, batch: Batch) -> Tensor: ...


@dataclass(frozen=True)
class Evidence:
    """The graph behind a score, over the events of a batch in order."""

    weight: Tensor
    """`[events]`: each event's share of its graph's attention."""
    edge_index: Tensor
    """`[2, edges]`, between events."""
    cluster: Tensor | None = None
    """`[events]`: each event's interest cluster, in models that have them."""


def _thaw(model: NeuralModel, *_: Any) -> None:
    model._frozen_table = model._searched = None
