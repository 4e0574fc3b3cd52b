"""The most clicked items."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.models.base import NextItemModel, Settings
from pyg_seqrec.ops.ranking import NO_ITEM, ItemFilter, TopK, best_of


class Popular(NextItemModel):
    """Scores an item by its share of the events given to `observe`, whatever the history."""

    PRESETS: ClassVar[Mapping[str, Settings]] = {"tuned": Settings(max_events=1)}

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        return popularity(self.item_counts)[items].expand(batch.num_graphs, -1)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        return most_popular(self.item_counts, batch.num_graphs, k, item_filter)


def popularity(item_counts: Tensor) -> Tensor:
    return item_counts.float() / item_counts.sum().clamp(min=1)


def most_popular(item_counts: Tensor, num_graphs: int, k: int, item_filter: ItemFilter) -> TopK:
    """The top-k by popularity, looking only as far down as exclusions can push it."""
    size, (exclude, allowed) = len(item_counts), item_filter
    # Distinct keys put equal counts in one order, whatever the batch.
    keys = (item_counts * size - torch.arange(size, device=item_counts.device)).double()
    keys = ItemFilter(allowed=allowed).mask_(keys[None])[0]
    depth = k + (0 if exclude is None else int(exclude[0].bincount(minlength=1).max()))
    keys, items = keys.topk(min(depth, size))
    keys = keys.repeat(num_graphs, 1)
    if exclude is not None:
        place = torch.full_like(item_counts, len(items))
        place[items] = torch.arange(len(items), device=items.device)
        ItemFilter(torch.stack([exclude[0], place[exclude[1]]])).mask_(keys)
    items = best_of(keys, items.expand_as(keys), k).items
    return TopK(popularity(item_counts)[items].masked_fill_(items == NO_ITEM, -torch.inf), items)
