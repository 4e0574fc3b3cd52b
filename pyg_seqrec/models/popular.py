"""The most clicked items."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.models.base import NextItemModel, Settings
from pyg_seqrec.ops.ranking import ItemFilter, TopK, best_of


class Popular(NextItemModel):
    """Scores an item by its share of the events given to `observe`, whatever the history."""

    PRESETS: ClassVar[Mapping[str, Settings]] = {"tuned": Settings(max_events=1)}

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        return popularity(self.item_counts)[items].expand(batch.num_graphs, -1)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        return most_popular(self.item_counts, batch.num_graphs, k, item_filter)


def popularity(item_counts: Tensor) -> Tensor:
    return item_counts / item_counts.sum().clamp(min=1)


def most_popular(item_counts: Tensor, num_graphs: int, k: int, item_filter: ItemFilter) -> TopK:
    """The top-k by popularity, looking only as far down as exclusions can push it."""
    scores = ItemFilter(allowed=item_filter.allowed).mask_(popularity(item_counts)[None])[0]
    exclude = item_filter.exclude
    depth = k + (0 if exclude is None else int(exclude[0].bincount(minlength=1).max()))
    # A stable sort, so that equal counts come in one order whatever the depth.
    items = scores.argsort(descending=True, stable=True)[:depth]
    scores = scores[items].repeat(num_graphs, 1)
    if exclude is not None:
        place = torch.full_like(item_counts, len(items))
        place[items] = torch.arange(len(items), device=items.device)
        ItemFilter(torch.stack([exclude[0], place[exclude[1]]])).mask_(scores)
    return best_of(scores, items.expand_as(scores), k)
