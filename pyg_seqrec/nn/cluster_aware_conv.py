"""SURGE's interest-fusion convolution on sparse graphs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse, softmax

from pyg_seqrec.errors import InputError
from pyg_seqrec.nn._cluster_attention import ClusterAttention, check_weights, join_heads
from pyg_seqrec.nn._shapes import check_shape
from pyg_seqrec.ops.adjacency import check_nodes, edge_values, for_propagate, spmm, to_edges
from pyg_seqrec.ops.graph_products import Graphs


class ClusterAwareConv(MessagePassing):
    r"""The cluster- and query-aware graph attention of SURGE (Chang et al., SIGIR 2021).

    For each query `t` of a graph and each head:

        α_j = Att_c(W_c x_j ‖ c_j ‖ W_c x_j ⊙ c_j)    c = `hops` rounds of neighbour means of x
        β_j = Att_q(W_q x_j ‖ t ‖ W_q x_j ⊙ t)
        E_ij = softmax over the edges j → i of (α_j + β_j + log A_ij)
        x'_i = LeakyReLU(W_a Σ_j E_ij x_j + x_i)

    Heads are concatenated. A node's importance is the softmax over its graph of `β`, averaged
    over heads. Edge weights `A` must not be negative, and no self-loops are added. The parameters
    are those of `DenseClusterAwareConv`.

    Args:
        channels: the size of node features and of queries.
        heads: the number of attention heads.
        hops: the radius of a node's cluster.
        attention_channels: the hidden size of `Att_c` and `Att_q`; `channels` by default.
        cluster_aware: `False` leaves `α` out. That is the paper's equation as printed, whose
            `α_i` is constant within the softmax and cancels.
        query_aware: `False` leaves `β` out of `E`.
        concat: `False` averages the heads, as in `GATConv`.
        **kwargs: passed to `MessagePassing`.

    Shapes:
        - input: `x [N, channels]`, `edge_index [2, E]` or a transposed sparse adjacency,
          `query [B, C, channels]`, `batch [N]`, `edge_weight [E]`
        - output: features `[N, C, heads * channels]`, importance `[N, C]`
    """

    def __init__(
        self,
        channels: int,
        heads: int = 1,
        hops: int = 2,
        attention_channels: int | None = None,
        cluster_aware: bool = True,
        query_aware: bool = True,
        concat: bool = True,
        **kwargs: Any,
    ) -> None:
        if (
            kwargs.pop("aggr", "sum") not in ("sum", "add")
            or kwargs.get("decomposed_layers", 1) > 1
        ):
            raise InputError("the equations fix aggr as a sum, and allow no decomposed_layers")
        super().__init__(aggr="sum", **kwargs)
        self.channels, self.heads, self.concat = channels, heads, concat
        self.attention = ClusterAttention(
            channels, heads, hops, attention_channels, cluster_aware, query_aware
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.attention.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        query: Tensor,
        batch: OptTensor = None,
        edge_weight: OptTensor = None,
    ) -> tuple[Tensor, Tensor]:
        check_shape("x", x, "N", self.channels)
        check_shape("query", query, 1 if batch is None else "B", "C", self.channels)
        graphs = _Propagated(self, edge_index, edge_weight, x)
        if batch is None:
            out, beta = self.attention(self.attention.prepare(x.unsqueeze(0), graphs), query)
            return join_heads(out[0], self.heads, self.concat), beta[0].softmax(0)

        check_shape("batch", batch, x.size(0))
        if not torch.compiler.is_compiling() and ((batch < 0) | (batch >= len(query))).any():
            raise InputError(f"batch must hold rows of query, from 0 to {len(query) - 1}")
        # Each node is a row of its own, beside its graph's queries, so nothing is padded.
        nodes = self.attention.prepare(x.unsqueeze(1), graphs)
        out, beta = self.attention(nodes, query.index_select(0, batch.long()))
        importance = softmax(beta[:, 0], batch.long(), num_nodes=query.size(0))
        return join_heads(out[:, 0], self.heads, self.concat), importance

    def _product(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return self.propagate(edge_index, x=x, edge_weight=edge_weight)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.to(x_j.dtype).unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        return spmm(adj_t, x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads})"


class _Propagated(Graphs):
    """The product as `propagate`, so that PyG's hooks and edge masks apply."""

    def __init__(
        self, conv: ClusterAwareConv, edge_index: Adj, edge_weight: OptTensor, x: Tensor
    ) -> None:
        edge_index, edge_weight = for_propagate(conv, edge_index, edge_weight, x.size(0))
        if not is_sparse(edge_index):
            check_nodes(edge_index, x.size(0))
        check_weights(edge_values(edge_index) if is_sparse(edge_index) else edge_weight)
        self.conv, self.edge_index, self.edge_weight, self.x = conv, edge_index, edge_weight, x

    def product(self, x: Tensor) -> Tensor:
        # bfloat16 cannot count past 256, so sums are in float32 at least.
        rows = x.flatten(0, 1).flatten(1).to(torch.promote_types(x.dtype, torch.float32))
        return self.conv._product(rows, self.edge_index, self.edge_weight).to(x.dtype).view(x.shape)

    def edges(self) -> tuple[Tensor, Tensor]:
        edge_index, weight = self.edge_index, self.edge_weight
        if is_sparse(edge_index):
            edge_index, weight = to_edges(edge_index)
        elif self.conv.flow == "target_to_source":
            edge_index = edge_index.flip(0)
        weight = self.x.new_ones(edge_index.size(1)) if weight is None else weight
        if self.conv.explain:
            weight = self.conv.explain_message(weight.unsqueeze(1), self.x.size(0)).squeeze(1)
        return edge_index, weight
