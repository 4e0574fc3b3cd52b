"""Session graphs of many sequences in one vectorised pass."""

from typing import NamedTuple

import numpy as np

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints, Sequences


class SessionGraphs(NamedTuple):
    """Disjoint graphs. Nodes are ordered by graph and item, edges by source and target."""

    x: Ints
    batch: Ints
    edge_index: Ints
    event_index: Ints
    node_ptr: Ints
    edge_ptr: Ints


def session_graphs(sessions: Sequences) -> SessionGraphs:
    """A node for each distinct item of a session and an edge for each distinct transition."""
    items, owners = sessions.items, sessions.owners
    span = int(items.max(initial=0)) + 1
    if items.min(initial=0) < 0 or span * len(sessions) >= 2**63:
        raise InputError(
            f"item ids must be rows of a catalogue, from 0 up; got {items.min()} to {items.max()}"
        )
    nodes, event_index = np.unique(owners * span + items, return_inverse=True)
    batch, x = np.divmod(nodes, span)

    within = owners[1:] == owners[:-1]
    pairs = np.sort((event_index[:-1] * len(nodes) + event_index[1:])[within])
    distinct = np.ones(len(pairs), dtype=bool)
    distinct[1:] = pairs[1:] != pairs[:-1]
    edge_index = np.stack(np.divmod(pairs[distinct], len(nodes)))

    node_ptr = np.searchsorted(batch, np.arange(len(sessions) + 1))
    edge_ptr = np.searchsorted(edge_index[0], node_ptr)
    return SessionGraphs(x, batch, edge_index, event_index, node_ptr, edge_ptr)
