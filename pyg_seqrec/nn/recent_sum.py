"""A session's events summed with weights that depend on their age."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_seqrec.ops.events import Events, events_of

_RATE = 3.0  # Adam moves every weight at about one speed, and logarithms need a higher one


def log_curves(num_ages: int) -> Tensor:
    """Logarithms `[3, num_ages]` of weights on the last event, on the recent ones and on all."""
    age = torch.arange(float(num_ages))
    return -torch.stack([2 * age.clamp(max=4), age.log1p(), 0.2 * age.log1p()])


class RecentSum(torch.nn.Module):
    r"""`Σ_k Σ_events w_k(age) x_i / ‖w_k‖` for three learned, positive curves `w_k`.

    No matrix comes between its input and its output. Added to a session's vector, it starts the
    model off recommending what is like the recent items, which few examples are enough to learn.

    Args:
        num_positions: distances from the end past this share their weights.

    Shapes:
        - input: `x [nodes, channels]`, `event_index [events]`, `batch [nodes]`
        - output: `[B, channels]`
    """

    def __init__(self, num_positions: int = 20) -> None:
        super().__init__()
        self.num_positions = num_positions
        self.log_weight = torch.nn.Parameter(torch.empty(num_positions, 3))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.log_weight.data.copy_(log_curves(self.num_positions).T / _RATE)

    def forward(self, x: Tensor, event_index: OptTensor = None, batch: OptTensor = None) -> Tensor:
        return self.of_events(x, events_of(x, x.size(-1), event_index, batch))

    def of_events(self, x: Tensor, events: Events) -> Tensor:
        graphs, age = len(events.last), events.age.clamp(max=self.num_positions - 1)
        curves = (_RATE * self.log_weight).exp().index_select(0, age)
        scales = scatter(curves.square(), events.graph, dim_size=graphs).rsqrt()
        weight = (curves * scales.index_select(0, events.graph)).sum(1, keepdim=True)
        return scatter(weight * x.index_select(0, events.node), events.graph, dim_size=graphs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_positions})"
