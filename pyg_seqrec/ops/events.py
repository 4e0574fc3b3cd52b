"""The events of a batch of session graphs."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_seqrec.errors import InputError


class Events(NamedTuple):
    """Each graph's events, in order."""

    node: Tensor
    """`[events]`"""
    graph: Tensor
    """`[events]`, sorted"""
    last: Tensor
    """`[B]`: each graph's last event"""

    @property
    def age(self) -> Tensor:
        """Each event's distance from its graph's last."""
        return self.last[self.graph] - torch.arange(len(self.graph), device=self.graph.device)


def events_of(x: Tensor, channels: int, event_index: Tensor | None, batch: Tensor | None) -> Events:
    """The events over nodes `x`, checked. With no `event_index`, each node is one event."""
    if x.dim() != 2 or x.size(1) != channels:
        raise InputError(f"x must have shape [nodes, {channels}], got {list(x.shape)}")
    if batch is None:
        batch = torch.zeros(len(x), dtype=torch.long, device=x.device)
    if batch.shape != (len(x),):
        raise InputError(f"batch must have shape [{len(x)}], got {list(batch.shape)}")
    if event_index is None:
        event_index = torch.arange(len(x), device=x.device)
    if event_index.dim() != 1 or not len(event_index):
        raise InputError("event_index must have shape [events], with an event for every graph")
    if event_index.min() < 0 or event_index.max() >= len(x):
        raise InputError(f"event_index must hold nodes from 0 to {len(x) - 1}")
    batch, event_index = batch.long(), event_index.long()  # int32 gives scatter a wrong gradient
    graph = batch[event_index]
    if (batch.diff() < 0).any() or (graph.diff() < 0).any():
        raise InputError("the `batch` vector must be sorted, and events grouped by graph")
    counts = torch.bincount(graph, minlength=int(batch[-1]) + 1)
    if not counts.all():
        raise InputError("every graph needs at least one event")
    return Events(event_index, graph, counts.cumsum(0) - 1)
