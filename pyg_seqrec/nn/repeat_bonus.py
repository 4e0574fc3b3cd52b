"""A learned term for going back to an item of the session."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor

from pyg_seqrec.ops.events import Events, events_of


class RepeatBonus(torch.nn.Module):
    r"""How much likelier each node's item is to come next for being in the session already.

    `r_i = wᵀ relu(W1 v_i + W2 v_n + Σ_{events of i} p_age + l_length)`, where `p` embeds an
    event's distance from the end and `l` the session's length.

    Args:
        channels: the size of a node vector.
        num_positions: distances and lengths past this share an embedding.
        hidden_channels: the size of the hidden layer.

    Shapes:
        - input: `x [nodes, channels]`, `event_index [events]`, `batch [nodes]`
        - output: `[nodes]`
    """

    def __init__(self, channels: int, num_positions: int = 20, hidden_channels: int = 32) -> None:
        super().__init__()
        self.channels, self.num_positions = channels, num_positions
        self.lin_node = Linear(channels, hidden_channels)
        self.lin_last = Linear(channels, hidden_channels, bias=False)
        self.position = Embedding(num_positions, hidden_channels)
        self.length = Embedding(num_positions, hidden_channels)
        self.lin_out = Linear(hidden_channels, 1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for linear in (self.lin_node, self.lin_last, self.lin_out):
            reset(linear)
        for table in (self.position, self.length):
            torch.nn.init.normal_(table.weight, std=0.1)

    def forward(self, x: Tensor, event_index: OptTensor = None, batch: OptTensor = None) -> Tensor:
        return self.of_events(x, events_of(x, self.channels, event_index, batch))

    def of_events(self, x: Tensor, events: Events) -> Tensor:
        most = self.num_positions - 1
        session = self.lin_last(x.index_select(0, events.node[events.last]))
        session = session + self.length((events.sizes - 1).clamp(max=most))
        hidden = self.lin_node(x) + session.index_select(0, events.batch)
        hidden = hidden.index_add(0, events.node, self.position(events.age.clamp(max=most)))
        return self.lin_out(hidden.relu()).squeeze(1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels})"
