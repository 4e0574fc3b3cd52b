"""The CPU kernels of the gated step: all the work between its matrix products.

Direction 0 is incoming and 1 outgoing. `row[direction, node]` is the row of the node's neighbour
mean. The nodes with no neighbours in a direction share that direction's first row.
"""

from typing import Any

import numba
import numpy as np

from pyg_seqrec.ops.jit import Floats, exp_of_negative, kernel
from pyg_seqrec.sequences import Ints

_ONE = np.float32(1)


@kernel
def place_edges(edge_index: Ints, share: Floats, row: Ints) -> tuple[int, int]:
    """Fill `row`, and divide the weights `share [2, edges]` by their receivers' totals.

    Returns where each direction's rows end, or zeros if an edge names no node.
    """
    middle = end = 0
    for direction in range(2):
        middle, end = end, end + 1
        row[direction] = middle
        receivers = edge_index[1 - direction]
        totals = np.zeros(row.shape[1])
        for edge, node in enumerate(receivers):
            if not 0 <= node < len(totals):
                return 0, 0
            totals[node] += share[direction, edge]
            if row[direction, node] == middle:
                row[direction, node] = end
                end += 1
        for edge, node in enumerate(receivers):
            if totals[node] != 0:
                share[direction, edge] /= totals[node]
    return middle, end


@kernel
def spread(
    edge_index: Ints, share: Floats, row: Ints, x: Floats, means: Floats, backward: bool
) -> None:
    """Add the nodes `x` into their neighbours' `means` or, backward, the means into `x`."""
    for direction in range(2):
        for edge in range(edge_index.shape[1]):
            node = x[edge_index[direction, edge]]
            mean = means[row[direction, edge_index[1 - direction, edge]]]
            source, target = (mean, node) if backward else (node, mean)
            weight = share[direction, edge]
            for c in range(len(node)):
                target[c] += weight * source[c]


@numba.njit(cache=True, error_model="numpy")
def _sigmoid(x: np.float32) -> np.float32:
    small = exp_of_negative(-abs(x))
    return (_ONE if x >= 0 else small) / (_ONE + small)


@numba.njit(cache=True, error_model="numpy")
def _tanh(x: np.float32) -> np.float32:
    small = exp_of_negative(np.float32(-2) * abs(x))
    return np.copysign((_ONE - small) / (_ONE + small), x)


@kernel(parallel=True)
def gru_gates(
    threads: int, x: Floats, row: Ints, products: Floats, biases: Any, gates: Floats, out: Floats
) -> None:
    """The pointwise part of `GRUCell`. `products` has a row for each mean, then for each node.

    Leaves each node's reset gate, update gate, hidden term and new state side by side in `gates`.
    """
    for thread in numba.prange(threads):
        low, high = len(x) * thread // threads, len(x) * (thread + 1) // threads
        _gates(low, high, x, row, products, biases, gates, out)


@kernel
def _gates(
    low: int,
    high: int,
    x: Floats,
    row: Ints,
    products: Floats,
    biases: Any,
    gates: Floats,
    out: Floats,
) -> None:
    (nodes, d), (input_bias, hidden_bias) = x.shape, biases
    given = np.empty(3 * d, dtype=np.float32)
    given_new = given[2 * d :]
    for i in range(low, high):
        incoming, outgoing = products[row[0, i]], products[row[1, i]]
        hidden, gate = products[len(products) - nodes + i], gates[i]
        reset, update, kept, new = gate[:d], gate[d:], gate[2 * d :], gate[3 * d :]
        for c in range(3 * d):
            given[c] = incoming[c] + outgoing[c] + input_bias[c]
        for c in range(3 * d):
            gate[c] = hidden[c] + hidden_bias[c]
        for c in range(2 * d):
            gate[c] = _sigmoid(given[c] + gate[c])
        for c in range(d):
            new[c] = _tanh(given_new[c] + reset[c] * kept[c])
        old, result = x[i], out[i]
        for c in range(d):
            result[c] = new[c] + update[c] * (old[c] - new[c])


@kernel(parallel=True)
def gru_gates_backward(
    threads: int,
    x: Floats,
    row: Ints,
    middle: int,
    gates: Floats,
    grad: Floats,
    to_x: Floats,
    to_products: Floats,
    to_biases: Floats,
) -> None:
    """The gradients of `gru_gates`; the outgoing direction's rows start at `middle`."""
    # Each thread's part of the two shared rows and of the two biases.
    sums = np.empty((threads, 4, to_products.shape[1]), dtype=np.float32)
    for thread in numba.prange(threads):
        low, high = len(x) * thread // threads, len(x) * (thread + 1) // threads
        _gates_backward(low, high, x, row, middle, gates, grad, to_x, to_products, sums[thread])
    _collect(sums, middle, to_products, to_biases)


@kernel
def _gates_backward(
    low: int,
    high: int,
    x: Floats,
    row: Ints,
    middle: int,
    gates: Floats,
    grad: Floats,
    to_x: Floats,
    to_products: Floats,
    sums: Floats,
) -> None:
    nodes, d = x.shape
    given = np.empty(3 * d, dtype=np.float32)
    to_update, to_new = given[d:], given[2 * d :]
    sums[:] = 0
    for i in range(low, high):
        hidden, gate = to_products[len(to_products) - nodes + i], gates[i]
        reset, update, kept, new = gate[:d], gate[d:], gate[2 * d :], gate[3 * d :]
        old, to_old, to_result, to_kept = x[i], to_x[i], grad[i], hidden[2 * d :]
        for c in range(d):
            to_old[c] = to_result[c] * update[c]
        for c in range(d):
            to_update[c] = to_old[c] * (_ONE - update[c]) * (old[c] - new[c])
        for c in range(d):
            to_new[c] = to_result[c] * (_ONE - update[c]) * (_ONE - new[c] * new[c])
        for c in range(d):
            to_kept[c] = to_new[c] * reset[c]
        for c in range(d):
            given[c] = to_kept[c] * (_ONE - reset[c]) * kept[c]
        _copy(hidden[: 2 * d], given)
        for direction in range(2):
            if row[direction, i] == direction * middle:
                _add(sums[direction], given)
            else:
                _copy(to_products[row[direction, i]], given)
        _add(sums[2], given)
        _add(sums[3], hidden)


@kernel
def _collect(sums: Floats, middle: int, to_products: Floats, to_biases: Floats) -> None:
    targets = to_products[0], to_products[middle], to_biases[0], to_biases[1]
    for number, target in enumerate(targets):
        _copy(target, sums[0, number])
        for thread in range(1, len(sums)):
            _add(target, sums[thread, number])


# These loops vectorise, and compile far sooner than numba's array assignments.


@kernel
def _add(target: Floats, source: Floats) -> None:
    for c in range(len(target)):
        target[c] += source[c]


@kernel
def _copy(target: Floats, source: Floats) -> None:
    for c in range(len(target)):
        target[c] = source[c]
