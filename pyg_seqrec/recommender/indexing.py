"""Building a model's index, with the least effort that reaches a recall."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyg_seqrec.errors import InputError
from pyg_seqrec.models import NeuralModel
from pyg_seqrec.ops.ranking import NO_ITEM
from pyg_seqrec.recommender.fitted import Fitted
from pyg_seqrec.recommender.index import ItemIndex
from pyg_seqrec.sequences import Ints, Sequences
from pyg_seqrec.training import Ranker
from pyg_seqrec.vocabulary import UNKNOWN

K = 20
_SAMPLE, _MIN_SAMPLE = 2000, 100


def with_index(fitted: Fitted, sequences: Sequences, recall: float) -> Fitted:
    """Half of a sample of prefixes chooses the effort, and the other half measures its recall."""
    model = fitted.model
    if not 0 < recall < 1:
        raise InputError(f"recall must be between 0 and 1, got {recall}")
    if not isinstance(model, NeuralModel) or not getattr(model.settings, "shortlist", 1):
        raise InputError("this model does not rank by inner products, so an index cannot help it")
    if not model.item_counts.is_cpu:
        raise InputError("an index serves the CPU: load the model with device='cpu'")
    histories = _prefixes(sequences)
    halves = [histories.take(rows) for rows in np.array_split(np.arange(len(histories)), 2)]
    index = ItemIndex.of(model.search_table().rows.detach().numpy())
    ranker = Ranker(model, fitted.exclude_seen)

    def rank(part: Sequences, using: ItemIndex | None) -> tuple[Ints, float]:
        model.use_index(using)
        ranker.top_k(part.take(np.arange(1)), K)  # compiling is not part of the time
        start = time.perf_counter()
        return ranker.top_k(part, K).items, time.perf_counter() - start

    try:
        (first, _), (second, exact_seconds) = (rank(half, None) for half in halves)
        index = _least_effort(index, lambda each: _recalls(rank(halves[0], each)[0], first), recall)
        items, seconds = rank(halves[1], index)
    finally:
        model.use_index(fitted.index)
    record = {
        f"recall@{K}": float(_recalls(items, second).mean()),
        "speed_up": exact_seconds / seconds,
        "histories": len(second),
        "clusters": len(index.centres),
        "probes": index.probes,
    }
    return replace(fitted, index=index, training=fitted.training | {"index": record})


def without_index(fitted: Fitted) -> Fitted:
    record = {name: value for name, value in fitted.training.items() if name != "index"}
    return replace(fitted, index=None, training=record)


def _prefixes(sequences: Sequences) -> Sequences:
    known = sequences.keep_events(sequences.items != UNKNOWN)
    if (events := len(known.items)) < _MIN_SAMPLE:
        raise InputError(f"setting up an index needs {_MIN_SAMPLE} events of known items")
    # Each history counts the same, so that a few long ones do not set the effort for all.
    random = np.random.default_rng(0)
    rows = random.choice(np.flatnonzero(known.lengths), min(_SAMPLE, events))
    starts = known.offsets[rows]
    ends = starts + 1 + random.integers(known.lengths[rows])
    distinct = np.sort(np.unique(ends, return_index=True)[1])  # none may be in both halves
    return known.slices(starts[distinct], ends[distinct])


def _least_effort(
    index: ItemIndex, recalls: Callable[[ItemIndex], np.ndarray], wanted: float
) -> ItemIndex:
    """Read more clusters or list more items, whichever gains more, until `wanted` is safely met.

    It ends, since an index that would list a large part of the catalogue ranks exactly.
    """
    found = recalls(index)
    while found.mean() - 3 * found.std() / len(found) ** 0.5 < wanted:
        steps = [index.with_effort(index.probes, _more(index.spare))]
        if index.probes < len(index.centres):
            steps.insert(0, index.with_effort(_more(index.probes), index.spare))
        found, index = max(((recalls(step), step) for step in steps), key=lambda p: p[0].mean())
    return index


def _more(count: int) -> int:
    return count + (count + 1) // 2


def _recalls(found: Ints, exact: Ints) -> np.ndarray:
    is_kept = (exact[:, :, None] == found[:, None]).any(2) | (exact == NO_ITEM)
    return is_kept.mean(1)
