"""The candidate-independent head that gives SURGE its shortlist."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Parameter

from pyg_seqrec.models.surge_histories import Histories, Lookup
from pyg_seqrec.models.surge_settings import SurgeSettings
from pyg_seqrec.ops.target_scores import tiles

_AGES = 50
"""Older events share the weights of the oldest."""
_REPEAT_RATE = 20.0
"""Lets the repeat logit move far enough, in a short run, to rule repeats out."""


class RetrievalHead(torch.nn.Module):
    """`scale * cos(u, e_t)`, plus a learned logit if item `t` is in the history.

    `u` is a linear map of three weighted sums of the events. Their weights depend on age, and start
    on the last event, on the recent ones and on all of them.
    """

    def __init__(self, settings: SurgeSettings) -> None:
        super().__init__()
        self.settings, channels = settings, settings.hidden_channels
        self.log_weight = Parameter(torch.empty(_AGES, 3))
        self.mix = Linear(3 * channels, channels, bias=False)
        self.repeat = Parameter(torch.empty(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        age = torch.arange(float(_AGES))
        decays = [2 * age.clamp(max=4), age.log1p(), 0.2 * age.log1p()]
        self.log_weight.data.copy_(-torch.stack(decays, dim=1))
        torch.nn.init.zeros_(self.mix.weight)
        torch.nn.init.zeros_(self.repeat)

    def forward(self, histories: Histories) -> Tensor:
        """`scale * u / ‖u‖ [B, d]`."""
        age = histories.age
        used = age >= 0
        if self.training and self.settings.event_dropout:
            draws = torch.rand(age.shape, device=age.device)
            used &= (draws >= self.settings.event_dropout) | (age == 0)
        weight = F.embedding(age.clamp(0, _AGES - 1), self.log_weight.exp()) * used.unsqueeze(2)
        weight = F.normalize(weight, dim=1)
        views = weight.mT @ F.embedding(histories.rows, histories.table)
        views = F.dropout(views, self.settings.dropout, self.training)
        u = views.sum(1) + 0.3 * self.mix(views.flatten(1))
        return self.settings.logit_scale * F.normalize(u, dim=1)

    def shared_logits(self, histories: Histories, candidates: Tensor, items: Tensor) -> Tensor:
        """`[B, C]` for sorted, distinct `items [C]` with the vectors `candidates`."""
        graph, item, bonus = self._repeats(histories)
        place = torch.searchsorted(items, item).clamp_(max=len(items) - 1)
        logits = self(histories) @ candidates.T
        bonus = (bonus * (items[place] == item)).to(logits.dtype)
        return logits.index_put_((graph, place), bonus, accumulate=True)

    def own_logits(self, histories: Histories, items: Tensor, vectors: Lookup) -> Tensor:
        """`[B, C]` for each history's own `items [B, C]`."""
        u = self(histories).unsqueeze(2)
        logits = [vectors(items[:, tile]) @ u for tile in tiles(items.size(1), u.numel())]
        graph, item, bonus = self._repeats(histories)
        graphs = torch.arange(len(items), device=items.device).unsqueeze(1)
        seen, asked = item * len(items) + graph, items.long() * len(items) + graphs
        seen, order = seen.sort()
        place = torch.searchsorted(seen, asked.contiguous()).clamp_(max=len(seen) - 1)
        return torch.cat(logits, dim=1).squeeze(2) + bonus[order[place]] * (seen[place] == asked)

    def catalogue_logits(self, histories: Histories, table: Tensor) -> Iterator[Tensor]:
        """The logits of all items, a tile `[B, T]` at a time."""
        u = self(histories)
        graph, item, bonus = self._repeats(histories)
        for tile in tiles(len(table), len(u)):
            inside = (item >= tile.start) & (item < tile.stop)
            places = graph[inside], item[inside] - tile.start
            yield (u @ table[tile].T).index_put_(places, bonus[inside], accumulate=True)

    def _repeats(self, histories: Histories) -> tuple[Tensor, Tensor, Tensor]:
        """Each pair of a history and an item in it, with a logit from its latest event's age."""
        rows, order = histories.rows.sort(dim=1, stable=True)
        latest = F.pad(rows[:, 1:] != rows[:, :-1], (0, 1), value=True)
        graph, place = latest.nonzero().T
        age = histories.age[graph, order[graph, place]].clamp(min=0)  # padding repeats the last
        bonus = _REPEAT_RATE * (self.repeat[0] + self.repeat[1] / (1 + age))
        return graph, histories.items[rows[graph, place]], bonus
