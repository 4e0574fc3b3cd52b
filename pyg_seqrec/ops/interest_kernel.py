"""SURGE's work for each candidate, fused for scoring on a CPU.

Sixteen candidates fill the lanes of a vector and go from the query score to the last AUGRU step
without leaving the cache. The layers define the equations, and the tests hold this to them.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from pyg_seqrec.ops.augru_steps import gru_gates
from pyg_seqrec.ops.jit import kernel
from pyg_seqrec.ops.lanes import (
    BLOCK,
    MAX_SPREAD,
    Vectors,
    as_vectors,
    exp,
    filled,
    larger,
    leaky_relu,
    multiply,
    routine,
    smaller,
    softmax,
)


class Weights(NamedTuple):
    """float32 arrays. `merge` and `pool` have no rows in a model without those steps."""

    of_candidate: Any
    of_product: Any
    attention_out: Any
    merge: Any
    pool: Any
    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any


class Nodes(NamedTuple):
    """float32 arrays `[B, n, *]`, and the edges into node `b * n + i` as numbers below `n`."""

    x: Any
    keys: Any
    key_terms: Any
    values: Any
    cluster_score: Any
    sizes: Any
    rowptr: Any
    sources: Any


def scratch_rows(channels: int, heads: int, clusters: int) -> int:
    """How many vectors for each node a thread needs."""
    return (heads + (heads > 1)) * channels + 2 * clusters + heads + BLOCK + 1


@kernel(parallel=True)
def match_candidates(threads, weights, nodes, candidates, beta, states, by_node, by_channel):  # type: ignore[no-untyped-def]
    """Write `h_s` and `h_g` to `states`, and replace the bias on `β` in `beta` with `γ`.

    Shapes, with candidates in `G` groups of `WIDTH`:
        `candidates [B, G, d, WIDTH]`, `beta [B, G, n, WIDTH]`, `states [B, G, 2, d, WIDTH]`.
        The last two arguments are each thread's scratch space.
    """
    groups = candidates.shape[1]
    for thread in numba.prange(threads):
        for task in range(np.int64(thread), len(candidates) * groups, threads):
            b, group = divmod(task, groups)
            scratch = by_node[thread], by_channel[thread]
            _match(
                weights, nodes, b, candidates[b, group], beta[b, group], states[b, group], scratch
            )


@routine
def _match(
    w: Weights, nodes: Nodes, b: int, target: Any, beta: Any, out: Any, scratch: Any
) -> None:
    n, (heads, d), m = nodes.sizes[b], nodes.values.shape[2:], len(w.pool)
    rows, work = as_vectors(scratch[0])[:, :n], as_vectors(scratch[1])
    gamma, states = as_vectors(beta)[:n], as_vectors(out)
    rowptr = nodes.rowptr[b * nodes.x.shape[1] :]
    fused, rest = rows[: heads * d], rows[heads * d :]
    logits, rest = rest[:heads], rest[heads:]

    _query_score(w, nodes, b, as_vectors(target), gamma, logits, work)
    softmax(gamma)
    for head in range(heads):
        _fuse(nodes, b, head, rowptr, logits[head], fused[head * d : (head + 1) * d], rest)
    if len(w.merge):
        for i in range(n):
            multiply(w.merge, fused[:, i], rest[:d, i])
        fused, rest = rest[:d], rest[d:]
    multiply(fused, gamma, states[1])
    if m:
        raw, assignment = rest[:m], rest[m : 2 * m]
        for i in range(n):
            multiply(w.pool, fused[:, i], raw[:, i])
        for first in range(0, m, BLOCK):
            block = slice(first, first + BLOCK)
            _neighbour_sums(rowptr, nodes.sources, raw[block], assignment[block])
        for i in range(n):
            softmax(assignment[:, i], 1 / (rowptr[i + 1] - rowptr[i]))
        _evolve(w, assignment, fused, gamma, states[0], work)


@routine
def _query_score(
    w: Weights, nodes: Nodes, b: int, target: Vectors, beta: Vectors, logits: Vectors, work: Vectors
) -> None:
    """Add the mean `β` to the bias in `beta`, and write `α + β` to `logits [heads, n]`."""
    product, hidden, of_target = work[0], work[1], work[2]
    multiply(w.of_candidate, target, of_target)
    for j in range(len(beta)):
        for k in range(len(target)):
            product[k] = nodes.keys[b, j, k] * target[k]
        multiply(w.of_product, product, hidden)
        bias, total = beta[j], filled(0.0)
        for head in range(len(logits)):
            score = bias
            for k in range(len(w.of_product)):
                value = hidden[k] + of_target[k] + nodes.key_terms[b, j, k]
                score += w.attention_out[head, k] * leaky_relu(value)
            logits[head, j] = score + nodes.cluster_score[b, j, head]
            total += score
        beta[j] = total * (1 / len(logits))


@routine
def _fuse(
    nodes: Nodes, b: int, head: int, rowptr: Any, g: Vectors, out: Vectors, spare: Vectors
) -> None:
    """One head's `h' [d, n]` from its logits `g`. Logits too far apart give NaN."""
    n, high, low = len(g), g[0], g[0]
    for j in range(n):
        high, low = larger(high, g[j]), smaller(low, g[j])
    excess = larger(high - low - MAX_SPREAD, 0.0) * 1e30 * 1e30  # infinite unless 0
    for j in range(n):
        g[j] = exp(g[j] - high) + (excess - excess)
    inverse, weighted = spare[0], spare[1 : BLOCK + 1]
    for j in range(n):
        weighted[0, j] = g[j]
    _neighbour_sums(rowptr, nodes.sources, weighted[:1], spare[:1])
    for i in range(n):
        inverse[i] = 1 / inverse[i]
    for first in range(0, len(out), BLOCK):
        sums = out[first : first + BLOCK]
        for k in range(len(sums)):
            for j in range(n):
                weighted[k, j] = nodes.values[b, j, head, first + k] * g[j]
        _neighbour_sums(rowptr, nodes.sources, weighted[: len(sums)], sums)
        for k in range(len(sums)):
            for i in range(n):
                sums[k, i] = leaky_relu(sums[k, i] * inverse[i] + nodes.x[b, i, first + k])


@routine
def _neighbour_sums(rowptr: Any, sources: Any, x: Vectors, out: Vectors) -> None:
    """`A` times each of at most `BLOCK` rows of `x [*, n]`."""
    last = len(x) - 1
    k1, k2, k3 = min(1, last), min(2, last), min(3, last)
    for i in range(x.shape[1]):
        s0 = s1 = s2 = s3 = s4 = filled(0.0)
        for edge in range(rowptr[i], rowptr[i + 1]):
            j = sources[edge]
            s0, s1, s2 = s0 + x[0, j], s1 + x[k1, j], s2 + x[k2, j]
            s3, s4 = s3 + x[k3, j], s4 + x[last, j]
        out[0, i], out[k1, i], out[k2, i], out[k3, i], out[last, i] = s0, s1, s2, s3, s4


@routine
def _evolve(
    w: Weights, assignment: Vectors, fused: Vectors, gamma: Vectors, h: Vectors, work: Vectors
) -> None:
    """Pool a block of clusters at a time, and take their AUGRU steps."""
    d, of_x, of_h, shares, pooled = len(h), work[0], work[1], work[2], work[3:]
    h[:] = filled(0.0)
    for first in range(0, len(assignment), BLOCK):
        block = assignment[first : first + BLOCK]
        multiply(block, gamma, shares)
        for k in range(d):
            multiply(block, fused[k], pooled[:, k])
        for cluster in range(len(block)):
            multiply(w.weight_ih, pooled[cluster], of_x)
            if first + cluster:
                multiply(w.weight_hh, h, of_h)
            else:
                of_h[:] = filled(0.0)
            for k in range(3 * d):
                of_x[k], of_h[k] = of_x[k] + w.bias_ih[k], of_h[k] + w.bias_hh[k]
            for k in range(d):
                z, n = d + k, 2 * d + k
                _, update, new = gru_gates(of_x[k] + of_h[k], of_x[z] + of_h[z], of_x[n], of_h[n])
                h[k] += shares[cluster] * update * (new - h[k])
