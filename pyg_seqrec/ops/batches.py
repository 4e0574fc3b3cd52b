"""What the loader and the loops attach to a `Batch` for the models to read."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.ops.events import Events, events_of, trusted_events


class Shard(NamedTuple):
    """A batch's place in a step that several processes share.

    Whatever is random is drawn for the whole step, so the shards add up to one process's update.
    """

    first: int
    size: int
    total: int
    labels: Tensor
    """Those of the whole step."""
    weight: float = 1.0
    """Its share of the step's mean loss."""

    @classmethod
    def of_step(cls, labels: Tensor, rank: int, count: int) -> "Shard":
        """A process for which no example is left repeats one, with no weight."""
        total = len(labels)
        first, end = total * rank // count, total * (rank + 1) // count
        return cls(first, max(end - first, 1), total, labels, (end - first) / total)

    def attached_to(self, batch: Batch) -> Batch:
        batch._shard = self
        return batch

    def own(self, rows: Tensor) -> Tensor:
        """Its part of the whole step's `rows`."""
        return rows[self.first : self.first + self.size]

    def rand(self, *shape: int, device: torch.device) -> Tensor:
        """Uniform numbers `[size, *shape]`."""
        return self.own(torch.rand(self.total, *shape, device=device))


def keyed_dropout(x: Tensor, keys: Tensor, rate: float, masks: int) -> Tensor:
    """Each row takes one of a stock of `masks` by its key, and so the same one in any shard."""
    stock = x.new_empty(masks, x.size(1)).uniform_().ge_(rate).div_(1 - rate)
    return x * stock.index_select(0, keys % masks)


def shard_of(batch: Batch) -> Shard:
    return getattr(batch, "_shard", None) or Shard(0, batch.num_graphs, batch.num_graphs, batch.y)


def trust(batch: Batch) -> Batch:
    """Vouch for a batch straight from `session_batch`: checking it would make a device wait."""
    batch._is_trusted = True
    return batch


def is_trusted(batch: Batch) -> bool:
    return getattr(batch, "_is_trusted", False)


def batch_events(batch: Batch) -> Events:
    if is_trusted(batch):
        return trusted_events(batch.event_index, batch.batch, batch.num_graphs)
    return events_of(batch.x.new_empty(len(batch.x), 0), 0, batch.event_index, batch.batch)
