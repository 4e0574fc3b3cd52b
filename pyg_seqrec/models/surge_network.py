"""SURGE's equations, from the vectors of events and candidates to a logit."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Identity, Linear, Parameter, ReLU, Sequential
from torch_geometric.nn.inits import reset

from pyg_seqrec.models.surge_fused import can_fuse_pooling, fused_states
from pyg_seqrec.models.surge_settings import SurgeSettings
from pyg_seqrec.nn import AUGRU, InterestPooling, MetricGraph
from pyg_seqrec.nn._cluster_attention import ClusterAttention, NodeTerms, softmax_over_nodes
from pyg_seqrec.ops.fused_pooling import fused_pooling
from pyg_seqrec.ops.graph_products import DenseGraphs, EdgeGraphs, PoolableGraphs, SparseGraphs
from pyg_seqrec.ops.layout import best_layout


class Encoded(NamedTuple):
    """Padded histories, with all that does not depend on the candidate."""

    x: Tensor
    mask: Tensor
    graphs: PoolableGraphs
    nodes: NodeTerms
    recency: Tensor


class Interests(NamedTuple):
    state: Tensor | None
    """`h_s [B, C, d]`"""
    readout: Tensor
    """`h_g [B, C, d]`"""
    importance: Tensor
    """`γ [B, n, C]`"""
    assignment: Tensor | None = None
    """`Sᵀ [B, C, m, n]`"""


class InterestNetwork(torch.nn.Module):
    """Learned graph, fusion, pooling, evolution and prediction."""

    def __init__(self, settings: SurgeSettings) -> None:
        super().__init__()
        self.settings = settings
        d, heads = settings.hidden_channels, settings.heads
        self.metric = MetricGraph(d, heads, settings.epsilon)
        self.attention = ClusterAttention(
            d,
            heads,
            settings.hops,
            settings.attention_channels,
            settings.cluster_aware,
            settings.query_aware,
        )
        self.merge = Linear(heads * d, d, bias=False) if heads > 1 else Identity()
        if settings.clusters:
            self.pooling = InterestPooling(
                d, settings.clusters, settings.aggr, settings.position_form
            )
            self.evolution = AUGRU(d, d)
        inputs = (4 if settings.clusters else 3) * d
        # Beside a retrieval head the loss is a softmax, which would cancel an output bias.
        last = Linear(40, 1, bias=not settings.shortlist)
        self.predict = Sequential(Linear(inputs, 80), ReLU(), Linear(80, 40), ReLU(), last)
        if settings.num_positions:
            self.position = Parameter(torch.empty(settings.num_positions, d))
            self.recency = Parameter(torch.empty(settings.num_positions))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in self.children():
            reset(layer)
        if self.settings.num_positions:
            torch.nn.init.normal_(self.position, std=0.02)
            self.recency.data.copy_(-torch.arange(1.0, len(self.recency) + 1).log())

    def encode(self, x: Tensor, mask: Tensor, num_candidates: int) -> Encoded:
        """For event vectors `x [B, n, d]` that are zero for the padding after each history."""
        graphs = self._learn_graphs(x, mask, num_candidates)
        placed, recency = x, x.new_zeros(*mask.shape, 1)
        if self.settings.num_positions:
            age = (mask.sum(1, keepdim=True) - mask.cumsum(1)).clamp_(max=len(self.recency) - 1)
            table = F.pad(self.position, (0, 0, 0, 1))  # a last row of zeros, for the padding
            placed = x + F.embedding(age.where(mask, len(self.position)), table)
            recency = F.embedding(age, self.recency.unsqueeze(1))
        return Encoded(x, mask, graphs, self.attention.prepare(placed, graphs), recency)

    def forward(
        self, histories: Encoded, candidates: Tensor, fuse: bool = False
    ) -> tuple[Tensor, Interests]:
        """The logits `[B, C]` of `candidates [B, C, d]`, through the layers or the fused kernel."""
        bias = histories.recency
        if self.settings.similarity:
            products = histories.x @ (self.settings.similarity * candidates.mT)
            bias = bias + products
        if fuse:
            found = Interests(
                *fused_states(self, histories.nodes, histories.mask, candidates, bias)
            )
        else:
            found = self._interests(histories, candidates, bias)
        features = [found.readout, candidates, found.readout * candidates]
        if found.state is not None:
            features.insert(0, found.state)
        logits = self.predict(torch.cat(features, dim=2)).squeeze(2)
        if self.settings.similarity:
            logits = logits + (found.importance * products).sum(1)
        return logits, found

    def penalty(self, histories: Encoded, found: Interests) -> Tensor:
        """The weighted regularisers, summed over histories and candidates."""
        settings = self.settings
        weights = [settings.link_weight, settings.entropy_weight, settings.position_weight]
        if found.assignment is None or not any(weights):
            return histories.x.new_zeros(())
        losses = self.pooling.losses(found.assignment, histories.graphs, histories.mask)
        return (losses.sum((1, 2)) * losses.new_tensor(weights)).sum()

    def _interests(self, histories: Encoded, candidates: Tensor, bias: Tensor) -> Interests:
        settings, nodes, graphs = self.settings, histories.nodes, histories.graphs
        logits, beta = self.attention.logits(nodes, candidates, bias)
        importance = softmax_over_nodes(beta, histories.mask)
        if isinstance(graphs, DenseGraphs) and can_fuse_pooling(settings, histories.x, logits):
            by_node = nodes.values.squeeze(2), nodes.x, logits.squeeze(3), importance
            pooled = fused_pooling(graphs.adj, *by_node, self.pooling.lin.weight)
            return Interests(self.evolution(*pooled[:2]), pooled[2], importance, pooled[3])

        fused = self.merge(self.attention.fuse(nodes, logits))
        if not settings.clusters:
            return Interests(None, (importance.unsqueeze(3) * fused).sum(1), importance)
        assignment = self.pooling.assign(fused, graphs, histories.mask)
        clusters, shares, readout = self.pooling.pool(assignment, fused, importance)
        return Interests(self.evolution(clusters, shares), readout, importance, assignment)

    def _learn_graphs(self, x: Tensor, mask: Tensor, num_candidates: int) -> PoolableGraphs:
        layout = self.settings.layout
        if layout == "auto":
            layout = best_layout(x.size(1), self.settings.epsilon, num_candidates)
        if layout == "dense":
            return DenseGraphs(self.metric.dense(x, mask))
        rows = mask.flatten().nonzero().squeeze(1)
        edge_index, weight = self.metric(x.flatten(0, 1).index_select(0, rows), rows // x.size(1))
        if len(rows) < mask.numel():
            edge_index = rows[edge_index]
        if layout == "edges":
            return EdgeGraphs(edge_index, weight)
        return SparseGraphs(edge_index, weight, mask.numel(), layout)
