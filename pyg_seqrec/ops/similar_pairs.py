"""The most similar pairs of each graph's nodes, found by selection and not by a sort.

A pair's similarity is the inner product of two rows of `z`, which are at most of unit length.
Products run on the device of `z`. Selection runs in NumPy, whose `partition` and `flatnonzero`
are vectorised and several times faster than torch's on a CPU.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints, offsets_of

MAX_NODES = 100_000
MAX_EDGES = 200_000_000
TIE = np.float32(1e-6)
"""Similarities this close to the threshold count as tied with it."""
BLOCK = 2**17
"""About how many similarities are computed at a time."""

Mask = NDArray[np.bool_]
Rows = tuple[Ints, NDArray[np.int32]]
"""The number of kept pairs in each of a run of rows, and their columns."""


def edge_count(size: int, epsilon: float) -> int:
    """`ceil(epsilon * size²)`, not misled by rounding: `0.07 * 100` is just above 7."""
    return math.ceil(epsilon * size * size * (1 - 1e-14))


def check_size(size: int, edges: int) -> None:
    if size > MAX_NODES or edges > MAX_EDGES:
        raise InputError(
            f"a learned graph is limited to {MAX_NODES:,} nodes and {MAX_EDGES:,} edges, but this "
            f"one has {size:,} and at least {edges:,}; keep fewer events or lower epsilon"
        )


def pair_mask(z: Tensor, sizes: list[int], epsilon: float) -> Mask:
    """The kept pairs `[B, n, n]` of the first `sizes[b]` rows of each graph in `z [B, n, F]`."""
    z = _on_grid(z)
    similarities = _similarities(z, z)
    keep = np.zeros(similarities.shape, dtype=bool)
    for graph, size in enumerate(sizes):
        if size:
            matrix = similarities[graph, :size, :size]
            cut = _kth_largest(matrix.flatten(), edge_count(size, epsilon)) - TIE
            np.greater_equal(matrix, cut, out=keep[graph, :size, :size])
    nodes = np.arange(z.size(1))
    keep[:, nodes, nodes] = nodes < np.array(sizes)[:, None]
    return keep


def pair_index(z: Tensor, sizes: list[int], epsilon: float) -> Tensor:
    """The kept pairs `[2, E]` of graphs laid end to end in `z [N, F]`, by target, then source."""
    blocks: list[Rows] = []
    first = 0
    for group in _groups(sizes):
        nodes, width = z[first : first + sum(group)], max(group)
        if width**2 > BLOCK:
            blocks.extend(_row_blocks(nodes, first, epsilon))
        elif width:
            blocks.append(_padded_block(nodes, first, group, epsilon))
        first += len(nodes)

    edge_index = np.empty((2, sum(len(columns) for _, columns in blocks)), dtype=np.int64)
    row = edge = 0
    for counts, columns in blocks:
        sources, targets = edge_index[:, edge : edge + len(columns)]
        sources[:], targets[:] = columns, np.arange(row, row + len(counts)).repeat(counts)
        row, edge = row + len(counts), edge + len(columns)
    return torch.from_numpy(edge_index).to(z.device)


def _groups(sizes: list[int]) -> Iterator[list[int]]:
    """Runs of graphs that fit one block when padded. A larger graph comes alone."""
    start = width = 0
    for end, size in enumerate(sizes):
        width = max(width, size)
        if end > start and (end - start + 1) * width**2 > BLOCK:
            yield sizes[start:end]
            start, width = end, size
    if sizes:
        yield sizes[start:]


def _padded_block(z: Tensor, first: int, sizes: list[int], epsilon: float) -> Rows:
    counts, width = np.array(sizes), max(sizes)
    rows = np.flatnonzero(np.arange(width) < counts[:, None])
    padded = z.new_zeros(len(sizes) * width, z.size(1))
    padded.index_copy_(0, torch.from_numpy(rows).to(z.device), z)
    keep = pair_mask(padded.view(len(sizes), width, -1), sizes, epsilon)
    return _kept(keep.reshape(-1, width)[rows], first + offsets_of(counts)[:-1].repeat(counts))


def _row_blocks(z: Tensor, first: int, epsilon: float) -> Iterator[Rows]:
    """One pass finds the threshold and a second the edges, so memory follows the edges."""
    z, size = _on_grid(z), len(z)
    step = max(BLOCK // size, 32)
    cut = _running_threshold(z, edge_count(size, epsilon), step) - TIE
    edges = 0
    for start in range(0, size, step):
        keep = _similarities(z[start : start + step], z) >= cut
        np.fill_diagonal(keep[:, start:], True)
        counts, columns = _kept(keep, first)
        edges += len(columns)
        check_size(size, edges)  # ties can add many
        yield counts, columns


def _running_threshold(z: Tensor, k: int, step: int) -> np.float32:
    """The k-th largest similarity, from a buffer that drops its lower half whenever it is full."""
    buffer = np.empty(2 * k + step * len(z), dtype=np.float32)
    used, floor = 0, None
    for rows in z.split(step):
        if used > 2 * k:
            floor = _kth_largest(buffer[:used], k)
            buffer[:k], used = buffer[used - k : used], k
        values = _similarities(rows, z).ravel()
        if floor is not None:
            values = values[np.flatnonzero(values > floor)]
        buffer[used : used + len(values)] = values
        used += len(values)
    return _kth_largest(buffer[:used], k)


def _on_grid(z: Tensor) -> Tensor:
    """Multiples of `2**-25`, whose inner products float64 holds exactly in any order of summing.

    So a similarity is symmetric to the last bit, and the same in any batch, block or node order.
    """
    return (z.detach() * 2**25).round_().double().mul_(2**-25)


def _similarities(rows: Tensor, z: Tensor) -> NDArray[np.float32]:
    return (rows @ z.mT).float().cpu().numpy()


def _kth_largest(values: NDArray[np.float32], k: int) -> np.float32:
    """It also moves the `k` largest to the end of `values`."""
    values.partition(-k)
    return values[-k]


def _kept(keep: Mask, first_column: Ints | int) -> Rows:
    places = np.flatnonzero(keep)
    row_starts = np.arange(len(keep) + 1) * keep.shape[1]
    counts = np.diff(np.searchsorted(places, row_starts))
    places -= (row_starts[:-1] - first_column).repeat(counts)
    return counts, places.astype(np.int32)
