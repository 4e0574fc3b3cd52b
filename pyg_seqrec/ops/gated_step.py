"""One step of the gated graph convolution on the CPU, with its own backward pass.

With the GRU's input weights split as `[W_in | W_out]`, a node's input gates are

    W_in [H_in | b_in] [mean_in ‖ 1] + W_out [H_out | b_out] [mean_out ‖ 1]

Nodes without neighbours in a direction (in short sessions, a quarter of them) share one row of
that product, and for many nodes it is cheaper to multiply the two weight matrices first.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_seqrec.ops.adjacency import check_nodes
from pyg_seqrec.ops.gated_kernels import gru_gates, gru_gates_backward, place_edges, spread
from pyg_seqrec.ops.jit import Floats, launch, refuse_second_derivative
from pyg_seqrec.sequences import Ints

# Up to this many multiplications, NumPy's BLAS starts sooner than torch's and wakes no threads.
_SMALL_PRODUCT = 2**18
# Up to this many values, threads save too little to start them, or to compile for them.
_SMALL_INPUT = 2**16


class Neighbours(NamedTuple):
    """What the steps need of a graph; `gated_kernels` describes the arrays."""

    edge_index: Ints
    share: Floats
    row: Ints
    middle: int
    end: int


def neighbours(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> Neighbours:
    edges = np.array(edge_index.numpy(), np.int64, order="C")  # a copy, for the backward pass
    share = np.empty(edges.shape, np.float32)
    share[:] = 1 if edge_weight is None else edge_weight.detach().float().numpy()
    row = np.empty((2, num_nodes), np.int64)
    middle, end = place_edges(edges, share, row)
    if not end:
        check_nodes(edge_index, num_nodes)
    return Neighbours(edges, share, row, middle, end)


def gated_step(
    x: Tensor, graph: Neighbours, h_in: Tensor, h_out: Tensor, bias: Tensor, gru: torch.nn.GRUCell
) -> Tensor:
    """`gru([mean_in(x) h_inᵀ ‖ mean_out(x) h_outᵀ] + bias, x)` for float32 `x`."""
    weights = h_in, h_out, bias, gru.weight_ih, gru.weight_hh, gru.bias_ih, gru.bias_hh
    return _GatedStep.apply(graph, x.contiguous(), *weights)


class _GatedStep(torch.autograd.Function):
    """Works on NumPy views, which cost a tenth of torch's: for one session, that is the time."""

    @staticmethod
    def forward(ctx: Any, graph: Neighbours, *tensors: Tensor) -> Tensor:
        x, h_in, h_out, bias, w_input, w_hidden, *gate_biases = map(Tensor.numpy, tensors)
        n, d = x.shape
        ctx.graph, ctx.chains = graph, []
        ctx.dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        product = partial(_product, ctx.dtype)

        means = np.zeros((graph.end, d + 1), np.float32)
        means[:, d] = 1
        spread(graph.edge_index, graph.share, graph.row, x, means, False)
        h = _empty(2 * d, d + 1)
        h[:d, :d], h[d:, :d], h[:, d] = h_in, h_out, bias

        products = _empty(graph.end + n, 3 * d)
        product(x, w_hidden.T, products[graph.end :])
        for rows, half in _directions(graph, d):
            mean, first, second = means[rows], h[half], w_input[:, half]
            if _weights_first(mean):
                inner = product(second, first)
                product(mean, inner.T, products[rows])
            else:
                inner = product(mean, first.T)
                product(inner, second.T, products[rows])
            ctx.chains.append((mean, first, second, inner))

        gates, out = _empty(n, 4 * d), _empty(n, d)
        _run(gru_gates, x, graph.row, products, tuple(gate_biases), gates, out)
        # Saving `w_input` too lets autograd notice if it is changed in place.
        ctx.save_for_backward(tensors[0], tensors[5], torch.from_numpy(gates), tensors[4])
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("set `fuse = False` on the convolution")
        x, w_hidden, gates = map(Tensor.numpy, ctx.saved_tensors[:3])
        graph, (n, d), product = ctx.graph, x.shape, partial(_product, ctx.dtype)
        to_x, to_products, to_biases = _empty(n, d), _empty(graph.end + n, 3 * d), _empty(2, 3 * d)
        given = x, graph.row, graph.middle, gates, grad.contiguous().numpy()
        _run(gru_gates_backward, *given, to_x, to_products, to_biases)

        to_means, to_h, to_w_input = (
            _empty(graph.end, d),
            _empty(2 * d, d + 1),
            _empty(3 * d, 2 * d),
        )
        for (rows, half), chain in zip(_directions(graph, d), ctx.chains, strict=True):
            mean, first, second, inner = chain
            if _weights_first(mean):
                to_inner = product(to_products[rows].T, mean)
                product(to_products[rows], inner[:, :d], to_means[rows])
                product(second.T, to_inner, to_h[half])
                product(to_inner, first.T, to_w_input[:, half])
            else:
                to_inner = product(to_products[rows], second)
                product(to_inner, first[:, :d], to_means[rows])
                product(to_inner.T, mean, to_h[half])
                product(to_products[rows].T, inner, to_w_input[:, half])
        spread(graph.edge_index, graph.share, graph.row, to_x, to_means, True)
        to_x += product(to_products[graph.end :], w_hidden)
        to_w_hidden = product(to_products[graph.end :].T, x)
        grads = to_x, to_h[:d, :d], to_h[d:, :d], to_h[:, d], to_w_input, to_w_hidden, *to_biases
        return None, *(torch.from_numpy(np.ascontiguousarray(each)) for each in grads)


def _run(kernel: Any, x: Floats, *arguments: Any) -> None:
    if x.size <= _SMALL_INPUT:
        kernel.py_func(1, x, *arguments)  # one turn of its loop over threads
    else:
        launch(kernel, x, *arguments)


def _directions(graph: Neighbours, d: int) -> list[tuple[slice, slice]]:
    """Each direction's rows of the means, and its half of the GRU's input."""
    return [(slice(graph.middle), slice(d)), (slice(graph.middle, graph.end), slice(d, None))]


def _weights_first(means: Floats) -> bool:
    """Multiplying the weights first costs `3d³` and saves `d²` for each row."""
    return len(means) > 3 * means.shape[1]


def _product(
    dtype: torch.dtype | None, left: Floats, right: Floats, out: Floats | None = None
) -> Floats:
    """`left @ right` as float32, multiplied in `dtype` if that is given and can pay."""
    if left.size * right.shape[1] <= _SMALL_PRODUCT:
        return np.matmul(left, right, out=out)
    out = _empty(len(left), right.shape[1]) if out is None else out
    a, b, result = map(torch.from_numpy, (left, right, out))
    if dtype is None:
        torch.mm(a, b, out=result)
    else:
        result.copy_(a.to(dtype) @ b.to(dtype))
    return out


def _empty(rows: int, columns: int) -> Floats:
    return np.empty((rows, columns), np.float32)
