"""The one place that knows the sparse adjacency types.

As in PyG, a sparse adjacency `adj_t` is transposed: row `i` holds the edges into node `i`. It is
a torch COO, CSR or CSC tensor, or a `torch_sparse.SparseTensor`. Gradients reach its values
without an `n × n` matrix, which torch's own sparse products and CSR constructor do make.
"""

import warnings
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import (
    WITH_TORCH_SCATTER,
    WITH_TORCH_SPARSE,
    Adj,
    OptTensor,
    SparseTensor,
    torch_scatter,
)
from torch_geometric.utils import is_sparse

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.csr_product import csr_product

SparseLayout = Literal["coo", "csr", "torch_sparse"]
_INDEX_TYPES = torch.int64, torch.int32
# Up to this many entries, torch-scatter sums rows faster than `csr_product`.
_SEGMENT_ENTRIES = 2**16


def check_adjacency(edge_index: Adj, edge_weight: OptTensor, num_nodes: int) -> None:
    """Refuse an adjacency of the wrong shape or type. It reads no values."""
    if is_sparse(edge_index):
        shape = edge_index.sizes() if isinstance(edge_index, SparseTensor) else edge_index.shape
        if tuple(shape) != (num_nodes, num_nodes):
            raise InputError(
                f"a sparse adjacency must have shape [{num_nodes}, {num_nodes}], got {list(shape)}"
            )
    elif edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.dtype not in _INDEX_TYPES:
        raise InputError(
            "edge_index must be int64 or int32 of shape [2, edges], "
            f"got {edge_index.dtype} {list(edge_index.shape)}"
        )
    elif edge_weight is not None and edge_weight.shape != (edge_index.size(1),):
        raise InputError(
            f"edge_weight must have shape [{edge_index.size(1)}], got {list(edge_weight.shape)}"
        )


def check_nodes(edge_index: Tensor, num_nodes: int) -> None:
    """Refuse edges to nodes that do not exist. Compiled code and devices have torch's checks."""
    if not torch.compiler.is_compiling() and edge_index.is_cpu and edge_index.numel():
        low, high = map(int, edge_index.aminmax())
        if low < 0 or high >= num_nodes:
            raise InputError(
                f"edges must join nodes from 0 to {num_nodes - 1}, got {low} to {high}"
            )


def to_adj_t(
    edge_index: Tensor, edge_weight: OptTensor, num_nodes: int, layout: SparseLayout = "csr"
) -> Adj:
    """The transposed sparse adjacency of these edges. Repeated edges add up."""
    check_adjacency(edge_index, edge_weight, num_nodes)
    check_nodes(edge_index, num_nodes)
    col, row = edge_index.long()
    value = torch.ones(len(row), device=row.device) if edge_weight is None else edge_weight
    key = row * num_nodes + col
    if not bool((key[1:] > key[:-1]).all()):
        key, position = key.unique(return_inverse=True)
        row, col = key // num_nodes, key % num_nodes
        value = value.new_zeros(len(key)).index_add(0, position, value)

    size = (num_nodes, num_nodes)
    if layout == "coo":
        index = torch.stack([row, col])
        return torch.sparse_coo_tensor(
            index, value, size, is_coalesced=True, check_invariants=False
        )
    rowptr = _pointers(row, num_nodes)
    if layout == "csr":
        arrays = rowptr, col.contiguous(), value.contiguous()
        adj_t = _CsrTensor.apply(*arrays)
        if adj_t.requires_grad:
            # Our products send gradients straight to `value`. Through the sparse tensor, each
            # would copy the indices, which can double a training step's time and memory.
            adj_t._learned_arrays = arrays
        return adj_t
    if not WITH_TORCH_SPARSE:
        raise InputError("this layout needs torch-sparse, which the extra `sparse` installs")
    return SparseTensor(row, rowptr, col, value, size, is_sorted=True, trust_data=True)


def to_edges(adj_t: Adj) -> tuple[Tensor, OptTensor]:
    """The `edge_index` and `edge_weight` of a sparse adjacency, ordered by target."""
    rowptr, col, value = _csr(adj_t)
    return torch.stack([col, torch.repeat_interleave(rowptr.diff(), output_size=len(col))]), value


def edge_values(adj_t: Adj) -> OptTensor:
    return _csr(adj_t)[2]


def for_propagate(
    layer: MessagePassing, edge_index: Adj, edge_weight: OptTensor, num_nodes: int
) -> tuple[Adj, OptTensor]:
    """The checked adjacency, as an int64 edge list unless `message_and_aggregate` will take it."""
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    check_adjacency(edge_index, edge_weight, num_nodes)
    if not is_sparse(edge_index):
        return edge_index.long(), edge_weight  # with int32, torch's scatter has a wrong gradient
    if (layer.fuse and not layer.explain) or layer.flow != "source_to_target":
        return edge_index, None
    return to_edges(edge_index)


def transpose(adj_t: Adj) -> Adj:
    """The same graph with every edge reversed."""
    if isinstance(adj_t, SparseTensor):
        return adj_t.t()
    edge_index, value = to_edges(adj_t)
    return to_adj_t(edge_index.flip(0), value, adj_t.size(0))


def degree(adj_t: Adj, dtype: torch.dtype = torch.float32) -> Tensor:
    """The total weight `[n]` of the edges into each node."""
    rowptr, col, value = _csr(adj_t)
    if value is None:
        return rowptr.diff().to(dtype)
    if WITH_TORCH_SCATTER and len(value) <= _SEGMENT_ENTRIES:
        return torch_scatter.segment_csr(value.to(dtype), rowptr)
    ones = value.new_ones(adj_t.size(1), 1, dtype=dtype)
    return csr_product(rowptr, col, value, ones).squeeze(1)


def spmm(adj_t: Adj, x: Tensor) -> Tensor:
    """`adj_t @ x` for `x [n, *]`, in the precision of `x`."""
    if adj_t.size(1) != len(x):
        raise InputError(f"the adjacency has {adj_t.size(1)} columns for {len(x)} nodes")
    return csr_product(*_csr(adj_t), x.flatten(1)).view(adj_t.size(0), *x.shape[1:])


def _csr(adj_t: Adj) -> tuple[Tensor, Tensor, OptTensor]:
    if isinstance(adj_t, SparseTensor):
        return adj_t.csr()
    if adj_t.requires_grad and hasattr(adj_t, "_learned_arrays"):
        return adj_t._learned_arrays
    if adj_t.layout == torch.sparse_csr:
        return adj_t.crow_indices().long(), adj_t.col_indices().long(), adj_t.values()
    adj_t = adj_t.to_sparse_coo().coalesce()
    row, col = adj_t.indices()
    return _pointers(row, adj_t.size(0)), col, adj_t.values()


def _pointers(row: Tensor, num_rows: int) -> Tensor:
    return torch.searchsorted(row.contiguous(), torch.arange(num_rows + 1, device=row.device))


class _CsrTensor(torch.autograd.Function):
    """`torch.sparse_csr_tensor`, whose own backward pass goes through a dense matrix."""

    @staticmethod
    def forward(ctx: Any, rowptr: Tensor, col: Tensor, value: Tensor) -> Tensor:
        size = (len(rowptr) - 1,) * 2
        with warnings.catch_warnings(action="ignore"):  # torch calls CSR support beta
            adj_t = torch.sparse_csr_tensor(rowptr, col, value, size, check_invariants=False)
        ctx.save_for_backward(adj_t)
        return adj_t

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        (adj_t,) = ctx.saved_tensors
        same_entries = (
            grad.layout == torch.sparse_csr
            and torch.equal(grad.crow_indices(), adj_t.crow_indices())
            and torch.equal(grad.col_indices(), adj_t.col_indices())
        )
        return None, None, (grad if same_entries else grad.to_dense().sparse_mask(adj_t)).values()
