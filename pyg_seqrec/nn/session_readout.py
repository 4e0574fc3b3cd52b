"""The local and global vectors of a session."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_seqrec.ops.events import Events, events_of


class SessionReadout(torch.nn.Module):
    r"""The session readout of SR-GNN (Wu et al., 2019).

    `s_local = v_n`, the node of the last event, and `s_global = Σ_events α_i v_i` with
    `α_i = qᵀ σ(W1 v_n + W2 v_i + c)`, which is not normalised.

    Args:
        channels: the size of a node vector.
        num_positions: if above 0, a learned embedding of each event's distance from the end is
            added to `v_i` in `s_global`. Distances past the last position share it.

    Shapes:
        - input: `x [nodes, channels]`, `event_index [events]` (the node of each event, in order;
          by default each node is one event), `batch [nodes]`
        - output: `s_local [B, channels]`, `s_global [B, channels]`
    """

    def __init__(self, channels: int, num_positions: int = 0) -> None:
        super().__init__()
        self.channels = channels
        self.lin_last = Linear(channels, channels)
        self.lin_event = Linear(channels, channels, bias=False)
        self.query = Linear(channels, 1, bias=False)
        self.position = Embedding(num_positions, channels) if num_positions else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for linear in (self.lin_last, self.lin_event, self.query):
            reset(linear)
        if self.position is not None:
            torch.nn.init.normal_(self.position.weight, std=0.2 * self.channels**-0.5)

    def forward(
        self, x: Tensor, event_index: OptTensor = None, batch: OptTensor = None
    ) -> tuple[Tensor, Tensor]:
        return self.of_events(x, events_of(x, self.channels, event_index, batch))

    def of_events(self, x: Tensor, events: Events) -> tuple[Tensor, Tensor]:
        local, vectors, alpha = self.attend(x, events)
        return local, scatter(alpha * vectors, events.graph, dim_size=len(local))

    def attend(self, x: Tensor, events: Events) -> tuple[Tensor, Tensor, Tensor]:
        """`s_local`, and each event's `v_i` and `α_i`."""
        local = x.index_select(0, events.node[events.last])
        vectors = x.index_select(0, events.node)
        if self.position is not None:
            age = events.age.clamp(max=self.position.num_embeddings - 1)
            vectors = vectors + self.position.weight.index_select(0, age)
        gates = self.lin_last(local).index_select(0, events.graph) + self.lin_event(vectors)
        return local, vectors, self.query(gates.sigmoid())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels})"
