"""The CPU kernels of session kNN."""

from typing import NamedTuple

import numba
import numpy as np

from pyg_seqrec.ops.heap import Barred, offer
from pyg_seqrec.ops.jit import Floats, kernel
from pyg_seqrec.sequences import Ints


class Memory(NamedTuple):
    """Training sequences, indexed by item."""

    items: Ints
    offsets: Ints
    owners: Ints
    occurrences: Ints
    """Events grouped by item, the latest first."""
    occurrence_ptr: Ints
    sequence_weight: Floats
    item_weight: Floats
    age_weight: Floats
    """By a history event's distance from the end."""
    step_weight: Floats
    """By an event's distance from the match in a neighbour; the middle entry is the match."""
    prior: Floats
    """A tiny score for every item, which orders those that no neighbour has."""
    by_prior: Ints
    neighbours: int
    recent: int
    repeat_weight: float


class _Work(NamedTuple):
    """One thread's accumulators. `similarity` and `votes` are all zero between histories."""

    similarity: Floats
    match: Ints
    last_age: Ints
    found: Ints
    votes: Floats
    voted: Ints


@kernel
def _new_work(memory: Memory) -> _Work:
    sequences, items = len(memory.offsets) - 1, len(memory.prior)
    return _Work(
        np.zeros(sequences, np.float32),
        np.empty(sequences, np.int64),
        np.empty(sequences, np.int64),
        np.empty(sequences, np.int64),
        np.zeros(items, np.float32),
        np.empty(items, np.int64),
    )


@kernel
def _find(memory: Memory, history: Ints, work: _Work) -> Ints:
    """The sequences that share an item with the history, their similarity and their match."""
    similarity, match, last_age, found, _, _ = work
    count, latest_first = 0, history[::-1]
    for age, item in enumerate(latest_first):
        if item in latest_first[:age]:
            continue
        weight = memory.age_weight[age] * memory.item_weight[item]
        start, stop = memory.occurrence_ptr[item], memory.occurrence_ptr[item + 1]
        for event in memory.occurrences[start : min(stop, start + memory.recent)]:
            sequence = memory.owners[event]
            if similarity[sequence] == 0:
                found[count], match[sequence] = sequence, event
                count += 1
            elif last_age[sequence] == age:
                continue
            similarity[sequence] += weight * memory.sequence_weight[sequence]
            last_age[sequence] = age
    return found[:count]


@kernel
def _add(work: _Work, count: int, item: int, vote: float) -> int:
    if vote > 0 and work.votes[item] == 0:
        work.voted[count] = item
        count += 1
    work.votes[item] += vote
    return count


@kernel
def _vote(memory: Memory, history: Ints, work: _Work) -> Ints:
    """Fill `work.votes`, and return the items that got one."""
    history = history[-len(memory.age_weight) :]
    found = _find(memory, history, work)
    nearest = np.full(memory.neighbours, -np.inf, np.float32)
    reversed_ids = np.zeros(memory.neighbours, np.int64)  # so that the later of equals is kept
    for sequence in found:
        offer(nearest, reversed_ids, work.similarity[sequence], -sequence)
        work.similarity[sequence] = 0

    count, reach = 0, len(memory.step_weight) // 2
    total = np.float32(0)
    for similarity in nearest:
        total += max(similarity, np.float32(0))
    for place in range(len(nearest)):
        if nearest[place] <= 0:
            continue
        sequence, share = -reversed_ids[place], nearest[place] / total
        match = work.match[sequence]
        start = max(memory.offsets[sequence], match - reach)
        for event in range(start, min(memory.offsets[sequence + 1], match + reach + 1)):
            vote = share * memory.step_weight[event - match + reach]
            count = _add(work, count, memory.items[event], vote)
    for age, item in enumerate(history[::-1]):
        count = _add(work, count, item, np.float32(memory.repeat_weight * memory.age_weight[age]))
    return work.voted[:count]


@kernel
def _fill(votes: Floats, items: Ints, value: int) -> None:
    for item in items:  # compiles much faster than `votes[items] = value`
        votes[item] = value


@kernel
def _read(memory: Memory, voted: Ints, votes: Floats, items: Ints, out: Floats) -> None:
    for column, item in enumerate(items):
        out[column] = votes[item] + memory.prior[item]
    _fill(votes, voted, 0)


@kernel(parallel=True)
def score_items(
    threads: int, memory: Memory, events: Ints, ptr: Ints, items: Ints, out: Floats
) -> None:
    for thread in numba.prange(threads):
        work = _new_work(memory)
        for graph in range(thread, len(ptr) - 1, threads):
            voted = _vote(memory, events[ptr[graph] : ptr[graph + 1]], work)
            _read(memory, voted, work.votes, items[graph], out[graph])


@kernel
def _rank(
    memory: Memory,
    voted: Ints,
    votes: Floats,
    barred: Barred,
    graph: int,
    heap: tuple[Floats, Ints],
) -> None:
    scores, items = heap
    excluded = barred.items[barred.ptr[graph] : barred.ptr[graph + 1]]
    _fill(votes, excluded, -1)
    for item in voted:
        if votes[item] > 0 and (not len(barred.allowed) or barred.allowed[item]):
            offer(scores, items, votes[item] + memory.prior[item], item)
    for item in memory.by_prior:
        if memory.prior[item] < scores[0]:
            break
        if votes[item] == 0 and (not len(barred.allowed) or barred.allowed[item]):
            offer(scores, items, memory.prior[item], item)
    _fill(votes, voted, 0)
    _fill(votes, excluded, 0)


@kernel(parallel=True)
def rank_items(
    threads: int,
    memory: Memory,
    events: Ints,
    ptr: Ints,
    barred: Barred,
    best_scores: Floats,
    best_items: Ints,
) -> None:
    for thread in numba.prange(threads):
        work = _new_work(memory)
        for graph in range(thread, len(ptr) - 1, threads):
            voted = _vote(memory, events[ptr[graph] : ptr[graph + 1]], work)
            _rank(memory, voted, work.votes, barred, graph, (best_scores[graph], best_items[graph]))
