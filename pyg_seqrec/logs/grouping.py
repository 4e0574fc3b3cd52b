"""Putting events in order, and cutting histories into sessions."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.logs.ids import Codes
from pyg_seqrec.logs.log import SECOND, Log
from pyg_seqrec.sequences import Ints, Sequences

_BLOCK = 1 << 15


def group_rows(owners: Codes, offsets: Ints, order_by: list[np.ndarray]) -> Ints:
    """Row numbers sorted by owner, then by each key in turn, then by row."""
    # Sorting values is many times faster than sorting indices, so the row rides in the low bits.
    rows = owners.astype(np.int64)
    rows <<= 32
    rows |= np.arange(len(owners), dtype=np.uint32)
    rows.sort()

    def finish(start: int, end: int) -> None:
        block = rows[start:end]
        block_owners = block >> 32
        block &= 0xFFFFFFFF
        keys = [key[block] for key in order_by]
        same_owner = block_owners[1:] == block_owners[:-1]
        if any(np.any((key[1:] < key[:-1]) & same_owner) for key in keys):
            block[:] = block[np.lexsort([*reversed(keys), block_owners])]

    # Blocks of whole sequences fit the cache, and in most logs are in order already.
    cuts = np.unique(offsets[np.searchsorted(offsets, [*range(0, len(rows), _BLOCK), len(rows)])])
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(finish, cuts[:-1], cuts[1:]))
    return rows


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
