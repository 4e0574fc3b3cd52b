"""SURGE's graph construction by metric learning."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.typing import Adj

from pyg_seqrec.errors import InputError
from pyg_seqrec.nn._shapes import check_positive, check_shape, node_mask, without_padding
from pyg_seqrec.ops.adjacency import SparseLayout, spmm, to_adj_t
from pyg_seqrec.ops.similar_pairs import check_size, edge_count, pair_index, pair_mask


class MetricGraph(torch.nn.Module):
    r"""Links the most similar nodes of each graph, as in SURGE (Chang et al., SIGIR 2021).

    `M_ij = mean over heads δ of cos(w_δ ⊙ x_i, w_δ ⊙ x_j)`, and `A_ij = 1` for the `ceil(ε n²)`
    largest entries of the `M` of a graph with `n` nodes.

    Self-loops and entries within 1e-6 of the threshold stay too, so `A` is symmetric and depends
    on neither the order of nodes nor the batch. `edge_weight` is all ones, and its gradient goes
    straight through to those entries of `M`, which is how `w` learns. Large graphs are built in
    row blocks, with no `n × n` matrix. A graph is limited to 100,000 nodes and 200 million edges.

    Args:
        channels: the size of a node's features.
        heads: the number of weighted cosines.
        epsilon: the share of pairs to keep, in `(0, 1]`.

    Shapes:
        - input: `x [N, channels]`, and a sorted `batch [N]`
        - output: `edge_index [2, E]`, ordered by target and then source, and `edge_weight [E]`
    """

    def __init__(self, channels: int, heads: int = 1, epsilon: float = 0.5) -> None:
        super().__init__()
        check_positive(channels=channels, heads=heads)
        if not 0 < epsilon <= 1:
            raise InputError(f"epsilon must be in (0, 1], got {epsilon}")
        self.channels, self.heads, self.epsilon = channels, heads, epsilon
        self.weight = torch.nn.Parameter(torch.empty(heads, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.uniform_(self.weight, 0.5, 1.5)

    @torch.compiler.disable  # the number of edges depends on values
    def forward(self, x: Tensor, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        check_shape("x", x, "N", self.channels)
        sizes = self._checked(_graph_sizes(batch, len(x)))
        z = self._directions(x)
        edge_index = pair_index(z, sizes, self.epsilon)
        return edge_index, _EdgeWeight.apply(z, edge_index)

    @torch.compiler.disable
    def dense(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """The same graphs as `adj [B, n, n]`, for `x [B, n, channels]` from `to_dense_batch`."""
        check_shape("x", x, "B", "n", self.channels)
        mask = node_mask(mask, x)
        if (mask[:, 1:] > mask[:, :-1]).any():
            raise InputError("each graph's padding must come after its nodes")
        sizes = self._checked(mask.sum(1).tolist())
        z = self._directions(without_padding(x, mask))
        keep = torch.from_numpy(pair_mask(z, sizes, self.epsilon)).to(x.device)
        return _DenseWeight.apply(z, keep)

    def adj_t(self, x: Tensor, batch: Tensor | None = None, layout: SparseLayout = "csr") -> Adj:
        """The same graphs as a torch `coo` or `csr` tensor, or a `torch_sparse` `SparseTensor`."""
        edge_index, edge_weight = self(x, batch)
        return to_adj_t(edge_index, edge_weight, len(x), layout)

    def to_batch(self, data: Data, x: Tensor | None = None) -> Batch:
        """The learned graph of each graph in `data`, with `x`, `edge_index` and `edge_weight`.

        Session graphs get a node for each event, in order. `y` is kept if it has a row per graph.

        Args:
            x: the features of the nodes of `data`, such as `embedding(data.x)`; `data.x` if absent.
        """
        x, batch = data.x if x is None else x, data.batch
        check_shape("x", x, data.num_nodes, self.channels)
        if "event_index" in data:
            x = x[data.event_index]
            batch = None if batch is None else batch[data.event_index]
        edge_index, edge_weight = self(x, batch)

        sizes = _graph_sizes(batch, len(x))
        sizes += [0] * (getattr(data, "num_graphs", 1) - len(sizes))
        ptr = torch.tensor([0, *sizes], device=x.device).cumsum(0)
        counts = torch.searchsorted(edge_index[1], ptr).diff().tolist()
        parts = x.split(sizes), edge_index.split(counts, dim=1), edge_weight.split(counts), ptr[:-1]
        graphs = [
            Data(x=nodes, edge_index=edges - first, edge_weight=weight)
            for nodes, edges, weight, first in zip(*parts, strict=True)
        ]
        if isinstance(data.y, Tensor) and data.y.shape[:1] == (len(graphs),):
            for graph, label in zip(graphs, data.y.split(1), strict=True):
                graph.y = label
        return Batch.from_data_list(graphs)

    def _checked(self, sizes: list[int]) -> list[int]:
        largest = max(sizes, default=0)
        check_size(largest, edge_count(largest, self.epsilon))
        return sizes

    def _directions(self, x: Tensor) -> Tensor:
        """Rows whose inner products are `M`, in float32 at least. A zero vector stays zero."""
        z = x.to(torch.promote_types(x.dtype, torch.float32)).unsqueeze(-2) * self.weight
        length = torch.linalg.vector_norm(z, dim=-1, keepdim=True)
        return (z * (self.heads**-0.5 / length.masked_fill(length == 0, torch.inf))).flatten(-2)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, heads={self.heads}, epsilon={self.epsilon})"


def _graph_sizes(batch: Tensor | None, num_nodes: int) -> list[int]:
    if batch is None:
        return [num_nodes]
    check_shape("batch", batch, num_nodes)
    if batch.is_floating_point() or (batch.diff(prepend=batch.new_zeros(1)) < 0).any():
        raise InputError("the `batch` vector must be sorted, and hold graph numbers from 0 up")
    return torch.bincount(batch).tolist()


class _EdgeWeight(torch.autograd.Function):
    """Ones, with the gradient of `z_i · z_j` for each edge of a sorted, symmetric list."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, edge_index: Tensor) -> Tensor:
        ctx.save_for_backward(z, edge_index)
        return z.new_ones(edge_index.size(1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        z, edge_index = ctx.saved_tensors
        both_ways = grad + grad[edge_index[0].argsort(stable=True)]
        return spmm(to_adj_t(edge_index, both_ways, len(z)), z), None


class _DenseWeight(torch.autograd.Function):
    """A mask as numbers, with the gradient of `z_i · z_j` where it is true."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, keep: Tensor) -> Tensor:
        adj = keep.view(torch.uint8).to(z.dtype)  # several times faster than from bool
        ctx.save_for_backward(z, adj)
        return adj

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        z, adj = ctx.saved_tensors
        grad = grad * adj
        return (grad + grad.mT) @ z, None
