"""SURGE's interest-fusion convolution on padded dense graphs."""

import torch
from torch import Tensor

from pyg_seqrec.nn._cluster_attention import (
    ClusterAttention,
    check_weights,
    join_heads,
    softmax_over_nodes,
)
from pyg_seqrec.nn._shapes import check_shape, node_mask, real_adjacency, without_padding
from pyg_seqrec.ops.graph_products import AllPairsGraphs, DenseGraphs


class DenseClusterAwareConv(torch.nn.Module):
    r"""`ClusterAwareConv` for a dense adjacency, with the same arguments and `state_dict`.

    As in PyG's dense layers, `adj[b, i, j]` weighs the edge `j → i`. Both outputs are zero for
    padding, and do not depend on what it holds.

    Shapes:
        - input: `x [B, n, channels]`, `adj [B, n, n]`, `query [B, C, channels]`, `mask [B, n]`
        - output: features `[B, n, C, heads * channels]`, importance `[B, n, C]`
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
    ) -> None:
        super().__init__()
        self.channels, self.heads, self.concat = channels, heads, concat
        self.attention = ClusterAttention(
            channels, heads, hops, attention_channels, cluster_aware, query_aware
        )

    def reset_parameters(self) -> None:
        self.attention.reset_parameters()

    def forward(
        self, x: Tensor, adj: Tensor, query: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        check_shape("x", x, "B", "n", self.channels)
        check_shape("query", query, x.size(0), "C", self.channels)
        mask = node_mask(mask, x)
        adj = real_adjacency(adj, mask)
        check_weights(adj)
        all_pairs = adj.requires_grad or torch.compiler.is_compiling()
        graphs = AllPairsGraphs(adj) if all_pairs else DenseGraphs(adj)
        out, beta = self.attention(self.attention.prepare(without_padding(x, mask), graphs), query)
        return join_heads(out, self.heads, self.concat), softmax_over_nodes(beta, mask)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads})"
