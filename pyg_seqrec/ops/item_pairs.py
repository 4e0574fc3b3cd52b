"""A graph of the items that occur close together, and what it says of a history."""

from typing import Any, NamedTuple

import numba
import numpy as np

from pyg_seqrec.ops.jit import Floats, kernel, launch
from pyg_seqrec.sequences import Ints, Sequences, offsets_of

NEXT, PREVIOUS, LATER, EARLIER, NEAR = range(5)
COUNTS = 5
"""An edge `i → t` counts `t` just after and just before `i`; later and earlier, each step of
distance multiplying by `_DECAY`; and anywhere within `_REACH` events."""
_DECAY, _REACH = 0.8, 30
_UNIT = 16  # counts are kept as 16-bit multiples of its inverse
_LATEST_EVENTS = 1000  # of an item
_EDGE_BUDGET, _MIN_DEGREE, _MAX_DEGREE = 1 << 22, 8, 256


class ItemPairs(NamedTuple):
    """Each item's most frequent partners."""

    ptr: Ints
    partners: Any
    """`[edges]`, int32"""
    counts: Any
    """`[edges, COUNTS]`, int16"""

    @classmethod
    def none(cls, num_items: int) -> "ItemPairs":
        return cls(
            np.zeros(num_items + 1, np.int64),
            np.zeros(0, np.int32),
            np.zeros((0, COUNTS), np.int16),
        )

    def plus(self, sequences: Sequences) -> "ItemPairs":
        """With the pairs of `sequences`, given oldest first, counted too."""
        size, items = len(self.ptr) - 1, sequences.items
        degree = min(max(_EDGE_BUDGET // size, _MIN_DEGREE), _MAX_DEGREE, size)
        partners = np.full((size, degree), -1, np.int32)
        counts = np.zeros((size, degree, COUNTS), np.int16)
        places = np.argsort(items, kind="stable"), offsets_of(np.bincount(items, minlength=size))
        launch(_count, self, items, sequences.owners, *places, partners, counts)
        is_kept = partners >= 0
        return ItemPairs(offsets_of(is_kept.sum(1)), partners[is_kept], counts[is_kept])

    def votes(self, histories: Sequences, candidates: Ints) -> Floats:
        """`[B, C, COUNTS + 1]`: sums over the edges from each history to its `candidates`.

        `NEXT` and `PREVIOUS` are the last event's. `LATER` and `EARLIER` are means, in which an
        event weighs `1 / (1 + age)`. `NEAR` is the mean of each edge's share of its item's total.
        The last column is 1 for a history's own items.
        """
        out = np.zeros((*candidates.shape, COUNTS + 1), np.float32)
        launch(_vote, self, histories.items, histories.offsets, candidates, out)
        return out


@kernel(parallel=True)
def _count(
    threads: int,
    old: ItemPairs,
    items: Ints,
    owners: Ints,
    places: Ints,
    ptr: Ints,
    partners: Any,
    counts: Any,
) -> None:
    for thread in numba.prange(threads):
        sums, met = np.zeros((len(partners), COUNTS), np.float32), np.empty(len(partners), np.int64)
        for item in range(np.int64(thread), len(partners), threads):
            size = 0
            for edge in range(old.ptr[item], old.ptr[item + 1]):
                met[size], size = old.partners[edge], size + 1
                for kind in range(COUNTS):
                    sums[old.partners[edge], kind] = old.counts[edge, kind] / _UNIT
            for place in places[max(ptr[item], ptr[item + 1] - _LATEST_EVENTS) : ptr[item + 1]]:
                size = _count_around(place, items, owners, sums, met, size)
            _keep_most_frequent(sums, met[:size], partners[item], counts[item])


@kernel
def _count_around(place: int, items: Ints, owners: Ints, sums: Floats, met: Ints, size: int) -> int:
    """Add one event's partners to `sums`, and the new ones to the first `size` of `met`."""
    for is_back in range(2):
        step, weight = 1 - 2 * is_back, 1.0
        for distance in range(1, _REACH + 1):
            other = place + step * distance
            if other < 0 or other >= len(items) or owners[other] != owners[place]:
                break
            partner = items[other]
            if partner != items[place]:
                if sums[partner, NEAR] == 0:
                    met[size], size = partner, size + 1
                sums[partner, NEXT + is_back] += distance == 1
                sums[partner, LATER + is_back] += weight
                sums[partner, NEAR] += 1
            weight *= _DECAY
    return size


@kernel
def _keep_most_frequent(sums: Floats, met: Ints, partners: Any, counts: Any) -> None:
    """Move the best of `met` out of `sums`, and leave that clear."""
    rarity = np.empty(len(met), np.float32)
    for n, partner in enumerate(met):
        rarity[n] = -(sums[partner, LATER] + sums[partner, EARLIER] + sums[partner, NEAR])
    for rank, n in enumerate(np.argsort(rarity, kind="mergesort")):
        for kind in range(COUNTS):
            if rank < len(partners):
                partners[rank] = met[n]
                counts[rank, kind] = min(round(sums[met[n], kind] * _UNIT), 2**15 - 1)
            sums[met[n], kind] = 0


@kernel(parallel=True)
def _vote(
    threads: int, pairs: ItemPairs, events: Ints, ptr: Ints, candidates: Ints, out: Floats
) -> None:
    for thread in numba.prange(threads):
        slots = np.zeros(len(pairs.ptr), np.int32)
        for graph in range(np.int64(thread), len(out), threads):
            history = events[ptr[graph] : ptr[graph + 1]]
            _vote_for(pairs, history, candidates[graph], slots, out[graph])


@kernel(_nrt=False)
def _vote_for(pairs: ItemPairs, history: Ints, candidates: Ints, slots: Any, out: Floats) -> None:
    """`slots` holds a candidate's column plus one while this runs, and zeros otherwise."""
    for column in range(len(candidates)):
        slots[candidates[column]] = column + 1
    harmonic = 0.0
    for age in range(len(history)):
        harmonic += 1 / (1 + age)
    for age in range(len(history)):
        item, total = history[len(history) - 1 - age], 0
        if slots[item]:
            out[slots[item] - 1, COUNTS] = 1
        for edge in range(pairs.ptr[item], pairs.ptr[item + 1]):
            total += pairs.counts[edge, NEAR]
        last, recent = (age == 0) / _UNIT, 1 / (_UNIT * (1 + age) * harmonic)
        weights = last, last, recent, recent, 1 / (total * len(history))
        for edge in range(pairs.ptr[item], pairs.ptr[item + 1]):
            slot = slots[pairs.partners[edge]]
            if slot:
                for kind in range(COUNTS):
                    out[slot - 1, kind] += weights[kind] * pairs.counts[edge, kind]
    for column in range(len(candidates)):  # a candidate may be given twice
        for kind in range(COUNTS + 1):
            out[column, kind] = out[slots[candidates[column]] - 1, kind]
    for item in candidates:
        slots[item] = 0
