"""Ragged lists of integers as one flat array and offsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyg_seqrec.errors import InputError

Ints = NDArray[np.int64]


def offsets_of(lengths: Ints) -> Ints:
    """Where each run starts when runs of these lengths are laid end to end, and the total."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, concatenated."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


@dataclass(frozen=True)
class Profile:
    """The properties of training data that defaults may depend on."""

    sequences: int
    events: int
    items: int
    examples: int
    repeat_rate: float
    """The share of examples whose label occurs earlier in its sequence."""
    is_chronological: bool = False
    """Whether the sequences are known to be sessions, from the oldest to the latest."""

    @property
    def mean_length(self) -> float:
        return self.events / max(self.sequences, 1)


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequence `i` is `items[offsets[i]:offsets[i + 1]]`. A sequence may be empty."""

    items: Ints
    offsets: Ints

    @classmethod
    def from_lists(cls, lists: Iterable[Sequence[int]]) -> Self:
        lists = list(lists)
        items = np.array(list(chain.from_iterable(lists)))
        if items.size and (items.ndim != 1 or items.dtype.kind not in "iu"):
            raise InputError("sequences must be lists of integer item ids")
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls(items.astype(np.int64), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        """The sequence of each event."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def to_lists(self) -> list[list[int]]:
        items, offsets = self.items.tolist(), self.offsets.tolist()
        return [items[offsets[i] : offsets[i + 1]] for i in range(len(self))]

    def slices(self, starts: Ints, ends: Ints) -> Self:
        """A sequence for each range of the flat array."""
        lengths = ends - starts
        return type(self)(self.items[ranges(starts, lengths)], offsets_of(lengths))

    def take(self, rows: Ints) -> Self:
        return self.slices(self.offsets[rows], self.offsets[rows + 1])

    def keep_events(self, keep: NDArray[np.bool_]) -> Self:
        """The same sequences with only the marked events."""
        return type(self)(self.items[keep], offsets_of(keep.astype(np.int64))[self.offsets])

    def profile(self) -> Profile:
        events = len(self.items)
        examples = events - int(np.count_nonzero(self.lengths))
        counts = np.bincount(self.items)
        pairs = np.sort(self.owners * len(counts) + self.items)
        repeats = int(np.count_nonzero(pairs[1:] == pairs[:-1]))
        items = int(np.count_nonzero(counts))
        return Profile(len(self), events, items, examples, repeats / max(examples, 1))
