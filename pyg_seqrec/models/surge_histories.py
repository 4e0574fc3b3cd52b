"""A batch of session graphs as SURGE reads it: a vector for each event."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.nn import ItemEmbedding
from pyg_seqrec.ops.events import events_of

Lookup = Callable[[Tensor], Tensor]
"""From items `[*]` to their vectors `[*, d]`."""


class Histories(NamedTuple):
    """Each history's events, padded at the end to `[B, n]`."""

    table: Tensor
    """`[rows, d]`: an item has one row, however often the batch holds it."""
    items: Tensor
    """`[rows]`: the item of each row, or -1 where features were given in place of ids."""
    rows: Tensor
    """`[B, n]`: each event's row."""
    sizes: Tensor
    """`[B]`"""

    @property
    def age(self) -> Tensor:
        """`[B, n]`: each event's distance from its history's last; negative for padding."""
        places = torch.arange(1, self.rows.size(1) + 1, device=self.rows.device)
        return self.sizes.unsqueeze(1) - places

    def take(self, histories: Tensor) -> Self:
        sizes = self.sizes[histories]
        return self._replace(rows=self.rows[histories, : int(sizes.max())], sizes=sizes)

    def padded(self) -> tuple[Tensor, Tensor]:
        """Vectors `[B, n, d]`, zero for padding, and the mask of real events."""
        mask = self.age >= 0
        return F.embedding(self.rows, self.table) * mask.unsqueeze(2), mask


def embed(
    embedding: ItemEmbedding, batch: Batch, candidates: Tensor | None = None
) -> tuple[Histories, Tensor]:
    """The histories and the vectors of `candidates [C]`, from one lookup and so one gradient."""
    if candidates is None:
        candidates = batch.event_index[:0]
    if batch.x.is_floating_point():
        table, vectors = embedding(batch.x), embedding(candidates)
        row = torch.arange(len(table), device=table.device)
        items = torch.full_like(row, -1)
    else:
        items, places = torch.cat([batch.x.flatten(), candidates]).unique(return_inverse=True)
        table = embedding(items)
        row, vectors = places[: len(batch.x)], table.index_select(0, places[len(batch.x) :])

    events = events_of(row.unsqueeze(1), 1, batch.event_index, batch.batch)
    sizes = torch.bincount(events.graph)
    # Padding repeats the last event.
    last = events.last.unsqueeze(1)
    event = last + 1 - sizes.unsqueeze(1) + torch.arange(int(sizes.max()), device=row.device)
    return Histories(table, items, row[events.node][event.minimum(last)], sizes), vectors
