"""The parameters and equations that SURGE's two convolutions and the model share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear
from torch_geometric.nn.inits import reset

from pyg_seqrec.errors import InputError
from pyg_seqrec.nn._shapes import check_positive
from pyg_seqrec.ops.graph_products import Graphs


class NodeTerms(NamedTuple):
    """All that does not depend on the query."""

    graphs: Graphs
    x: Tensor
    keys: Tensor
    """`W_q x [B, n, d]`"""
    values: Tensor
    """`W_a x [B, n, heads, d]`"""
    cluster_score: Tensor
    """`α [B, n, 1, heads]`"""


class PairScore(torch.nn.Module):
    """`Att(key ‖ other ‖ key ⊙ other)`: two layers with LeakyReLU, and an output for each head."""

    def __init__(self, channels: int, hidden_channels: int, heads: int) -> None:
        super().__init__()
        self.hidden = Linear(3 * channels, hidden_channels)
        self.out = Linear(hidden_channels, heads, bias=False)  # a softmax would cancel a bias

    def forward(self, key: Tensor, other: Tensor) -> Tensor:
        """Scores `[B, n, C, heads]` of `key [B, n, d]` and `other [B, n or 1, C, d]`."""
        of_key, of_other, of_both = self.hidden.weight.chunk(3, dim=1)
        offset = F.linear(other, of_other, self.hidden.bias)
        if other.size(1) == 1 and key.size(1) > self.hidden.out_features:
            # Each `other` folds into a weight matrix, which is smaller than its `key ⊙ other`.
            of_key, of_both = (part.T.contiguous().unsqueeze(1) for part in (of_key, of_both))
            scale = other.squeeze(1).mT.contiguous().unsqueeze(3)
            folded = torch.addcmul(of_key, of_both, scale).flatten(2)
            hidden = torch.baddbmm(offset.flatten(2), key, folded).unflatten(2, offset.shape[2:])
        else:
            key = key.unsqueeze(2)
            hidden = F.linear(key * other, of_both) + (F.linear(key, of_key) + offset)
        return self.out(F.leaky_relu(hidden))


class ClusterAttention(torch.nn.Module):
    """See `ClusterAwareConv`. `prepare` runs once for a batch of graphs, `forward` per query."""

    def __init__(
        self,
        channels: int,
        heads: int,
        hops: int,
        attention_channels: int | None,
        cluster_aware: bool,
        query_aware: bool,
    ) -> None:
        super().__init__()
        hidden = channels if attention_channels is None else attention_channels
        check_positive(channels=channels, heads=heads, attention_channels=hidden)
        if hops < 0:
            raise InputError(f"hops must be at least 0, got {hops}")
        self.heads, self.hops, self.query_aware = heads, hops, query_aware
        self.lin_value = Linear(channels, heads * channels, bias=False)
        self.lin_query = Linear(channels, channels, bias=False)
        self.query_score = PairScore(channels, hidden, heads)
        self.cluster_aware = cluster_aware
        if cluster_aware:
            self.lin_cluster = Linear(channels, channels, bias=False)
            self.cluster_score = PairScore(channels, hidden, heads)

    def reset_parameters(self) -> None:
        for layer in self.children():
            reset(layer)

    def prepare(self, x: Tensor, graphs: Graphs) -> NodeTerms:
        """For nodes `x [B, n, d]`."""
        keys, values = self.lin_query(x), self.lin_value(x).unflatten(2, (self.heads, -1))
        if self.cluster_aware:
            centre = x
            for _ in range(self.hops):
                centre = graphs.mean(centre)
            alpha = self.cluster_score(self.lin_cluster(x), centre.unsqueeze(2))
        else:
            alpha = keys.new_zeros(x.size(0), x.size(1), 1, 1)
        return NodeTerms(graphs, x, keys, values, alpha)

    def forward(
        self, nodes: NodeTerms, query: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Features `[B, n, C, heads * d]`, and `β [B, n, C]` averaged over heads.

        Args:
            query: `[B, C, d]`.
            bias: `[B, n, C or 1]`, added to `β`.
        """
        logits, beta = self.logits(nodes, query, bias)
        return self.fuse(nodes, logits), beta

    def logits(self, nodes: NodeTerms, query: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """`α + β [B, n, C, heads]`, and the mean `β`."""
        beta = self.query_score(nodes.keys, query.unsqueeze(1))
        if bias is not None:
            beta = beta + bias.unsqueeze(-1).to(beta.dtype)
        alpha = nodes.cluster_score
        logits = alpha + beta if self.query_aware else alpha.expand_as(beta)
        return logits, beta.mean(-1) if self.heads > 1 else beta[..., 0]

    def fuse(self, nodes: NodeTerms, logits: Tensor) -> Tensor:
        out = nodes.graphs.attend(logits, nodes.values, nodes.x.to(nodes.values.dtype))
        return F.leaky_relu_(out).flatten(3)


def join_heads(out: Tensor, heads: int, concat: bool) -> Tensor:
    return out if concat else out.unflatten(-1, (heads, -1)).mean(-2)


def check_weights(weight: Tensor | None) -> None:
    if weight is not None and not torch.compiler.is_compiling() and (weight < 0).any():
        raise InputError("edge weights must not be negative")


def softmax_over_nodes(logits: Tensor, mask: Tensor) -> Tensor:
    """`γ [B, n, C]`, which is 0 for padding."""
    real = mask.unsqueeze(2)
    return logits.where(real, torch.finfo(logits.dtype).min).softmax(1) * real
