"""The best items by the target score: exact, or among those that an index lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_seqrec.ops.byte_codes import MAX_CHANNELS, Codes, item_codes
from pyg_seqrec.ops.heap import barred_of, empty_heaps, sorted_heaps
from pyg_seqrec.ops.jit import Floats, has_kernels, launch
from pyg_seqrec.ops.ranking import NO_ITEM, ItemFilter, TopK, top_k_of_tiles
from pyg_seqrec.ops.repeats import Repeats
from pyg_seqrec.ops.target_scores import Queries, score_tiles
from pyg_seqrec.ops.top_k_kernel import Search, rank_listed, scan_table, table_parts
from pyg_seqrec.sequences import Ints, offsets_of, ranges

_BIAS_CHANNEL = 4.0  # splits a bias so that it lengthens neither side's vectors by much

Index = Callable[[Floats, int, int], Ints | None]
"""Lists, for each vector, items that include about all of its best `k` by inner product.

The last argument is how many of the listed items may be passed over. It may decline with `None`.
"""


@dataclass(eq=False)
class SearchTable:
    """Item vectors `[num_items, channels]`, and what is kept to search them again."""

    vectors: Tensor
    bias: Tensor | None = None
    """`[num_items]`, added to each item's target score."""
    index: Index | None = None

    @cached_property
    def rows(self) -> Tensor:
        """The vectors, with the bias as one more channel, so that bounds and indexes cover it."""
        if self.bias is None:
            return self.vectors
        return torch.cat([self.vectors, self.bias[:, None] / _BIAS_CHANNEL], dim=1)

    @cached_property
    def codes(self) -> Codes:
        return item_codes(self.rows)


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
    vectors, graphs = table.rows, queries.num_graphs
    values, keys, log_counts = (part.to(vectors.dtype) for part in queries[:3])
    if table.bias is not None:
        values, keys = F.pad(values, (0, 1), value=_BIAS_CHANNEL), F.pad(keys, (0, 1))
    queries = Queries(values, keys, log_counts, queries.batch, queries.ptr)
    if not has_kernels(vectors) or vectors.size(1) > MAX_CHANNELS:
        tiles = score_tiles(queries, vectors, tile_size)
        return top_k_of_tiles(tiles if repeats is None else repeats.over(tiles), k, item_filter)

    own = repeats or Repeats.none(graphs, vectors)
    tensors = values, keys, log_counts, queries.ptr, vectors, own.items, own.scores, own.ptr
    arrays = (np.ascontiguousarray(tensor.detach().numpy()) for tensor in tensors)
    search = Search._make([*arrays, *barred_of(item_filter, graphs)])
    listed = None if table.index is None else _listed_top_k(search, table.index, k)
    if listed is not None and (listed.items != NO_ITEM).all():
        return listed
    heaps = empty_heaps(graphs, table_parts(graphs, torch.get_num_threads()), k)
    launch(scan_table, search, table.codes, *heaps)
    exact = sorted_heaps(*heaps)
    if listed is None:
        return exact
    is_short = listed.items[:, -1:] == NO_ITEM
    return TopK._make(torch.where(is_short, *pair) for pair in zip(exact, listed, strict=True))


def _listed_top_k(search: Search, index: Index, k: int) -> TopK | None:
    """A graph's result depends on no other graph. It is short where the index is of no use."""
    if len(search.allowed) and search.allowed.mean() < 0.9:
        return None
    sizes, heaps = np.diff(search.ptr), empty_heaps(len(search.ptr) - 1, 1, k)
    passed_over = np.maximum(np.diff(search.barred_ptr) + np.diff(search.own_ptr), 8)
    extras = 2 ** np.ceil(np.log2(passed_over)).astype(np.int64)  # so that graphs share a search
    for extra in set(extras.tolist()):
        graphs = np.flatnonzero(extras == extra)
        listed = index(search.values[ranges(search.ptr[graphs], sizes[graphs])], k, extra)
        if listed is not None:
            launch(rank_listed, search, graphs, listed, offsets_of(sizes[graphs]), *heaps)
    return sorted_heaps(*heaps)
