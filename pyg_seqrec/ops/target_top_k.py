"""Exact top-k of the target score, pruned by the bound `score(t) <= max_i e_t·u_i`."""

import numba
import numpy as np
import torch
from torch import Tensor

from pyg_seqrec.ops.heap import Barred, barred_of, empty_heaps, offer, sorted_heaps
from pyg_seqrec.ops.jit import Floats, has_kernels, kernel, launch, scratch
from pyg_seqrec.ops.ranking import ItemFilter, TopK, top_k_of_tiles
from pyg_seqrec.ops.target_scores import Queries, score_tiles, tiles
from pyg_seqrec.sequences import Ints

_STRETCH = 64
_FEW_ROWS = 16  # up to here, BLAS spends longer repacking the table than multiplying


@torch.no_grad()
def target_top_k(
    queries: Queries,
    table: Tensor,
    k: int,
    item_filter: ItemFilter,
    tile_size: int | None = None,
) -> TopK:
    """The `k` best rows of `table [num_items, channels]` for each graph.

    One product gives each item's bound. Only an item whose bound passes the k-th best score so
    far is scored. Other devices and types score every tile.
    """
    values, keys, log_counts = (part.to(table.dtype).contiguous() for part in queries[:3])
    queries = Queries(values, keys, log_counts, queries.batch, queries.ptr)
    if not has_kernels(table):
        return top_k_of_tiles(score_tiles(queries, table, tile_size), k, item_filter)
    table = table.contiguous()
    barred = barred_of(item_filter, queries.num_graphs)
    heaps = empty_heaps(queries.num_graphs, k)
    for tile in tiles(len(table), len(keys), tile_size):
        products = scratch(len(keys), tile.stop - tile.start)
        if len(values) <= _FEW_ROWS:
            launch(_multiply_few, values, table[tile], products)
        else:
            torch.mm(values, table[tile].T, out=products)
        launch(
            _scan_tile,
            *(products, keys, queries.log_counts, queries.ptr, table, tile.start, barred, *heaps),
        )
    return sorted_heaps(*heaps)


@kernel(parallel=True)
def _multiply_few(threads: int, rows: Floats, table: Floats, out: Floats) -> None:
    """`rows @ table.T` in one pass over the table, four rows at a time."""
    last = len(rows) - 1
    for column in numba.prange(len(table)):
        for a in range(0, len(rows), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for channel in range(table.shape[1]):
                entry = table[column, channel]
                sum_a += entry * rows[a, channel]
                sum_b += entry * rows[b, channel]
                sum_c += entry * rows[c, channel]
                sum_d += entry * rows[d, channel]
            out[a, column], out[b, column] = sum_a, sum_b
            out[c, column], out[d, column] = sum_c, sum_d


@kernel
def _score(values: Floats, keys: Floats, log_counts: Floats, item: Floats) -> np.float32:
    """The score of one item, by a softmax that keeps a running maximum."""
    if len(values) == 1:
        return values[0]
    shift, total, score = np.float32(-np.inf), np.float32(0), np.float32(0)
    for node in range(len(values)):
        logit, key = log_counts[node], keys[node]
        for channel in range(len(item)):
            logit += key[channel] * item[channel]
        if logit > shift:
            decay = np.exp(shift - logit)
            shift, total, score = logit, total * decay + np.float32(1), score * decay + values[node]
        else:
            weight = np.exp(logit - shift)
            total, score = total + weight, score + weight * values[node]
    return score / total


@kernel
def _bound(values: Floats, bounds: Floats) -> None:
    """The largest value of each column, or NaN if it has one."""
    row = values[0]
    for c in range(len(bounds)):
        bounds[c] = row[c]
    for node in range(1, len(values)):
        row = values[node]
        for c in range(len(bounds)):
            bounds[c] = row[c] if (row[c] > bounds[c]) | (row[c] != row[c]) else bounds[c]


@kernel
def _any_passes(bounds: Floats, threshold: float) -> bool:
    passes = False
    for c in range(len(bounds)):
        passes |= not bounds[c] <= threshold
    return passes


@kernel(parallel=True)
def _scan_tile(
    threads: int,
    products: Floats,
    keys: Floats,
    log_counts: Floats,
    ptr: Ints,
    table: Floats,
    start: int,
    barred: Barred,
    best_scores: Floats,
    best_items: Ints,
) -> None:
    columns = products.shape[1]
    excluded, excluded_ptr, allowed = barred
    for thread in numba.prange(threads):
        bounds = np.empty(columns, dtype=np.float32)
        for graph in range(thread, len(ptr) - 1, threads):
            low, high = ptr[graph], ptr[graph + 1]
            _bound(products[low:high], bounds)
            for item in excluded[excluded_ptr[graph] : excluded_ptr[graph + 1]]:
                if 0 <= item - start < columns:
                    bounds[item - start] = -np.inf
            scores, items = best_scores[graph], best_items[graph]
            for stretch in range(0, columns, _STRETCH):
                if not _any_passes(bounds[stretch : stretch + _STRETCH], scores[0]):
                    continue
                for c in range(stretch, min(stretch + _STRETCH, columns)):
                    item = start + c
                    if bounds[c] <= scores[0] or (len(allowed) and not allowed[item]):
                        continue
                    values = products[low:high, c]
                    score = _score(values, keys[low:high], log_counts[low:high], table[item])
                    # Rounding must not lift a score above the bound that others were cut by.
                    offer(scores, items, bounds[c] if score > bounds[c] else score, item)
