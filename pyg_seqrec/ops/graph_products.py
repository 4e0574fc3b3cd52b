"""SURGE's view of a batch of graphs: one product with the adjacency `A`, in any layout.

Row `i` of `A` holds the weights of the edges into node `i`. Node values are `[B, n, *]`; a sparse
layout numbers node `i` of row `b` as `b * n + i`.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_seqrec.ops.adjacency import SparseLayout, spmm, to_adj_t

MESSAGES = 2**22
"""The most values that an edge list's messages hold at a time."""


class Graphs(ABC):
    """Subclasses give the product; means and attention follow from it."""

    _inverse_degree: Tensor | None = None

    @abstractmethod
    def product(self, x: Tensor) -> Tensor:
        """`A @ x`."""

    @abstractmethod
    def edges(self) -> tuple[Tensor, Tensor]:
        """The `edge_index` and `edge_weight` of `A`."""

    def mean(self, x: Tensor) -> Tensor:
        """The weighted mean over each node's neighbours, or 0 where it has none."""
        if self._inverse_degree is None:
            self._inverse_degree = _inverse(self.product(x.new_ones(x.size(0), x.size(1), 1)))
        return (self.product(x.flatten(2)) * self._inverse_degree).view(x.shape)

    def attend(self, logits: Tensor, values: Tensor, root: Tensor) -> Tensor:
        """`root_i + Σ_j softmax over neighbours j of (logits_j + log A_ij) * values_j`.

        With `g = exp(logits)` the sum is `(A (g * values)) / (A g)`: all `C` candidates share one
        product and nothing is kept for an edge. That needs one shift for all logits, so when they
        are too far apart for it, each neighbourhood gets its own. A compiled graph cannot branch
        on values, and always takes that second way.

        Shapes:
            `logits [B, n, C, H]`, `values [B, n, H, d]`, `root [B, n, d]` → `[B, n, C, H, d]`
        """
        root = root[:, :, None, None]
        if not torch.compiler.is_compiling() and logits.numel():
            low, high = map(float, logits.detach().aminmax())
            # The backward pass squares `1 / (A g)`, so only part of the range is safe.
            if high - low < math.log(torch.finfo(logits.dtype).max) / 2:
                g = (logits - (low + high) / 2).exp().unsqueeze(-1)
                total = self.product(g * values.unsqueeze(2))
                return torch.addcmul(root, total, _inverse(self.product(g)))
        out = _attend_by_edge(*self.edges(), logits.flatten(0, 1), values.flatten(0, 1))
        return root + out.unflatten(0, logits.shape[:2])


class PoolableGraphs(Graphs):
    @abstractmethod
    def link_terms(self, assignment: Tensor) -> tuple[Tensor, Tensor]:
        """`‖A‖² [B]`, and `Sᵀ [B, C, m, n]` times the symmetric part of `A`, as constants."""


class DenseGraphs(PoolableGraphs):
    """`adj [B, n, n]`, which is zero in the rows and columns of padding."""

    def __init__(self, adj: Tensor) -> None:
        self.adj = adj

    def mean(self, x: Tensor) -> Tensor:
        if self.adj.size(1) >= x.shape[2:].numel():
            return super().mean(x)
        shares = self.adj * _inverse(self.adj.sum(2, keepdim=True))  # smaller than the product
        return DenseGraphs(shares).product(x)

    def product(self, x: Tensor) -> Tensor:
        return torch.bmm(self.adj.to(x.dtype), x.flatten(2)).view(x.shape)

    def edges(self) -> tuple[Tensor, Tensor]:
        graph, target, source = self.adj.nonzero().T
        edge_index = torch.stack([source, target]) + graph * self.adj.size(1)
        return edge_index, self.adj[graph, target, source]

    def link_terms(self, assignment: Tensor) -> tuple[Tensor, Tensor]:
        adj = self.adj.detach().to(assignment.dtype)
        linked = assignment.flatten(1, 2) @ (adj + adj.mT).mul_(0.5)
        return adj.square().sum((1, 2)), linked.view_as(assignment)


class AllPairsGraphs(DenseGraphs):
    """Counts zero entries as edges, so that they get gradients and shapes stay fixed."""

    def edges(self) -> tuple[Tensor, Tensor]:
        graphs, size, _ = self.adj.shape
        nodes = torch.arange(graphs * size, device=self.adj.device).view(graphs, size)
        pairs = torch.broadcast_tensors(nodes.unsqueeze(1), nodes.unsqueeze(2))
        return torch.stack(pairs).flatten(1), self.adj.flatten()


class EdgeGraphs(PoolableGraphs):
    """An edge list whose product gathers and scatters. Pooling needs it symmetric, unrepeated."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor) -> None:
        self.edge_index, self.edge_weight = edge_index, edge_weight

    def product(self, x: Tensor) -> Tensor:
        weight = self.edge_weight.unsqueeze(1)
        return _send(self.edge_index, weight, x.flatten(0, 1).flatten(1)).view(x.shape)

    def edges(self) -> tuple[Tensor, Tensor]:
        return self.edge_index, self.edge_weight

    @torch.no_grad()
    def link_terms(self, assignment: Tensor) -> tuple[Tensor, Tensor]:
        graphs, size = assignment.size(0), assignment.size(3)
        squares = self.edge_weight.to(assignment.dtype).square()
        norms = scatter(squares, self.edge_index[1] // size, dim_size=graphs)
        return norms, self.product(assignment.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)


class SparseGraphs(EdgeGraphs):
    """An edge list whose product goes through a sparse matrix."""

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor, num_nodes: int, layout: SparseLayout = "csr"
    ) -> None:
        super().__init__(edge_index, edge_weight)
        self.adj_t = to_adj_t(edge_index, edge_weight, num_nodes, layout)

    def product(self, x: Tensor) -> Tensor:
        return spmm(self.adj_t, x.flatten(0, 1)).view(x.shape)


def _inverse(total: Tensor) -> Tensor:
    """`1 / total`, and 1 for a node with no neighbours, whose sums are all 0."""
    total = total.masked_fill(total == 0, 1)
    scale = total.detach().reciprocal()
    return scale / (total * scale)  # the gradient of a plain reciprocal squares tiny totals


def _send(edge_index: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    """The sum of `weight[e] * x[source of e]` at each target."""
    shape = torch.broadcast_shapes(weight.shape[1:], x.shape[1:])
    dtype = torch.promote_types(x.dtype, torch.float32)  # bfloat16 cannot count past 256
    out, weight = x.new_zeros(x.size(0), *shape, dtype=dtype), weight.to(dtype)
    runs = [(edge_index, weight)]
    if not torch.compiler.is_compiling():  # compiled code never stores the messages
        step = max(MESSAGES // max(shape.numel(), 1), 1)
        runs = list(zip(edge_index.split(step, dim=1), weight.split(step), strict=True))
    for edges, factor in runs:
        messages = factor * x.index_select(0, edges[0])
        out.scatter_add_(0, edges[1].view(-1, *[1] * len(shape)).expand_as(messages), messages)
    return out.to(x.dtype)


def _attend_by_edge(edge_index: Tensor, weight: Tensor, logits: Tensor, values: Tensor) -> Tensor:
    source, target = edge_index
    size, weight = logits.size(0), weight.view(-1, 1, 1)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).index_select(0, source)
    # An edge of weight 0 is no edge, so it must not set its neighbourhood's shift.
    lowest = torch.finfo(logits.dtype).min
    present = logits.detach().masked_fill(weight == 0, lowest)
    shift = scatter(present, target, dim_size=size, reduce="max").index_select(0, target)
    # Only such an edge can pass the shift, and its weight's gradient must stay finite.
    exponent = (logits - shift).masked_fill(shift == lowest, 0).clamp(max=20)
    g = weight.to(logits.dtype) * exponent.exp()
    attention = g * _inverse(scatter(g, target, dim_size=size)).index_select(0, target)
    return _send(edge_index, attention.unsqueeze(-1), values.unsqueeze(1))
