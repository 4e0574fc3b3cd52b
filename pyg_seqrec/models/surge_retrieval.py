"""The candidate-independent head that gives SURGE its shortlist."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Parameter

from pyg_seqrec.models.surge_histories import Histories, Lookup
from pyg_seqrec.models.surge_settings import SurgeSettings
from pyg_seqrec.nn.recent_sum import log_curves
from pyg_seqrec.ops.batches import is_trusted, shard_of
from pyg_seqrec.ops.ranking import ItemFilter, TopK, add_inside_
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.target_scores import Queries, tiles
from pyg_seqrec.ops.target_top_k import SearchTable, target_top_k

_AGES = 50
"""Older events share the weights of the oldest."""
# Adam moves every weight at about one speed, and the head needs a higher one than SURGE's layers
# can bear. So its weights are multiplied by these, and unit-length item vectors start short.
_RATE = 5.0
_MIX_RATE = 1.5
_REPEAT_RATE = 100.0
ITEM_STD = 0.004


class RetrievalHead(torch.nn.Module):
    """`scale * cos(u, e_t)`, plus a learned logit if item `t` is in the history.

    `u` is a linear map of three weighted sums of the events. Their weights depend on age, and start
    on the last event, on the recent ones and on all of them.
    """

    def __init__(self, num_items: int, settings: SurgeSettings) -> None:
        super().__init__()
        self.settings, channels = settings, settings.hidden_channels
        self.log_weight = Parameter(torch.empty(3, _AGES))
        self.mix = Linear(3 * channels, channels, bias=False)
        self.repeat = Parameter(torch.empty(2))
        self.shift = Parameter(torch.empty(num_items, channels)) if settings.event_shift else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            torch.nn.init.zeros_(weight)
        self.log_weight.data.copy_(log_curves(_AGES) / _RATE)

    def forward(self, histories: Histories, sparse: bool = False) -> Tensor:
        """`scale * u / ‖u‖ [B, d]`. `sparse` asks for a sparse gradient of the shifts."""
        settings, table = self.settings, histories.table
        if self.shift is not None and histories.items is not None:
            shift = F.embedding(histories.items, self.shift, sparse=sparse)
            table = table.add(shift, alpha=_RATE * settings.event_shift)

        age = torch.arange(int(histories.events.sizes.max()), device=table.device)
        used = age < histories.events.sizes.unsqueeze(1)
        shard = shard_of(histories.batch)
        if self.training and settings.event_dropout:
            kept = shard.rand(_AGES, device=age.device) >= settings.event_dropout
            used[:, 1:] &= kept[:, age[1:] % _AGES]
        weight = (_RATE * self.log_weight).exp()[:, age.clamp(max=_AGES - 1)] * used.unsqueeze(1)
        rows = histories.rows[(histories.events.last.unsqueeze(1) - age).clamp_(min=0)]
        views = F.normalize(weight, dim=2) @ F.embedding(rows, table)
        if self.training and (rate := settings.dropout):
            views = views * shard.rand(*views.shape[1:], device=age.device).ge_(rate).div_(1 - rate)
        u = views.sum(1).add(self.mix(views.flatten(1)), alpha=_MIX_RATE)
        return settings.logit_scale * F.normalize(u, dim=1)

    def repeats(self, histories: Histories) -> Repeats | None:
        """The extra logit of each history's own items, from the age of their latest event."""
        batch, events = histories.batch, histories.events
        if histories.items is None:
            return None
        age = events.node.new_full(batch.batch.shape, -1)
        age.scatter_reduce_(0, events.node, events.age, "amin", include_self=False)
        age = age if events.used is None else age[events.used]
        logits = _REPEAT_RATE * (self.repeat[0] + self.repeat[1] / (1 + age))
        return Repeats.of_nodes(batch.x.flatten(), logits, events, is_trusted(batch))

    def shared_logits(
        self, histories: Histories, candidates: Tensor, items: Tensor, sparse: bool
    ) -> Tensor:
        """`[B, C]` for sorted, distinct `items [C]` with the vectors `candidates`."""
        logits = (self(histories, sparse) @ candidates.T).to(candidates.dtype)
        own = self.repeats(histories)
        if own is None:
            return logits
        return add_inside_(logits, own.batch, own.among(items).items, own.scores)

    def own_logits(self, histories: Histories, items: Tensor, vectors: Lookup) -> Tensor:
        """`[B, C]` for each history's own `items [B, C]`."""
        u, own = self(histories).unsqueeze(2), self.repeats(histories)
        parts = [vectors(items[:, tile]) @ u for tile in tiles(items.size(1), u.numel(), u.is_cpu)]
        logits = torch.cat(parts, dim=1).squeeze(2)
        return logits if own is None else logits + own.override(torch.zeros_like(logits), items)

    def top_k(
        self, histories: Histories, table: SearchTable, k: int, item_filter: ItemFilter
    ) -> TopK:
        u, own = self(histories), self.repeats(histories)
        if own is not None:
            products = (u[own.batch] * table.vectors[own.items]).sum(1)
            bias = 0 if table.bias is None else table.bias[own.items]
            own = own._replace(scores=own.scores + products + bias)
        return target_top_k(Queries.of_vectors(u), table, k, item_filter, own)
