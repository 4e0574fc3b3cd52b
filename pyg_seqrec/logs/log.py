"""Sequences together with the ids and times that their source gave them."""

import logging
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.sequences import Ints, Sequences, offsets_of, ranges
from pyg_seqrec.vocabulary import ItemId, Vocabulary

logger = logging.getLogger("pyg_seqrec")

Kind = Literal["sessions", "users", "lists", "papers"]
Mask = NDArray[np.bool_]
SECOND = 1_000_000
"""`Log.times` counts microseconds."""


def factorize(ids: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    """A code for each id, and the distinct ids in order of first appearance. Null is -1."""
    encoded = pc.dictionary_encode(ids)
    # The chunks share one dictionary, which `combine_chunks` would compare with itself for each.
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    codes = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32())
    distinct = chunks[-1].dictionary if chunks else pa.array([], ids.type)
    return codes.fill_null(-1).to_numpy(), distinct


@dataclass(frozen=True, eq=False)
class Log:
    """What `read_log` returns: sequences of rows of `vocabulary`, each in time order."""

    sequences: Sequences
    vocabulary: Vocabulary
    names: pa.Array
    """The session or user id of each sequence; its position where the source names none."""
    kind: Kind
    times: Ints | None = None
    """Each event's time, in microseconds since 1970 UTC."""
    columns: dict[str, str] = field(default_factory=dict)
    """The source's column for each role."""
    published_first_label: Ints | None = None
    """In a papers' split, where each sequence's test labels start (its length, if it has none)."""
    options: ReadOptions = field(default_factory=ReadOptions)
    """The options that it was read with."""

    @classmethod
    def from_ids(cls, ids: pa.Array, lengths: Ints, names: pa.Array | None = None) -> Self:
        """Sequences of these lengths, cut from one flat array of raw ids."""
        codes, distinct = factorize(ids)
        sequences = Sequences(codes.astype(np.int64), offsets_of(lengths))
        if names is None:
            return cls(sequences, Vocabulary(distinct), pa.array(np.arange(len(lengths))), "lists")
        return cls(sequences, Vocabulary(distinct), names, "users")

    def __len__(self) -> int:
        return len(self.sequences)

    def __repr__(self) -> str:
        events, items = len(self.sequences.items), len(self.vocabulary)
        return f"Log({len(self):,} sequences, {events:,} events, {items:,} items)"

    @property
    def positions(self) -> Ints:
        """Each event's position in its sequence, from 0."""
        return ranges(np.zeros(len(self), np.int64), self.sequences.lengths)

    def to_lists(self) -> list[list[ItemId]]:
        """The raw item ids of each sequence."""
        ids = self.vocabulary.ids.to_pylist()
        return [[ids[row] for row in rows] for rows in self.sequences.to_lists()]

    def take(self, rows: Ints) -> Self:
        """These sequences, whole."""
        starts = self.sequences.offsets[rows]
        lengths = self.sequences.offsets[rows + 1] - starts
        return self._subset(ranges(starts, lengths), rows, lengths)

    def keep_events(self, keep: Mask) -> Self:
        """The marked events, without the sequences that this empties."""
        lengths = self.sequences.keep_events(keep).lengths
        rows = np.flatnonzero(lengths)
        return self._subset(keep, rows, lengths[rows])

    def with_own_vocabulary(self) -> Self:
        """The same log, its vocabulary cut to the items that occur, most frequent first."""
        counts = np.bincount(self.sequences.items, minlength=len(self.vocabulary))
        # Equal counts go by first event here, so that events left out cannot move a row.
        first = np.zeros_like(counts)
        first[self.sequences.items[::-1]] = np.arange(len(self.sequences.items))[::-1]
        used = np.lexsort((first, -counts))[: np.count_nonzero(counts)]
        new_row = np.empty_like(counts)
        new_row[used] = np.arange(len(used))
        sequences = Sequences(new_row[self.sequences.items], self.sequences.offsets)
        vocabulary = Vocabulary(self.vocabulary.decode(used))
        return replace(self, sequences=sequences, vocabulary=vocabulary)

    def _subset(self, events: Ints | Mask, rows: Ints, lengths: Ints) -> Self:
        return replace(
            self,
            sequences=Sequences(self.sequences.items[events], offsets_of(lengths)),
            names=self.names.take(rows),
            times=None if self.times is None else self.times[events],
            published_first_label=None,
        )
