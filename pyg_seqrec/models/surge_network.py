"""SURGE's equations from event vectors to a score, in tiles of histories and candidates."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Identity, Linear, Parameter, ReLU, Sequential
from torch_geometric.nn.inits import reset

from pyg_seqrec.models.base import Evidence
from pyg_seqrec.models.surge_histories import Histories, Lookup
from pyg_seqrec.models.surge_settings import SurgeSettings
from pyg_seqrec.nn import AUGRU, InterestPooling, MetricGraph
from pyg_seqrec.nn._cluster_attention import ClusterAttention, NodeTerms, softmax_over_nodes
from pyg_seqrec.ops.graph_products import DenseGraphs, EdgeGraphs, PoolableGraphs, SparseGraphs
from pyg_seqrec.ops.layout import best_layout

# A tile's fixed cost is about that of this many pairs of a padded event and a candidate.
_PADDING_PER_TILE = 6000
_CANDIDATES_PER_ENCODING = 3


class Encoded(NamedTuple):
    """Padded histories, with all that does not depend on the candidate."""

    x: Tensor
    mask: Tensor
    graphs: PoolableGraphs
    nodes: NodeTerms
    recency: Tensor | None


class Matched(NamedTuple):
    score: Tensor
    """`[B, C]`"""
    importance: Tensor
    """`γ [B, n, C]`"""
    assignment: Tensor | None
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
            self.pooling = InterestPooling(d, settings.clusters, "mean", settings.position_form)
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
        placed, recency = x, None
        if self.settings.num_positions:
            age = (mask.sum(1, keepdim=True) - mask.cumsum(1)).clamp_(max=len(self.recency) - 1)
            placed = x.addcmul(F.embedding(age, self.position), mask.unsqueeze(2))
            recency = F.embedding(age, self.recency.unsqueeze(1))
        return Encoded(x, mask, graphs, self.attention.prepare(placed, graphs), recency)

    def forward(self, histories: Encoded, candidates: Tensor) -> Matched:
        """For `candidates [B, C, d]`."""
        fused, beta = self.attention(histories.nodes, candidates, histories.recency)
        importance = softmax_over_nodes(beta, histories.mask)
        fused = self.merge(fused)
        states, assignment = [], None
        if self.settings.clusters:
            assignment = self.pooling.assign(fused, histories.graphs)
            interests, shares = self.pooling.pool(assignment, fused, importance)
            states.append(self.evolution(interests, shares))
        readout = (importance.unsqueeze(3) * fused).sum(1)
        features = torch.cat([*states, readout, candidates, readout * candidates], dim=2)
        return Matched(self.predict(features).squeeze(2), importance, assignment)

    def score(
        self, histories: Histories, items: Tensor, vectors: Lookup, regularise: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Scores `[B, C]` of `vectors(items)`, and the mean of the weighted regularisers."""
        scores, penalty = histories.table.new_empty(items.shape), histories.table.new_zeros(())
        for rows, step in self._tiles(histories.sizes, items.size(1)):
            encoded = self.encode(*histories.take(rows).padded(), items.size(1))
            for start in range(0, items.size(1), step):
                tile = rows, slice(start, start + step)
                matched = self(encoded, vectors(items[tile]))
                scores[tile] = matched.score.to(scores.dtype)
                if regularise:
                    penalty = penalty + self._penalty(encoded, matched) / items.numel()
        return scores, penalty

    def explain(self, histories: Histories, candidates: Tensor) -> Evidence:
        """For one candidate of each history, `[B, d]`."""
        x, mask = histories.padded()
        encoded = self.encode(x, mask, 1)
        _, importance, assignment = self(encoded, candidates.unsqueeze(1))
        event = mask.flatten().cumsum(0) - 1
        cluster = None if assignment is None else assignment[:, 0].argmax(1)[mask]
        return Evidence(importance[..., 0][mask], event[encoded.graphs.edges()[0]], cluster)

    def _penalty(self, histories: Encoded, matched: Matched) -> Tensor:
        settings = self.settings
        weights = [settings.link_weight, settings.entropy_weight, settings.position_weight]
        if matched.assignment is None or not any(weights):
            return histories.x.new_zeros(())
        losses = self.pooling.losses(matched.assignment, histories.graphs, histories.mask)
        return (losses.sum((1, 2)) * losses.new_tensor(weights)).sum()

    def _tiles(self, lengths: Tensor, num_candidates: int) -> Iterator[tuple[Tensor, int]]:
        """Groups of histories of like length, each with how many candidates to take at a time."""
        settings = self.settings
        width = max(
            settings.heads * settings.hidden_channels,
            settings.attention_channels,
            settings.clusters,
        )
        budget, sizes = int(settings.tile_megabytes * 2**18), lengths.tolist()
        order = sorted(range(len(sizes)), key=sizes.__getitem__)
        while order:
            rows = [order.pop()]
            size, padding = sizes[rows[0]], 0
            per_candidate = max(size, settings.clusters) * width
            room = budget // max(per_candidate * num_candidates, size * size)
            while order and len(rows) < room and padding < _PADDING_PER_TILE:
                rows.append(order.pop())
                padding += (size - sizes[rows[-1]]) * (num_candidates + _CANDIDATES_PER_ENCODING)
            yield lengths.new_tensor(rows), max(budget // per_candidate, 1)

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
