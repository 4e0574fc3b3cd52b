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
    age: Tensor
    """`[events]`: the distance from its graph's last event"""
    last: Tensor
    """`[B]`: each graph's last event"""
    sizes: Tensor
    """`[B]`: each graph's number of events"""
    batch: Tensor
    """`[nodes]`: each node's graph"""
    counts: Tensor
    """`[nodes]`: each node's number of events"""
    used: Tensor | None = None
    """The nodes that have events, unless all do."""


def pointers(index: Tensor, size: int) -> Tensor:
    """Where each of `size` values starts in the sorted `index`, and its end."""
    return torch.searchsorted(index, torch.arange(size + 1, device=index.device))


def trusted_events(event_index: Tensor, batch: Tensor, num_graphs: int) -> Events:
    """For valid graphs in which every node has an event. Nothing is read back from a device."""
    graph = batch.index_select(0, event_index)
    ptr = pointers(graph, num_graphs)
    last = ptr[1:] - 1
    age = last.index_select(0, graph) - torch.arange(len(graph), device=graph.device)
    counts = torch.zeros_like(batch).index_add_(0, event_index, torch.ones_like(event_index))
    return Events(event_index, graph, age, last, ptr.diff(), batch, counts)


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
    if batch[0] < 0 or (batch.diff() < 0).any() or (batch[event_index].diff() < 0).any():
        raise InputError("the `batch` vector must be sorted, and events grouped by graph")
    events = trusted_events(event_index, batch.contiguous(), int(batch[-1]) + 1)
    if not events.sizes.all():
        raise InputError("every graph needs at least one event")
    return events if events.counts.all() else events._replace(used=events.counts.nonzero()[:, 0])
