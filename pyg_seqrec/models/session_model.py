"""What SR-GNN and TAGNN share: the encoder, the objectives and the training recipes."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_seqrec.models.base import Settings
from pyg_seqrec.models.neural import Evidence, NeuralModel, NeuralSettings, Recipe
from pyg_seqrec.nn import ItemEmbedding, RecentSum, RepeatBonus, SessionGGNNConv, SessionReadout
from pyg_seqrec.ops.batches import batch_events, is_trusted, keyed_dropout, shard_of
from pyg_seqrec.ops.events import Events
from pyg_seqrec.ops.ranking import ItemFilter, TopK
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.sampling import sample_candidates
from pyg_seqrec.ops.target_loss import target_cross_entropy
from pyg_seqrec.ops.target_scores import Queries, score_tiles, tiles
from pyg_seqrec.ops.target_top_k import target_top_k
from pyg_seqrec.sequences import Profile, Sequences

_LONG_HISTORY = 20
_MASKS_PER_GRAPH = 3
# A session's vector is made of its own items, so their products with it say less than others'.
_OWN_SHARE = 0.5
_TYPICAL_COSINE = 0.6
_REPEAT_OFFSET = 0.6
_REPEAT_MARGIN = 0.3  # new items are harder still to guess in later sessions than in held-out ones
_CALIBRATION_ITEMS = 100


@dataclass(frozen=True, kw_only=True)
class SessionSettings(NeuralSettings):
    """The defaults are the papers'."""

    hidden_channels: int = 100
    num_steps: int = 1
    """Gated graph steps."""
    dropout: float = 0.0
    """On the input embeddings."""
    residual: bool = False
    """Add the input embeddings to the gated steps' output."""
    num_positions: int = 0
    """Learned distances from the end, in the global readout."""
    recent_sum: bool = False
    """Add a `RecentSum` of the input embeddings to the session vectors."""
    logit_scale: float | None = None
    """If given, items and session vectors have unit length and logits this scale."""
    key_scale: float = 1.0
    """Multiplies the logits of TAGNN's target attention."""
    repeat: bool = False
    """Score a session's own item by half of its node's `e_i·u_i`, plus a learned `RepeatBonus`."""
    samples: int = 0
    """Uniform negatives for each batch's sampled softmax; 0 for the full softmax."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(1, 4096, "hidden_channels")
        self.require(0, 0.99, "dropout")
        self.require(0, 10_000, "num_steps", "num_positions", "logit_scale", "key_scale")
        self.require(0, math.inf, "samples")


class SessionModel(NeuralModel):
    """A gated graph step and a readout; subclasses turn their output into `Queries`."""

    PRESETS: ClassVar[Mapping[str, Settings]] = {
        "paper": SessionSettings(),
        "tuned": SessionSettings(
            max_events=20,
            dropout=0.15,
            residual=True,
            num_positions=20,
            recent_sum=True,
            logit_scale=12.0,
            key_scale=8.0,
            repeat=True,
            samples=1024,
        ),
    }
    CAN_REPLAY = True
    settings: SessionSettings
    repeat_offset: Tensor
    """Added to repeats outside training, where other items are harder to guess than in it."""

    def __init__(
        self,
        num_items: int,
        hidden_channels: int | None = None,
        preset: str = "tuned",
        *,
        attributes: Sequences | None = None,
        features: Tensor | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(num_items, preset, hidden_channels=hidden_channels, **settings)
        channels, steps = self.settings.hidden_channels, self.settings.num_steps
        unit_length = self.settings.logit_scale is not None
        self.embedding = ItemEmbedding(num_items, channels, attributes, features, unit_length)
        self.conv = SessionGGNNConv(channels, steps) if steps else None
        self.readout = SessionReadout(channels, self.settings.num_positions)
        self.recent = RecentSum() if self.settings.recent_sum else None
        self.head = self._make_head()
        self.repeat = RepeatBonus(channels) if self.settings.repeat else None
        offset = torch.tensor([_REPEAT_OFFSET]) if self.settings.repeat else None
        self.register_buffer("repeat_offset", offset)

    @classmethod
    def settings_for(cls, preset: str, profile: Profile) -> dict[str, Any]:
        # The next event of a long history is less certain, which softer logits suit.
        is_long = preset == "tuned" and profile.mean_length >= _LONG_HISTORY
        changes = {"logit_scale": 8.0, "dropout": 0.25} if is_long else {}
        return super().settings_for(preset, profile) | changes

    def recipe(self, profile: Profile) -> Recipe:
        if self.preset == "paper":
            return Recipe(
                epochs=8, batch_size=100, learning_rate=1e-3, weight_decay=1e-5, schedule="step"
            )
        batch_size = (
            512 if profile.examples >= 100_000 else 256 if profile.examples >= 30_000 else 128
        )
        epochs = min(max(round(800 * batch_size / max(profile.examples, 1)), 4), 12)
        sparse = 0 < 8 * self.settings.samples < self.num_items
        rate = 8e-3 if profile.mean_length >= _LONG_HISTORY else 4e-3
        return Recipe(
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=rate,
            validates_last_events=not profile.is_chronological,
            sparse=sparse,
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.repeat is not None:
            self.repeat_offset.fill_(_REPEAT_OFFSET)

    def forward(self, batch: Batch, x: Tensor | None = None) -> tuple[Queries, Repeats | None]:
        """The candidate-independent part of the score. `x` is the item vectors, if at hand."""
        x = (self.embedding(batch.x) if x is None else x).flatten(1)  # ids may come as a column
        events, inputs = batch_events(batch), self._dropped(x, batch)
        nodes = self._encode(inputs, batch)
        context = torch.cat(self.readout.of_events(nodes, events), 1)
        shift = None if self.recent is None else self.recent.of_events(inputs, events)
        queries = self._queries(nodes, context, events, shift)
        if self.repeat is None or batch.x.is_floating_point():
            return queries, None
        bonus, graphs, values = self.repeat.of_events(nodes, events), events.batch, queries.values
        if events.used is not None:
            x, bonus, graphs = x[events.used], bonus[events.used], graphs[events.used]
        if len(values) == queries.num_graphs:
            values = values.index_select(0, graphs)
        offset = _TYPICAL_COSINE * (1 - _OWN_SHARE) * (self.settings.logit_scale or 0)
        scores = bonus.add((x * values).sum(1), alpha=_OWN_SHARE) + offset
        scores = scores if self.training else scores + self.repeat_offset
        return queries, Repeats.of_nodes(batch.x.view(-1), scores, events, is_trusted(batch))

    def _for_ranking(self, batch: Batch) -> tuple[Queries, Repeats | None]:
        queries, own = self(batch)
        if own is not None and self.trend is not None:
            own = own._replace(scores=own.scores.add(self.trend[own.items], alpha=_OWN_SHARE))
        return queries, own

    def _dropped(self, x: Tensor, batch: Batch) -> Tensor:
        if not (self.training and (rate := self.settings.dropout)):
            return x
        shard, graphs = shard_of(batch), batch.batch
        places = torch.arange(len(x), device=x.device) - batch.ptr[graphs]
        keys = (graphs + shard.first) * _MASKS_PER_GRAPH + places
        return keyed_dropout(x, keys, rate, min(_MASKS_PER_GRAPH * shard.total + 64, 2048))

    def _encode(self, x: Tensor, batch: Batch) -> Tensor:
        if self.conv is None:
            return x
        out = self.conv(x, batch.edge_index, batch.edge_weight)
        return x + out if self.settings.residual else out

    def _loss(self, batch: Batch) -> Tensor:
        samples, shard = self.settings.samples, shard_of(batch)
        if not samples or samples + shard.total >= self.num_items:
            queries, repeats = self(batch)
            return target_cross_entropy(queries, self.embedding(), batch.y, repeats=repeats)
        items, labels, bias = sample_candidates(shard, self.item_counts, samples)
        if batch.x.is_floating_point():
            x, candidates = None, self.embedding(items)
        else:  # one lookup makes one gradient of the table
            both = self.embedding(torch.cat([batch.x.view(-1), items]))
            x, candidates = both.split([len(batch.x), len(items)])
        queries, repeats = self(batch, x)
        repeats = None if repeats is None else repeats.among(items)
        return target_cross_entropy(queries, candidates, labels, bias.to(candidates.dtype), repeats)

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        queries, repeats = self._for_ranking(batch)
        rows = self.settings.hidden_channels * (1 if items.dim() == 1 else len(items))
        slices = tiles(items.size(-1), rows, items.is_cpu)
        lookups = (self.embedding(items[..., tile]) for tile in slices)
        scores = torch.cat([part for each in lookups for part in score_tiles(queries, each)], dim=1)
        scores = scores if self.trend is None else scores + self.trend[items]
        return scores if repeats is None else repeats.override(scores, items)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        queries, repeats = self._for_ranking(batch)
        return target_top_k(queries, self.search_table(), k, item_filter, repeats)

    def calibrate(self, cases: Iterable[tuple[Batch, Tensor | None]]) -> None:
        super().calibrate(cases)
        if self.repeat is not None:
            self.repeat_offset += _REPEAT_MARGIN

    def calibrated_weights(self) -> Tensor | None:
        return self.repeat_offset

    def _calibration_terms(self, batch: Batch, item_filter: ItemFilter) -> tuple[TopK, Tensor]:
        queries, own = self._for_ranking(batch)
        assert own is not None
        count = min(_CALIBRATION_ITEMS, self.num_items)
        scores, items = target_top_k(queries, self.search_table(), count, item_filter, own)
        ones = own._replace(scores=torch.ones_like(own.scores))
        is_own = ones.override(torch.zeros_like(scores), items)
        return TopK(scores - self.repeat_offset * is_own, items), is_own.unsqueeze(2)

    def _explain(self, batch: Batch, items: Tensor) -> Evidence:
        nodes = self._encode(self.embedding(batch.x).flatten(1), batch)
        events = batch_events(batch)
        weight = self._attention(nodes, events, items)
        if self.repeat is not None and not batch.x.is_floating_point():
            is_own = (batch.x.view(-1)[events.node] == items[events.graph]).to(weight.dtype)
            weight = torch.where(scatter(is_own, events.graph)[events.graph] > 0, is_own, weight)
        weight = weight / scatter(weight, events.graph)[events.graph]
        earlier = (events.age > 0).nonzero().squeeze(1)
        return Evidence(weight, torch.stack([earlier, earlier + 1]))

    @abstractmethod
    def _make_head(self) -> torch.nn.Module: ...

    @abstractmethod
    def _queries(
        self, nodes: Tensor, context: Tensor, events: Events, shift: OptTensor
    ) -> Queries: ...

    @abstractmethod
    def _attention(self, nodes: Tensor, events: Events, items: Tensor) -> Tensor:
        """A positive weight for each event, in proportion to the attention it gets."""
