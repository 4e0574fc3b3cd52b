"""Scores that a graph gives its own items, in place of the target score."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_seqrec.ops.events import Events, pointers
from pyg_seqrec.ops.ranking import add_inside_


class Repeats(NamedTuple):
    """An entry for each distinct item of each graph, sorted by graph."""

    items: Tensor
    scores: Tensor
    batch: Tensor
    ptr: Tensor

    @classmethod
    def none(cls, num_graphs: int, like: Tensor) -> "Repeats":
        ptr = like.new_zeros(num_graphs + 1, dtype=torch.long)
        return cls(ptr[:0], like.new_empty(0), ptr[:0], ptr)

    @classmethod
    def of_nodes(cls, items: Tensor, scores: Tensor, events: Events, distinct: bool) -> "Repeats":
        """From the nodes that have events. Unless `distinct`, a graph's nodes of one item merge."""
        items, batch = items.long(), events.batch
        if events.used is not None:
            items, batch = items[events.used], batch[events.used]
        if not distinct:
            span = items.max() + 1
            keys = batch * span + items
            if not (keys.diff() > 0).all():
                keys, places = keys.unique(return_inverse=True)
                items, batch = keys % span, keys // span
                scores = scatter(scores, places, reduce="mean")
        return cls(items, scores, batch, pointers(batch, len(events.last)))

    def log_totals(self) -> Tensor:
        """The log-sum-exp of each graph's scores."""
        graphs = len(self.ptr) - 1
        shift = scatter(self.scores.detach(), self.batch, dim_size=graphs, reduce="max")
        shares = (self.scores - shift[self.batch]).exp()
        return shift + scatter(shares, self.batch, dim_size=graphs).log()

    def of_first(self, graphs: int) -> "Repeats":
        """Later graphs' entries become no item, so that no shape depends on the data."""
        items = self.items.masked_fill(self.batch >= graphs, -1)
        return Repeats(items, self.scores, self.batch.clamp(max=graphs - 1), self.ptr[: graphs + 1])

    def among(self, items: Tensor) -> "Repeats":
        """Each item as its first place in the sorted `items`, or -1."""
        places = torch.searchsorted(items, self.items).clamp(max=len(items) - 1)
        return self._replace(items=torch.where(items[places] == self.items, places, -1))

    def override(self, scores: Tensor, items: Tensor) -> Tensor:
        """`scores [B, C]` of `items`, `[C]` or `[B, C]`, with the graphs' own put in."""
        graphs = torch.arange(len(scores), device=scores.device)[:, None]
        own, order = _keys(self.batch, self.items, len(scores)).sort()
        wanted = _keys(graphs, items, len(scores)).contiguous()
        places = torch.searchsorted(own, wanted).clamp(max=len(own) - 1)
        return torch.where(own[places] == wanted, self.scores[order][places], scores)

    def over(self, tiles: Iterable[Tensor]) -> Iterator[Tensor]:
        """Score tiles `[B, T]` that cover the catalogue in order, with the graphs' own put in."""
        start = 0
        for tile in tiles:
            columns = self.items - start
            old = tile[self.batch, columns.clamp(0, tile.size(1) - 1)]
            add_inside_(tile, self.batch, columns, -old)
            yield add_inside_(tile, self.batch, columns, self.scores)
            start += tile.size(1)


def _keys(graphs: Tensor, items: Tensor, num_graphs: int) -> Tensor:
    return items.long() * num_graphs + graphs
