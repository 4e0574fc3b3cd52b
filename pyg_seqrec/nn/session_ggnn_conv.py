"""The gated graph convolution of SR-GNN and TAGNN."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from pyg_seqrec.ops.adjacency import degree, spmm, transpose


class SessionGGNNConv(MessagePassing):
    """The gated graph convolution of SR-GNN (Wu et al., AAAI 2019)."""

    def __init__(self, channels: int, num_steps: int = 1, **kwargs: Any) -> None:
        super().__init__(aggr="sum", **kwargs)
        self.channels, self.num_steps = channels, num_steps
        self.lin_in = torch.nn.Linear(channels, channels, bias=False)
        self.lin_out = torch.nn.Linear(channels, channels, bias=False)
        self.bias = torch.nn.Parameter(torch.empty(2 * channels))
        self.gru = torch.nn.GRUCell(2 * channels, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -(self.channels**-0.5), self.channels**-0.5)

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        flipped = transpose(edge_index) if is_sparse(edge_index) else edge_index.flip(0)
        for _ in range(self.num_steps):
            incoming = self.lin_in(self._mean(x, edge_index, edge_weight))
            outgoing = self.lin_out(self._mean(x, flipped, edge_weight))
            x = self.gru(torch.cat([incoming, outgoing], dim=-1) + self.bias, x)
        return x

    def _mean(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        if is_sparse(edge_index):
            total = degree(edge_index, x.dtype)
        else:
            weight = x.new_ones(edge_index.size(1)) if edge_weight is None else edge_weight
            total = weight.new_zeros(len(x)).index_add(0, edge_index[1], weight)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        out = self.propagate(edge_index, x=x, edge_weight=edge_weight)
        return out / total.masked_fill(total == 0, 1).unsqueeze(-1)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        return spmm(adj_t, x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, num_steps={self.num_steps})"
