"""Session graphs of many sequences in one vectorised pass, in NumPy or on a device."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints, Sequences


class SessionGraphs(NamedTuple):
    """Disjoint graphs. Nodes are ordered by graph and item, edges by source and target."""

    x: Tensor
    batch: Tensor
    edge_index: Tensor
    event_index: Tensor
    node_ptr: Tensor
    edge_ptr: Tensor
    event_ptr: Tensor

    def split(self, cuts: Ints) -> Iterator["SessionGraphs"]:
        """The graphs between each two `cuts`, numbered from 0. A device is waited for once."""
        if len(cuts) == 2:
            yield self
            return
        ends = torch.stack(self[-3:])[:, cuts].T.tolist()
        for (low, high), (start, stop) in zip(pairwise(cuts.tolist()), pairwise(ends), strict=True):
            nodes, edges, events = map(slice, start, stop)
            yield SessionGraphs(
                self.x[nodes],
                self.batch[nodes] - low,
                self.edge_index[:, edges] - nodes.start,
                self.event_index[events] - nodes.start,
                *(ptr[low : high + 1] - first for ptr, first in zip(self[-3:], start, strict=True)),
            )


def session_graphs(sessions: Sequences, device: torch.device | None = None) -> SessionGraphs:
    """A node for each distinct item of a session and an edge for each distinct transition.

    With a `device`, torch builds them there. NumPy is the faster on the CPU.
    """
    span = int(sessions.items.max(initial=0)) + 1
    if (lowest := sessions.items.min(initial=0)) < 0 or span * len(sessions) >= 2**63:
        raise InputError(
            f"item ids must be rows of a catalogue, from 0 up; got {lowest} to {span - 1}"
        )
    xp: Any = np if device is None else torch
    given = sessions.items, sessions.owners, sessions.offsets, np.arange(len(sessions) + 1)
    items, owners, event_ptr, graphs = (xp.asarray(each, device=device) for each in given)
    nodes, event_index = xp.unique(owners * span + items, return_inverse=True)
    batch, x = nodes // span, nodes % span

    pairs = (event_index[:-1] * len(nodes) + event_index[1:])[owners[1:] == owners[:-1]]
    pairs, _ = xp.unique(pairs, return_counts=True)  # the counts make NumPy sort, not hash
    edge_index = xp.stack([pairs // len(nodes), pairs % len(nodes)])

    node_ptr = xp.searchsorted(batch, graphs)
    edge_ptr = xp.searchsorted(edge_index[0], node_ptr)
    arrays = x, batch, edge_index, event_index, node_ptr, edge_ptr, event_ptr
    return SessionGraphs._make(map(torch.from_numpy, arrays) if device is None else arrays)
