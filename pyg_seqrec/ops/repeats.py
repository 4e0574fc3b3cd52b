"""Scores that a graph gives its own items, in place of the target score."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import cumsum, scatter

from pyg_seqrec.ops.ranking import ItemFilter, TopK, best_of


class Repeats(NamedTuple):
    """An entry for each distinct item of each graph, sorted by graph."""

    items: Tensor
    scores: Tensor
    batch: Tensor
    ptr: Tensor

    @classmethod
    def of_nodes(cls, items: Tensor, scores: Tensor, batch: Tensor) -> "Repeats":
        """From the nodes that have events. Nodes of one item in one graph are averaged."""
        items, span = items.long(), items.max() + 1
        keys = batch * span + items
        if not (keys.diff() > 0).all():
            keys, places = keys.unique(return_inverse=True)
            items, batch, scores = keys % span, keys // span, scatter(scores, places, reduce="mean")
        return cls(items, scores, batch, cumsum(batch.bincount()))

    def log_totals(self) -> Tensor:
        """The log-sum-exp of each graph's scores."""
        graphs = len(self.ptr) - 1
        shift = scatter(self.scores.detach(), self.batch, dim_size=graphs, reduce="max")
        return shift + scatter((self.scores - shift[self.batch]).exp(), self.batch).log()

    def among(self, items: Tensor) -> "Repeats":
        """Each item as its place in the sorted `items`, or -1."""
        places = torch.searchsorted(items, self.items).clamp(max=len(items) - 1)
        return self._replace(items=torch.where(items[places] == self.items, places, -1))

    def override(self, scores: Tensor, items: Tensor) -> Tensor:
        """`scores [B, C]` of `items`, `[C]` or `[B, C]`, with the graphs' own put in."""
        graphs = torch.arange(len(scores), device=scores.device)[:, None]
        own, order = _keys(self.batch, self.items, len(scores)).sort()
        wanted = _keys(graphs, items, len(scores)).contiguous()
        places = torch.searchsorted(own, wanted).clamp(max=len(own) - 1)
        return torch.where(own[places] == wanted, self.scores[order][places], scores)

    def barring_own(self, item_filter: ItemFilter) -> ItemFilter:
        pairs, exclude = torch.stack([self.batch, self.items]), item_filter.exclude
        return item_filter._replace(
            exclude=pairs if exclude is None else torch.cat([exclude, pairs], dim=1)
        )

    def merged_into(self, others: TopK, item_filter: ItemFilter) -> TopK:
        """The best of the graphs' own items and of a top-k that barred them."""
        (graphs, k), scores = others.scores.shape, self.scores
        if item_filter.allowed is not None:
            scores = scores.masked_fill(~item_filter.allowed[self.items], -torch.inf)
        if item_filter.exclude is not None:
            barred = _keys(item_filter.exclude[0], item_filter.exclude[1], graphs)
            is_barred = torch.isin(_keys(self.batch, self.items, graphs), barred)
            scores = scores.masked_fill(is_barred, -torch.inf)
        columns = k + torch.arange(len(scores), device=scores.device) - self.ptr[self.batch]
        room = (0, int(columns.max()) + 1 - k)
        all_scores = torch.nn.functional.pad(others.scores, room, value=-torch.inf)
        all_items = torch.nn.functional.pad(others.items, room)
        all_scores[self.batch, columns], all_items[self.batch, columns] = scores, self.items
        return best_of(all_scores, all_items, k)


def _keys(graphs: Tensor, items: Tensor, num_graphs: int) -> Tensor:
    return items.long() * num_graphs + graphs
