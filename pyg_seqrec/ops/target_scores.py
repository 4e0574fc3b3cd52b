"""The factorised target score, `score(t) = Σ_i softmax_i(e_t·k_i + log c_i) (e_t·u_i)`."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax, to_dense_batch

TILE_ELEMENTS = 1 << 23
_DEVICE_TILE_ELEMENTS = 1 << 27  # an accelerator gains from few launches, not from its cache


class Queries(NamedTuple):
    """All that the score needs of a batch of graphs, none of it depending on the candidate."""

    values: Tensor
    """`u [nodes, channels]`"""
    keys: Tensor
    """`k [nodes, channels]`"""
    log_counts: Tensor
    """`[nodes]`: a node that stands for `c` events weighs `c` times as much."""
    batch: Tensor
    ptr: Tensor

    @classmethod
    def of_vectors(cls, vectors: Tensor) -> Self:
        """One vector for each graph, whose score is then a plain inner product."""
        ptr = torch.arange(len(vectors) + 1, device=vectors.device)
        return cls(
            vectors, torch.zeros_like(vectors), vectors.new_zeros(len(vectors)), ptr[:-1], ptr
        )

    @property
    def num_graphs(self) -> int:
        return len(self.ptr) - 1


def tiles(size: int, rows: int, on_cpu: bool, tile_size: int | None = None) -> list[slice]:
    """Even slices of `size` columns, each small enough for a tile of `rows` to stay in cache."""
    if tile_size is None and not on_cpu:
        tile_size = max(_DEVICE_TILE_ELEMENTS // rows, 256)
    elif tile_size is None:
        # One tile saves the recomputation; several are best kept well inside the cache.
        fits = size * rows <= TILE_ELEMENTS
        count = 1 if fits else -(-size // max(TILE_ELEMENTS // 8 // rows, 256))
        tile_size = max(-(-size // count), 1)
    return [slice(at, min(at + tile_size, size)) for at in range(0, max(size, 1), tile_size)]


def shared_scores(queries: Queries, candidates: Tensor, graphs: int | None = None) -> Tensor:
    """Scores `[B, C]` of one tile of `candidates [C, channels]`, for the first `graphs`."""
    graphs = queries.num_graphs if graphs is None else graphs
    if len(queries.values) == queries.num_graphs:
        return queries.values[:graphs] @ candidates.T
    if candidates.dtype == torch.float32 and (attend := cuda_attention(candidates.device)):
        products = torch.cat([queries.values, queries.keys]) @ candidates.T
        return attend(products, queries.log_counts, queries.ptr[: graphs + 1])
    values = queries.values @ candidates.T
    logits = queries.keys @ candidates.T + queries.log_counts[:, None]
    weights = softmax(logits, queries.batch, num_nodes=queries.num_graphs)
    return scatter(weights * values, queries.batch, dim_size=queries.num_graphs)[:graphs]


@cache
def cuda_attention(device: torch.device) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    """The fused kernel, where it runs: Triton is not on every system, and needs a C compiler."""
    if device.type != "cuda":
        return None
    try:
        from pyg_seqrec.ops.cuda_attention import attend

        ones = torch.ones(2, 1, device=device)
        attend(ones, ones[0], torch.arange(2, device=device))
    except Exception as error:
        logging.getLogger("pyg_seqrec").info(f"scoring without Triton, more slowly: {error}")
        return None
    return attend


def own_scores(queries: Queries, candidates: Tensor) -> Tensor:
    """Scores `[B, C]` of each graph's own `candidates [B, C, channels]`."""
    values, mask = to_dense_batch(queries.values, queries.batch)
    keys, _ = to_dense_batch(queries.keys, queries.batch)
    log_counts, _ = to_dense_batch(queries.log_counts, queries.batch)
    logits = keys @ candidates.mT + log_counts.masked_fill(~mask, -torch.inf)[..., None]
    return (logits.softmax(1) * (values @ candidates.mT)).sum(1)


def score_tiles(
    queries: Queries, candidates: Tensor, tile_size: int | None = None
) -> Iterator[Tensor]:
    """The scores of `candidates`, `[C, channels]` or `[B, C, channels]`, a tile at a time."""
    score = shared_scores if candidates.dim() == 2 else own_scores
    for tile in tiles(candidates.size(-2), 2 * len(queries.values), candidates.is_cpu, tile_size):
        yield score(queries, candidates[..., tile, :])
