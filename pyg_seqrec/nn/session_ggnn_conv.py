"""The gated graph convolution of SR-GNN and TAGNN."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import GRUCell, Linear
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.adjacency import check_nodes, degree, for_propagate, spmm, to_edges, transpose
from pyg_seqrec.ops.gated_step import gated_step, neighbours
from pyg_seqrec.ops.jit import has_kernels


class SessionGGNNConv(MessagePassing):
    r"""The gated graph convolution of SR-GNN (Wu et al., 2019), on any directed graph.

    Each step is `v_i ← GRU(a_i, v_i)` with
    `a_i = [mean over j → i of H_in v_j ‖ mean over i → j of H_out v_j] + b`. The means are
    weighted by `edge_weight`, and the mean over no neighbours is 0. Unlike PyG's `GatedGraphConv`
    it reads both directions, normalises by degree and shares its weights between steps.

    In float32 on the CPU a step is one fused operation, unless the layer is being explained,
    compiled or hooked, or the edge weights need gradients. Second derivatives and `torch.func`
    need the unfused form: set `conv.fuse = False`.

    As in PyG's own layers, an explainer's mask scales messages and leaves the mean's divisor.
    `NeighborLoader` samples incoming edges only. On a directed graph, the outgoing mean of a
    mini-batch then covers only the edges that were sampled.

    Args:
        channels: the size of a node vector.
        num_steps: how many times the update is applied.
        **kwargs: further arguments of `MessagePassing`.

    Shapes:
        - input: `x [nodes, channels]`; `edge_index [2, edges]` with `edge_weight [edges]`, or a
          transposed sparse adjacency `[nodes, nodes]`, which carries its own weights
        - output: `[nodes, channels]`
    """

    def __init__(self, channels: int, num_steps: int = 1, **kwargs: Any) -> None:
        if kwargs.pop("aggr", "mean") != "mean":
            raise InputError("the equations fix aggr: it is a weighted mean")
        super().__init__(aggr="sum", **kwargs)
        if channels < 1 or num_steps < 1:
            raise InputError(
                f"channels and num_steps must be positive, got {channels}, {num_steps}"
            )
        self.channels, self.num_steps = channels, num_steps
        self.lin_in = Linear(channels, channels, bias=False)
        self.lin_out = Linear(channels, channels, bias=False)
        self.bias = torch.nn.Parameter(torch.empty(2 * channels))
        self.gru = GRUCell(2 * channels, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -(self.channels**-0.5), self.channels**-0.5)

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if x.dim() != 2 or x.size(1) != self.channels or not x.is_floating_point():
            raise InputError(
                f"x must be floats of shape [nodes, {self.channels}], got {x.dtype} {list(x.shape)}"
            )
        edge_index, edge_weight = for_propagate(self, edge_index, edge_weight, x.size(0))
        if self._can_fuse_steps(x):
            edges, weight = (
                to_edges(edge_index) if is_sparse(edge_index) else (edge_index, edge_weight)
            )
            if weight is None or not (weight.requires_grad and torch.is_grad_enabled()):
                graph = neighbours(edges, weight, x.size(0))
                h_in, h_out = self.lin_in.weight, self.lin_out.weight
                for _ in range(self.num_steps):
                    x = gated_step(x, graph, h_in, h_out, self.bias, self.gru)
                return x

        if is_sparse(edge_index):
            flipped = transpose(edge_index)
        else:
            check_nodes(edge_index, x.size(0))
            flipped = edge_index.flip(0)
        in_degree = self._divisor(x, edge_index, edge_weight)
        out_degree = self._divisor(x, flipped, edge_weight)
        for _ in range(self.num_steps):
            # Two calls, not one over a doubled list, so that an explainer's edge mask fits each.
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            incoming = self.propagate(edge_index, x=x, edge_weight=edge_weight) / in_degree
            outgoing = self.propagate(flipped, x=x, edge_weight=edge_weight) / out_degree
            a = torch.cat([self.lin_in(incoming), self.lin_out(outgoing)], dim=1) + self.bias
            x = self.gru(a, x)
        return x

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.to(x_j.dtype).unsqueeze(1) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        return spmm(adj_t, x)

    def _divisor(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        """The total weight `[nodes, 1]` that each node receives, or 1 where that is 0."""
        dtype = torch.promote_types(x.dtype, torch.float32)  # bfloat16 cannot count past 256
        if is_sparse(edge_index):
            total = degree(edge_index, dtype)
        else:
            receivers = edge_index[int(self.flow == "source_to_target")]
            weight = torch.ones_like(receivers) if edge_weight is None else edge_weight
            total = x.new_zeros(x.size(0), dtype=dtype).index_add(0, receivers, weight.to(dtype))
        return total.masked_fill(total == 0, 1).unsqueeze(1).to(x.dtype)

    def _can_fuse_steps(self, x: Tensor) -> bool:
        """Whether it is safe to skip `propagate` and the submodules: nothing has changed them."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or self.explain or not self.fuse:
            return False
        parts = self.lin_in, self.lin_out, self.gru
        return (
            has_kernels(x)
            and has_kernels(self.bias)
            and self.flow == "source_to_target"
            and tuple(map(type, (self, *parts))) == (SessionGGNNConv, Linear, Linear, GRUCell)
            and not any(getattr(part, hooks) for part in parts for hooks in _MODULE_HOOKS)
            and not any(getattr(self, hooks) for hooks in _MESSAGE_HOOKS)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, num_steps={self.num_steps})"


_MODULE_HOOKS = ["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"]
_MESSAGE_HOOKS = [
    f"_{stage}_forward_{kind}"
    for stage in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("pre_hooks", "hooks")
]
