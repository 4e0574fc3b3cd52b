"""The best items by the target score: exact, or among those that an index lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyg_seqrec.ops.byte_codes import MAX_CHANNELS, Codes, item_codes
from pyg_seqrec.ops.heap import barred_of, empty_heaps, sorted_heaps
from pyg_seqrec.ops.jit import Floats, has_kernels, launch
from pyg_seqrec.ops.ranking import ItemFilter, TopK, top_k_of_tiles
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.target_scores import Queries, score_tiles
from pyg_seqrec.ops.top_k_kernel import Search, rank_listed, scan_table, table_parts
from pyg_seqrec.sequences import Ints

Index = Callable[[Floats, int], Ints | None]
"""Lists, for each vector, items that include about all of its best `k` by inner product.

It may decline with `None`.
"""


@dataclass(eq=False)
class SearchTable:
    """Item vectors `[num_items, channels]`, and what is kept to search them again."""

    vectors: Tensor
    index: Index | None = None

    @cached_property
    def codes(self) -> Codes:
        return item_codes(self.vectors)


@torch.no_grad()
def target_top_k(
    queries: Queries,
    table: SearchTable,
    k: int,
    item_filter: ItemFilter,
    repeats: Repeats | None = None,
    tile_size: int | None = None,
) -> TopK:
    """The `k` best items for each graph. The scores in `repeats` stand in for those items' own.

    In float32 on the CPU, a product of bytes rules out nearly all items, with a proven margin.
    Other devices and types score every item, `tile_size` at a time.
    """
    vectors, graphs = table.vectors, queries.num_graphs
    values, keys, log_counts = (part.to(vectors.dtype) for part in queries[:3])
    queries = Queries(values, keys, log_counts, queries.batch, queries.ptr)
    if not has_kernels(vectors) or vectors.size(1) > MAX_CHANNELS:
        tiles = score_tiles(queries, vectors, tile_size)
        return top_k_of_tiles(tiles if repeats is None else repeats.over(tiles), k, item_filter)

    own = repeats or Repeats.none(graphs, vectors)
    tensors = values, keys, log_counts, queries.ptr, vectors, own.items, own.scores, own.ptr
    arrays = (np.ascontiguousarray(tensor.detach().numpy()) for tensor in tensors)
    search = Search._make([*arrays, *barred_of(item_filter, graphs)])
    if table.index is not None and (best := _listed_top_k(search, table.index, k)) is not None:
        return best
    heaps = empty_heaps(graphs, table_parts(graphs, torch.get_num_threads()), k)
    launch(scan_table, search, table.codes, *heaps)
    return sorted_heaps(*heaps)


def _listed_top_k(search: Search, index: Index, k: int) -> TopK | None:
    """`None` where the index is no use: its lists would be mostly barred, or too short."""
    if len(search.allowed) and search.allowed.mean() < 0.9:
        return None
    passed_over = int((np.diff(search.barred_ptr) + np.diff(search.own_ptr)).max())
    if (listed := index(search.values, k + passed_over)) is None:
        return None
    heaps = empty_heaps(len(search.ptr) - 1, 1, k)
    launch(rank_listed, search, listed, *heaps)
    return sorted_heaps(*heaps) if (heaps[1] >= 0).all() else None
