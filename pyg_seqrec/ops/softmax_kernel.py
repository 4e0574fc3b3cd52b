"""The CPU kernel of the target cross-entropy: all the work between the matrix products."""

import numba
import numpy as np

from pyg_seqrec.ops.jit import Floats, exp_of_negative, kernel
from pyg_seqrec.sequences import Ints

_SKIPPED = -1e30  # finite, so that a tile of nothing else gives no NaN


@numba.njit(cache=True, fastmath=True)
def _largest(values: Floats) -> np.float32:
    # Eight running maxima, since LLVM will not vectorise a single one.
    whole = len(values) // 8 * 8
    lanes = np.full(8, values[0])
    for block in values[:whole].reshape(-1, 8):
        for lane in range(8):
            lanes[lane] = max(lanes[lane], block[lane])
    largest = lanes.max()
    for value in values[whole:]:
        largest = max(largest, value)
    return largest


@kernel
def _attend(values: Floats, keys: Floats, key_bias: Floats, work: Floats) -> None:
    """Score one graph. Its first node's logit is 0, so `keys` has a row less than `values`.

    Leaves the scores, the softmax's denominators and the first node's numerators in `work`, and
    the other nodes' numerators in `keys`.
    """
    scores, totals, first, shifts = work[0], work[1], work[2], work[3]
    columns = len(scores)
    shifts[:] = 0
    for node in range(len(keys)):
        logits, bias = keys[node], key_bias[node]
        for c in range(columns):
            shifts[c] = max(shifts[c], logits[c] + bias)
    row = values[0]
    for c in range(columns):
        first[c] = totals[c] = exp_of_negative(-shifts[c])
    for c in range(columns):
        scores[c] = first[c] * row[c]
    for node in range(len(keys)):
        logits, bias, row = keys[node], key_bias[node], values[node + 1]
        for c in range(columns):
            logits[c] = exp_of_negative(logits[c] + bias - shifts[c])
        for c in range(columns):
            totals[c] += logits[c]
            scores[c] += logits[c] * row[c]
    for c in range(columns):
        scores[c] /= totals[c]


@kernel
def _attend_backward(values: Floats, keys: Floats, work: Floats, grad: Floats) -> None:
    """Overwrite what `_attend` left in `values` and `keys` with their gradients."""
    scores, totals, first = work[0], work[1], work[2]
    columns = len(scores)
    for c in range(columns):
        grad[c] /= totals[c]
    row = values[0]
    for c in range(columns):
        row[c] = grad[c] * first[c]
    for node in range(len(keys)):
        weights, row = keys[node], values[node + 1]
        for c in range(columns):
            share = grad[c] * weights[c]
            weights[c] = share * (row[c] - scores[c])
            row[c] = share


@kernel
def _exponentiate(logits: Floats, shift: np.float32) -> np.float32:
    total = np.float32(0)
    for c in range(len(logits)):
        logits[c] = exp_of_negative(logits[c] - shift)
        total += logits[c]
    return total


@kernel(parallel=True)
def cross_entropy_tile(
    threads: int,
    products: Floats,
    key_bias: Floats,
    ptr: Ints,
    column_bias: Floats,
    labels: Ints,
    skipped: Ints,
    skipped_ptr: Ints,
    log_totals: Floats,
    label_scores: Floats,
    accumulate: bool,
    differentiate: bool,
) -> None:
    """One tile of `products`: a row for each value, then one for each key that remains.

    `accumulate` adds the tile to `log_totals` and `label_scores`. `differentiate` needs complete
    `log_totals`, and overwrites `products` with the gradient of the summed loss. A graph's
    softmax leaves out its `skipped` columns.
    """
    nodes, columns = ptr[-1], products.shape[1]
    for thread in numba.prange(threads):
        work = np.empty((4, columns), dtype=np.float32)
        logits = np.empty(columns, dtype=np.float32)
        for graph in range(thread, len(ptr) - 1, threads):
            low, high = ptr[graph] - graph, ptr[graph + 1] - graph - 1
            values = products[ptr[graph] : ptr[graph + 1]]
            keys = products[nodes + low : nodes + high]
            _attend(values, keys, key_bias[low:high], work)

            scores, label = work[0], labels[graph]
            for c in range(columns):
                logits[c] = scores[c] + column_bias[c]
            if 0 <= label < columns:
                logits[label] = label_scores[graph] = scores[label]
            for c in skipped[skipped_ptr[graph] : skipped_ptr[graph + 1]]:
                if 0 <= c < columns:
                    logits[c] = _SKIPPED
            shift = _largest(logits) if accumulate else log_totals[graph]
            total = _exponentiate(logits, shift)
            if accumulate:
                log_totals[graph] = np.logaddexp(log_totals[graph], shift + np.log(total))
            if differentiate:
                scale = np.exp(shift - log_totals[graph])
                for c in range(columns):
                    logits[c] *= scale
                if 0 <= label < columns:
                    logits[label] -= 1
                _attend_backward(values, keys, work, logits)
