"""A batch of session graphs as SURGE reads it: a vector for each event."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.nn import ItemEmbedding
from pyg_seqrec.ops.batches import batch_events
from pyg_seqrec.ops.events import Events

Lookup = Callable[[Tensor], Tensor]
"""From items `[*]` to their vectors `[*, d]`."""


class Histories(NamedTuple):
    batch: Batch
    events: Events
    table: Tensor
    """`[rows, d]`: an item has one row, however often the batch holds it."""
    items: Tensor | None
    """`[rows]`: the item of each row, unless features were given in place of ids."""
    rows: Tensor
    """`[events]`: each event's row."""

    def padded(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The `chosen` histories' vectors `[B, n, d]`, zero after their end, and their mask."""
        sizes, last = self.events.sizes[chosen].unsqueeze(1), self.events.last[chosen].unsqueeze(1)
        places = torch.arange(int(sizes.max()), device=sizes.device)
        rows, mask = self.rows[last.minimum(last + 1 - sizes + places)], places < sizes
        x = F.embedding(rows, self.table)
        return (x if sizes.min() == len(places) else x * mask.unsqueeze(2)), mask


def embed(
    batch: Batch, embedding: ItemEmbedding, candidates: Tensor | None = None
) -> tuple[Histories, Tensor]:
    """The histories and the vectors of `candidates [C]`, from one lookup and so one gradient."""
    if candidates is None:
        candidates = batch.event_index[:0]
    if batch.x.is_floating_point():
        items, table, vectors = None, embedding(batch.x), embedding(candidates)
        row = torch.arange(len(table), device=table.device)
    else:
        items, places = torch.cat([batch.x.flatten(), candidates]).unique(return_inverse=True)
        table = embedding(items)
        row, vectors = places[: len(batch.x)], table.index_select(0, places[len(batch.x) :])
    events = batch_events(batch)
    return Histories(batch, events, table, items, row[events.node]), vectors
