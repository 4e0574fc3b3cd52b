"""64-bit hashes in plain integer arithmetic, the same on every platform and library version."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyg_seqrec.sequences import Ints, ranges

Hashes = NDArray[np.uint64]


def mix(values: Hashes | Ints) -> Hashes:
    """SplitMix64's output function."""
    mixed = values.astype(np.uint64)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def combine(first: Hashes, second: Hashes | Ints) -> Hashes:
    return mix(mix(first) + second.astype(np.uint64))


def totals(values: Hashes) -> Hashes:
    """The sum of the first 0, 1, 2, … values, modulo 2**64."""
    return np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])


def hash_ids(ids: pa.Array) -> Hashes:
    """A hash of each id's text, so that `260` and `"260"` agree."""
    texts = ids.cast(pa.large_string())
    _, offset_buffer, byte_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :][: len(texts) + 1]
    text_bytes = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    positions = ranges(np.zeros(len(texts), np.int64), np.diff(offsets))
    return mix(np.diff(totals(mix(positions * 256 + text_bytes))[offsets - offsets[0]]))
