"""The CPU kernels of top-k: they score an item only if a bound says that it can be among the best.

A target score is a weighted mean of the `e_t·u_i`, so it is at most the largest of them.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pyg_seqrec.ops.byte_codes import ITEMS, ROWS, Codes, limit_of, mark_passing, query_codes
from pyg_seqrec.ops.heap import offer
from pyg_seqrec.ops.jit import Floats, exp_of_negative, kernel
from pyg_seqrec.sequences import Ints

_GRAPHS_PER_PASS = 32  # their codes stay in the first-level cache while the table goes by


class Search(NamedTuple):
    """`Queries`, `Repeats` and `Barred` as arrays."""

    values: Floats
    keys: Floats
    log_counts: Floats
    ptr: Ints
    table: Floats
    own_items: Ints
    own_scores: Floats
    own_ptr: Ints
    barred_items: Ints
    barred_ptr: Ints
    allowed: Any


def table_parts(num_graphs: int, threads: int) -> int:
    """With too few graphs to go round, the threads divide the table instead."""
    return -(-threads // -(-num_graphs // _GRAPHS_PER_PASS))


@kernel(parallel=True)
def scan_table(threads: int, search: Search, codes: Codes, scores: Floats, items: Ints) -> None:
    """Fill the heaps `[graphs, parts, k]`, each from its part of the table."""
    graphs, parts = scores.shape[:2]
    for thread in numba.prange(threads):
        for task in range(np.int64(thread), -(-graphs // _GRAPHS_PER_PASS) * parts, threads):
            first, part = task // parts * _GRAPHS_PER_PASS, task % parts
            _scan(search, codes, first, min(first + _GRAPHS_PER_PASS, graphs), part, scores, items)


@kernel(parallel=True)
def rank_listed(
    threads: int, search: Search, graphs: Ints, listed: Ints, ptr: Ints, scores: Floats, items: Ints
) -> None:
    """Fill the heaps `[*, 1, k]` of `graphs` from their rows of `listed`, where -1 is no item."""
    for thread in numba.prange(threads):
        for n in range(np.int64(thread), len(graphs), threads):
            graph = graphs[n]
            _rank_listed(
                search, listed[ptr[n] : ptr[n + 1]], graph, scores[graph, 0], items[graph, 0]
            )


@kernel
def _rank_listed(search: Search, listed: Ints, graph: int, scores: Floats, items: Ints) -> None:
    work = np.empty((2, len(listed)), np.float32)
    _offer_own(search, graph, scores, items)
    for item in listed.ravel():
        if item >= 0 and not _holds(items, 0, len(items), item):
            _consider(search, graph, item, work, scores, items)


@kernel
def _scan(
    search: Search, codes: Codes, first: int, end: int, part: int, scores: Any, items: Any
) -> None:
    ptr = search.ptr[first : end + 1] - search.ptr[first]
    queries, starts = query_codes(search.values[search.ptr[first] : search.ptr[end]], codes.offsets)
    limits, masks = np.zeros(len(starts), np.int16), np.zeros(len(starts), np.uint32)
    thresholds = np.full(len(starts), -np.inf)
    work = np.empty((2, len(starts)), np.float32)
    if part == 0:
        for graph in range(first, end):
            _offer_own(search, graph, scores[graph, 0], items[graph, 0])

    blocks, parts = len(codes.values), scores.shape[1]
    for block in range(blocks * part // parts, blocks * (part + 1) // parts):
        _mark(codes, block, queries, starts, thresholds, limits, masks)
        for graph in range(first, end):
            low, high, mask = ptr[graph - first], ptr[graph - first + 1], np.int64(0)
            for row in range(low, high):
                mask |= np.int64(masks[row])
            if mask:
                best, best_items = scores[graph, part], items[graph, part]
                while mask:
                    item, mask = block * ITEMS + trailing_zeros(mask), mask & (mask - 1)
                    if item < len(search.table):
                        _consider(search, graph, item, work, best, best_items)
                for row in range(low, high):
                    thresholds[row] = best[0]


@kernel(_nrt=False)
def _mark(
    codes: Codes, block: int, queries: Codes, starts: Any, thresholds: Any, limits: Any, masks: Any
) -> None:
    for row in range(len(limits)):
        limits[row] = limit_of(thresholds[row], codes, block, queries, row)
    for row in range(0, len(limits), ROWS):
        rows = queries.values[row:]
        mark_passing(codes.values[block], rows, starts[row:], limits[row:], masks[row:])


@kernel(_nrt=False)
def _consider(
    search: Search, graph: int, item: int, work: Floats, scores: Floats, items: Ints
) -> None:
    """Offer one item's score to a heap."""
    if len(search.allowed) and not search.allowed[item]:
        return
    low, nodes = search.ptr[graph], search.ptr[graph + 1] - search.ptr[graph]
    vector, values, logits = search.table[item], work[0], work[1]
    bound = np.float32(-np.inf)
    for node in range(nodes):
        value = values[node] = _dot(search.values[low + node], vector)
        bound = value if value > bound or value != value else bound
    if bound < scores[0] or _is_barred(search, graph, item):
        return
    if _holds(search.own_items, search.own_ptr[graph], search.own_ptr[graph + 1], item):
        return
    score = bound
    if nodes > 1:
        shift, total, score = np.float32(-np.inf), np.float32(0), np.float32(0)
        for node in range(nodes):
            logits[node] = _dot(search.keys[low + node], vector) + search.log_counts[low + node]
            shift = max(shift, logits[node])
        for node in range(nodes):
            weight = exp_of_negative(logits[node] - shift)
            total, score = total + weight, score + weight * values[node]
        score /= total
    # Rounding must not lift a score above the bound that others were cut by.
    offer(scores, items, bound if score > bound else score, item)


@kernel
def _offer_own(search: Search, graph: int, scores: Floats, items: Ints) -> None:
    for place in range(search.own_ptr[graph], search.own_ptr[graph + 1]):
        if not _is_barred(search, graph, search.own_items[place]):
            offer(scores, items, search.own_scores[place], search.own_items[place])


@kernel(_nrt=False)
def _is_barred(search: Search, graph: int, item: int) -> bool:
    if len(search.allowed) and not search.allowed[item]:
        return True
    return _holds(search.barred_items, search.barred_ptr[graph], search.barred_ptr[graph + 1], item)


@kernel(_nrt=False)
def _holds(items: Ints, start: int, end: int, item: int) -> bool:
    found = False
    for each in items[start:end]:
        found |= each == item
    return found


@kernel(_nrt=False)
def _dot(a: Floats, b: Floats) -> np.float32:
    total = np.float32(0)
    for channel in range(len(a)):
        total += a[channel] * b[channel]
    return total
