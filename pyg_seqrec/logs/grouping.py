"""Putting events in order, and cutting histories into sessions."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyg_seqrec.logs.ids import Codes
from pyg_seqrec.logs.log import SECOND, Log
from pyg_seqrec.sequences import Ints, Sequences

_BLOCK = 1 << 14


def group_events(
    owners: Codes, items: Codes, times: Ints | None, steps: NDArray[np.float64] | None
) -> tuple[Sequences, Ints | None]:
    """A sequence for each owner, sorted by time, then by step, then by row; and its times."""
    # Sorting values is many times faster than sorting indices, so the row rides in the low bits.
    packed = owners.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(owners), dtype=np.uint32)
    with ThreadPoolExecutor(2) as pool:  # splitting at the median lets two threads sort
        packed.partition(middle := len(packed) // 2)
        list(pool.map(np.ndarray.sort, [packed[:middle], packed[middle:]]))
    sorted_times = None if times is None else np.empty_like(times)

    def finish(start: int, end: int) -> Ints:
        """Overwrites a block with its items, and returns where its sequences start."""
        block_owners, rows = packed[start:end] >> 32, packed[start:end] & 0xFFFFFFFF
        if steps is not None:
            rows = rows[np.lexsort([steps[rows], block_owners])]
        if times is not None and sorted_times is not None:
            block_times = times[rows]
            order = _order_within(block_owners, block_times)
            rows, sorted_times[start:end] = rows[order], block_times[order]
        packed[start:end] = items[rows]
        return start + np.flatnonzero(np.diff(block_owners, prepend=-1))

    # Blocks of whole sequences fit the cache, and threads can share them out.
    cuts = np.unique([*np.searchsorted(packed, packed[::_BLOCK] >> 32 << 32), len(packed)])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        offsets = np.concatenate([*pool.map(finish, cuts[:-1], cuts[1:]), cuts[-1:]])
    return Sequences(packed, offsets), sorted_times


def _order_within(owners: Ints, times: Ints) -> Ints:
    """A stable order by time within each run of sorted owners."""
    earliest = times.min()
    span = int(times.max()) - int(earliest) + 1
    if span * int(owners[-1] - owners[0] + 1) >= 1 << 63:
        return np.lexsort([times, owners])
    # One nearly sorted key, which a stable sort merely merges.
    return np.argsort((owners - owners[0]) * span + (times - earliest), kind="stable")


def cut_at_gaps(log: Log, minutes: float) -> Log:
    """Starts a session after each longer pause. User `u`'s sessions are `u#1`, `u#2`, …"""
    assert log.times is not None
    is_start = np.diff(log.times, prepend=0) > minutes * 60 * SECOND
    is_start[log.sequences.offsets[:-1]] = True
    starts = np.flatnonzero(is_start)
    owners = np.searchsorted(log.sequences.offsets, starts, "right") - 1
    numbers = np.arange(1, len(owners) + 1) - np.searchsorted(owners, owners)
    parts = (log.names.take(owners), pa.array(numbers))
    names = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), "#")
    sequences = Sequences(log.sequences.items, np.append(starts, len(is_start)))
    return replace(log, sequences=sequences, names=names, kind="sessions")
