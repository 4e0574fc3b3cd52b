"""The best k (score, item) pairs as a heap with the worst at its root, for numba kernels."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyg_seqrec.ops.jit import Floats, kernel
from pyg_seqrec.ops.ranking import NO_ITEM, ItemFilter, TopK
from pyg_seqrec.sequences import Ints, offsets_of


class Barred(NamedTuple):
    """An `ItemFilter` as arrays. Graph `b` must not get `items[ptr[b]:ptr[b + 1]]`."""

    items: Ints
    ptr: Ints
    allowed: NDArray[np.bool_]
    """Empty if every item is allowed."""


def barred_of(item_filter: ItemFilter, num_graphs: int) -> Barred:
    exclude, allowed = item_filter
    graphs, items = np.empty((2, 0), np.int64) if exclude is None else exclude.long().cpu().numpy()
    return Barred(
        items[np.argsort(graphs, kind="stable")],
        offsets_of(np.bincount(graphs, minlength=num_graphs)),
        np.empty(0, bool) if allowed is None else allowed.cpu().contiguous().numpy(),
    )


def empty_heaps(*shape: int) -> tuple[Floats, Ints]:
    """Heaps `[graphs, k]`, or several for each graph, `[graphs, parts, k]`."""
    return np.full(shape, -np.inf, np.float32), np.full(shape, NO_ITEM, np.int64)


def sorted_heaps(scores: Floats, items: Ints) -> TopK:
    """Best first, and the lower item first among equals. `inf` marks a NaN score."""
    graphs, k = len(scores), scores.shape[-1]
    scores, items = scores.reshape(graphs, -1), items.reshape(graphs, -1)
    best = np.arange(graphs)[:, None], np.lexsort((items, -scores))[:, :k]
    scores = scores[best]
    scores[scores == np.inf] = np.nan
    return TopK(torch.from_numpy(scores), torch.from_numpy(items[best]))


@kernel
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@kernel(_nrt=False)
def offer(scores: Floats, items: Ints, score: float, item: int) -> None:
    """Put the pair in place of the heap's worst, if it is better. NaN beats everything."""
    if np.isnan(score):
        score = np.float32(np.inf)  # type: ignore[assignment]
    if not _is_worse(scores[0], items[0], score, item):
        return
    at, child = 0, 1
    while child < len(scores):
        right = child + 1
        if right < len(scores) and _is_worse(
            scores[right], items[right], scores[child], items[child]
        ):
            child = right
        if not _is_worse(scores[child], items[child], score, item):
            break
        scores[at], items[at] = scores[child], items[child]
        at, child = child, 2 * child + 1
    scores[at], items[at] = score, item
