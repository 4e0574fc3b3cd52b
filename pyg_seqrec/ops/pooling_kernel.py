"""SURGE's fusion and pooling with their gradients, fused for training on a CPU.

A history's nodes fill the lanes, so a matrix is `[rows, groups]` of vectors and a candidate's work
stays in the cache. The layers define the equations, and the tests hold this to them.

For each candidate, `saved` has the rows `h' (d)`, `γ (1)`, `S (m)`, `W_p h' (m)` and its means (m).
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from pyg_seqrec.ops.jit import kernel
from pyg_seqrec.ops.lanes import (
    SLOPE,
    WIDTH,
    Vectors,
    as_vectors,
    filled,
    is_above,
    lane_sum,
    leaky_relu,
    multiply,
    routine,
    softmax,
)


class Inputs(NamedTuple):
    """float32 arrays whose last axis is the padded nodes; or their gradients."""

    adj: Any
    """`[B, n, N]`, symmetric, of zeros and ones, with self-loops."""
    values: Any
    """`[B, d, N]`"""
    roots: Any
    """`[B, d, N]`"""
    weights: Any
    """`g [B, C, N]`. The gradient is that of `log g`."""
    importance: Any
    """`γ [B, C, N]`"""
    projection: Any
    """`W_p [m, d]`. The gradient is `[threads, m, d, WIDTH]`, yet to be summed."""


def scratch_rows(nodes: int, channels: int, clusters: int) -> int:
    return 5 + 2 * nodes + 3 * (channels + clusters + 2) + max(nodes, channels, clusters)


@kernel(parallel=True)
def pool_forward(threads, given, sizes, saved, pooled, scratch):  # type: ignore[no-untyped-def]
    """Write `[γ; S] [h'; γ]ᵀ` to `pooled [B, C, 1 + m, d + 1]`."""
    for thread in numba.prange(threads):
        for b in range(np.int64(thread), len(sizes), threads):
            _forward(given, b, sizes[b], saved[b], pooled[b], scratch[thread])


@kernel(parallel=True)
def pool_backward(threads, given, sizes, saved, of_pooled, of_s, grads, scratch):  # type: ignore[no-untyped-def]
    """Add to `grads`, from the gradients of `pooled` and of `S [B, C, m, N]`."""
    for thread in numba.prange(threads):
        for b in range(np.int64(thread), len(sizes), threads):
            upstream, own = (of_pooled[b], of_s[b]), (grads.projection[thread], scratch[thread])
            _backward(given, b, sizes[b], saved[b], upstream, grads, own)


@routine
def _forward(given: Inputs, b: int, n: int, saved: Any, pooled: Any, scratch: Any) -> None:
    m, d = given.projection.shape
    adj, roots, work = _lanes(given.adj[b], n)[:n], _lanes(given.roots[b], n), _lanes(scratch, n)
    real, inverse_degree, inverse, attention = work[0], work[1], work[2], work[5 : 5 + n]
    sums, groups = as_vectors(scratch.reshape(-1, WIDTH))[-d - 1 :], adj.shape[1]
    _degrees(adj, real, inverse_degree)
    for c in range(len(saved)):
        rows = _lanes(saved[c], n)
        fused, assignment = rows[:d], rows[d + 1 : d + 1 + m]
        projected, means = rows[d + 1 + m : d + 1 + 2 * m], rows[d + 1 + 2 * m :]
        _attend(adj, given.weights[b, c], real, attention, inverse)
        _product(given.values[b, :, :n], attention, fused)
        importance = _lanes(given.importance[b], n)[c]
        for g in range(groups):
            rows[d, g] = importance[g]
            for k in range(d):
                fused[k, g] = leaky_relu(fused[k, g] + roots[k, g])
        _product(given.projection, fused, projected)
        _product(saved[c, d + 1 + m : d + 1 + 2 * m, :n], adj, means)
        for g in range(groups):
            for k in range(m):
                assignment[k, g] = means[k, g] = means[k, g] * inverse_degree[g]
            softmax(assignment[:, g])
            for k in range(m):
                assignment[k, g] = assignment[k, g] * real[g]
        for row in range(m + 1):
            multiply(rows[: d + 1], rows[d + row], sums)
            for k in range(d + 1):
                pooled[c, row, k] = lane_sum(sums[k])


@routine
def _backward(
    given: Inputs, b: int, n: int, saved: Any, upstream: Any, grads: Inputs, own: Any
) -> None:
    (m, d), (of_pooled, of_s), scratch = given.projection.shape, upstream, own[1]
    adj, work, of_projection = _lanes(given.adj[b], n)[:n], _lanes(scratch, n), as_vectors(own[0])
    real, inverse_degree, inverse, shift = work[0], work[1], work[2], work[3]
    attention, of_attention, first = work[5 : 5 + n], work[5 + n : 5 + 2 * n], 5 + 2 * n
    of_fused, of_left = work[first : first + d + 1], work[first + d + 1 : first + d + m + 2]
    of_means, of_projected = of_left[1:], work[first + d + m + 2 : first + d + 2 * m + 2]
    spare = work[first + d + 2 * m + 2 :]
    of_adj, of_values = _lanes(grads.adj[b], n), _lanes(grads.values[b], n)
    of_roots, groups = _lanes(grads.roots[b], n), adj.shape[1]
    _degrees(adj, real, inverse_degree)
    for c in range(len(saved)):
        rows, weights = _lanes(saved[c], n), given.weights[b, c]
        fused, assignment, means = rows[:d], rows[d + 1 : d + 1 + m], rows[d + 1 + 2 * m :]

        _product(of_pooled[c], rows[: d + 1], of_left)
        _product(of_pooled[c].T, rows[d : d + 1 + m], of_fused)
        of_importance, direct = _lanes(grads.importance[b], n)[c], _lanes(of_s[c], n)
        for g in range(groups):
            of_importance[g] = of_left[0, g] + of_fused[d, g]
            inner = total = filled(0.0)
            for k in range(m):
                of_means[k, g] += direct[k, g]
                inner += of_means[k, g] * assignment[k, g]
            for k in range(m):
                of_means[k, g] = (of_means[k, g] - inner) * assignment[k, g] * inverse_degree[g]
                total += of_means[k, g] * means[k, g]
            shift[g] = total

        _product(scratch[first + d + 2 : first + d + 2 + m, :n], adj, of_projected)
        _product(saved[c, d + 1 + m : d + 1 + 2 * m, :n].T, of_means, spare[:n])
        for j in range(n):
            for g in range(groups):
                of_adj[j, g] += spare[j, g] - shift[g]
        for k in range(m):
            multiply(fused, of_projected[k], spare[:d, 0])
            for channel in range(d):
                of_projection[k, channel] += spare[channel, 0]
        _product(given.projection.T, of_projected, spare[:d])
        for k in range(d):
            for g in range(groups):
                slope = SLOPE + (1 - SLOPE) * is_above(fused[k, g], 0.0)
                of_fused[k, g] = (of_fused[k, g] + spare[k, g]) * slope
                of_roots[k, g] += of_fused[k, g]

        _attend(adj, weights, real, attention, inverse)
        _product(given.values[b, :, :n].T, of_fused[:d], of_attention)
        for g in range(groups):
            total = filled(0.0)
            for j in range(n):
                total += attention[j, g] * of_attention[j, g]
            shift[g] = total
        for j in range(n):
            total = filled(0.0)
            for g in range(groups):
                of_edge = (of_attention[j, g] - shift[g]) * (inverse[g] * weights[j])
                of_adj[j, g] += of_edge
                total += of_edge * adj[j, g]
            grads.weights[b, c, j] = lane_sum(total)

        sources = _lanes(given.weights[b], n)[c]
        for i in range(n):  # the transposed attention
            for g in range(groups):
                attention[i, g] = adj[i, g] * (sources[g] * scratch[2, i])
        _product(scratch[first : first + d, :n], attention, spare[:d])
        for k in range(d):
            for g in range(groups):
                of_values[k, g] += spare[k, g]


@routine(_nrt=True)
def _lanes(rows: Any, nodes: int) -> Vectors:
    return as_vectors(rows.reshape(len(rows), -1, WIDTH))[:, : -(-nodes // WIDTH)]


@routine
def _product(matrix: Any, x: Vectors, out: Vectors) -> None:
    for g in range(x.shape[1]):
        multiply(matrix, x[:, g], out[:, g])


@routine
def _degrees(adj: Vectors, real: Vectors, inverse: Vectors) -> None:
    for g in range(adj.shape[1]):
        degree = filled(0.0)
        for j in range(len(adj)):
            degree += adj[j, g]
        real[g] = is_above(degree, 0.0)
        inverse[g] = 1 / (degree + (1 - real[g]))


@routine
def _attend(adj: Vectors, weights: Any, real: Vectors, out: Vectors, inverse: Vectors) -> None:
    """`out[j]` gets the attention that each node pays to `j`, and `inverse` its normaliser."""
    for g in range(adj.shape[1]):
        total = 1 - real[g]
        for j in range(len(adj)):
            total += adj[j, g] * weights[j]
        inverse[g] = scale = 1 / total
        for j in range(len(adj)):
            out[j, g] = adj[j, g] * (weights[j] * scale)
