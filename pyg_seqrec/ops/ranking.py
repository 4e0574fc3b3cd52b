"""Choosing the best items from scores, with exclusions."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

NO_ITEM = -1


class TopK(NamedTuple):
    """The best items of each graph, best first. A place with no item left has `-inf` and -1."""

    scores: Tensor
    items: Tensor


class ItemFilter(NamedTuple):
    """Which items may be ranked."""

    exclude: Tensor | None = None
    """Pairs `[2, E]` of a graph and an item that it must not get."""
    allowed: Tensor | None = None
    """A mask `[num_items]` for all graphs."""

    def mask_(self, scores: Tensor, start: int = 0) -> Tensor:
        """Write `-inf` over the barred entries of `scores`, whose first column is item `start`."""
        stop = start + scores.size(1)
        if self.allowed is not None:
            scores.masked_fill_(~self.allowed[start:stop], -torch.inf)
        if self.exclude is not None:
            graphs, items = self.exclude
            add_inside_(scores, graphs, items - start, scores.new_full((), -torch.inf))
        return scores


def add_inside_(matrix: Tensor, rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """Add the values whose columns `matrix` has. No shape depends on the data."""
    inside = columns.clamp(0, matrix.size(1) - 1)
    values = values.to(matrix.dtype).where(inside == columns, 0)
    return matrix.put_(rows.long() * matrix.size(1) + inside, values, accumulate=True)


def best_of(scores: Tensor, items: Tensor, k: int) -> TopK:
    """The `k` best of `items [B, C]` by `scores [B, C]`. NaN sorts first, so it cannot hide."""
    scores, places = scores.topk(min(k, scores.size(1)), dim=1)
    return TopK(scores, items.gather(1, places).masked_fill_(scores == -torch.inf, NO_ITEM))


def top_k_of_tiles(tiles: Iterable[Tensor], k: int, item_filter: ItemFilter) -> TopK:
    """A running top-k over score tiles `[B, T]` that cover the catalogue in order."""
    best, start = None, 0
    for tile in tiles:
        scores = item_filter.mask_(tile, start)
        items = torch.arange(start, start + tile.size(1), device=tile.device).expand_as(tile)
        if best is not None:
            scores, items = torch.cat([best.scores, scores], 1), torch.cat([best.items, items], 1)
        best = best_of(scores, items, k)
        start += tile.size(1)
    assert best is not None
    return best
