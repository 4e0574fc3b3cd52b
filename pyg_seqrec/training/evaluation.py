"""The evaluator, under the full and the sampled protocol."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec import metrics
from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.jit import Floats
from pyg_seqrec.ops.ranking import NO_ITEM
from pyg_seqrec.sequences import Ints, Sequences, offsets_of
from pyg_seqrec.training.processes import divided, require_same
from pyg_seqrec.training.ranker import Ranker, Ranking
from pyg_seqrec.vocabulary import UNKNOWN

_CUTOFF = 20
_CHUNK_EVENTS = 1 << 22
_CASE_COST = 256  # a case's scores, counted as events
_AT_CUTOFFS = [f"{name}@{k}" for name in ("hr", "mrr", "ndcg") for k in (10, _CUTOFF)]


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    figures: dict[str, float]
    """Each metric as a fraction."""
    ranks: metrics.Values
    groups: Ints
    """The sequence of each case."""
    unknown_labels: int
    test_part: str = "the given cases"

    def interval(self, metric: str) -> tuple[float, float]:
        """A 95% interval, bootstrapped by sequence."""
        return metrics.bootstrap_interval(metrics.gains(metric, self.ranks), self.groups)

    def to_dict(self) -> dict[str, str | float]:
        counts = {"examples": len(self.ranks), "unknown_labels": self.unknown_labels}
        return {"protocol": self.protocol, "test_part": self.test_part, **self.figures, **counts}


def evaluate_full(ranker: Ranker, cases: SequenceDataset) -> Evaluation:
    """Rank each label in the whole catalogue, from the lists that a user would get."""
    ranks, unknown = [], 0
    shown = np.zeros(ranker.model.num_items, dtype=bool)
    for _, histories, labels in _chunks(ranker, cases):
        scores, items, _ = divided(partial(_top_k, ranker, histories), len(labels))
        ranks.append(metrics.ranks_in_lists(scores, items, labels))
        unknown += int((labels == UNKNOWN).sum())
        listed = items[:, :_CUTOFF]
        shown[listed[listed != NO_ITEM]] = True
    all_ranks = np.concatenate(ranks)
    figures = _means(_AT_CUTOFFS, all_ranks) | {f"coverage@{_CUTOFF}": float(shown.mean())}
    return Evaluation("full", figures, all_ranks, cases.owners, unknown)


def evaluate_sampled(ranker: Ranker, cases: SequenceDataset, negatives: Ints) -> Evaluation:
    """Rank each label among its sequence's `negatives [sequences, C]`."""
    require_same({"negatives": negatives})
    parts, unknown, groups = [], 0, cases.owners
    for rows, histories, labels in _chunks(ranker, cases):
        candidates = np.column_stack([labels, negatives[groups[rows]]])
        parts += divided(partial(_score, ranker, histories, candidates), len(labels))
        unknown += int((labels == UNKNOWN).sum())
    scores = np.concatenate(parts)
    label_scores, others = scores[:, 0], scores[:, 1:]
    ranks = metrics.ranks_among(label_scores, others)
    figures = _means([*_AT_CUTOFFS, "mrr", "ndcg@2"], ranks)
    figures["auc"] = metrics.auc(label_scores, others)
    figures["gauc"] = metrics.gauc(label_scores, others, groups)
    return Evaluation("sampled", figures, ranks, groups, unknown)


def labelled_batches(
    ranker: Ranker, cases: SequenceDataset
) -> Iterator[tuple[Batch, Tensor | None]]:
    """What `evaluate_full` gives the model, with the labels as `y`."""
    for _, histories, labels in _chunks(ranker, cases):
        for rows, batch, seen in ranker.batches(histories):
            batch.y = batch.x.new_tensor(labels[rows])
            yield batch, seen


def draw_negatives(sequences: Sequences, num_items: int, count: int, seed: int) -> Ints:
    """For each sequence, `count` distinct items that it does not hold, drawn uniformly."""
    if count < 1:
        raise InputError(f"the number of negatives must be at least 1, got {count}")
    if seed < 0:
        raise InputError(f"the seed must be at least 0, got {seed}")
    random, rows = np.random.default_rng(seed), []
    for history in sequences.to_lists():
        held = np.unique([item for item in history if item != UNKNOWN]).astype(np.int64)
        if num_items - len(held) < count:
            raise InputError(
                f"cannot draw {count} negatives: a sequence leaves {num_items - len(held)} items"
            )
        # The n-th free item is n plus the number of held items before it.
        free = random.choice(num_items - len(held), count, replace=False)
        rows.append(free + np.searchsorted(held - np.arange(len(held)), free, side="right"))
    return np.stack(rows)


def _top_k(ranker: Ranker, histories: Sequences, rows: Ints) -> Ranking:
    # One place past the cutoff shows whether a tie runs over it.
    return ranker.top_k(histories.take(rows), _CUTOFF + 1)


def _score(ranker: Ranker, histories: Sequences, candidates: Ints, rows: Ints) -> list[Floats]:
    return [ranker.score(histories.take(rows), candidates[rows])]


def _chunks(ranker: Ranker, cases: SequenceDataset) -> Iterator[tuple[Ints, Sequences, Ints]]:
    """Rows, the known events of their histories that `ranker` needs, and their labels."""
    if not len(cases):
        raise InputError("there is nothing to evaluate: no sequence has two events")
    require_same({"test data": cases.sequences.items, "test part": cases.label_events})
    events, is_known = cases.sequences, cases.sequences.items != UNKNOWN
    known = events.keep_events(is_known)
    starts = known.offsets[cases.owners]
    ends = offsets_of(is_known.astype(np.int64))[cases.label_events]
    if not ranker.exclude_seen and (window := ranker.model.settings.max_events):
        starts = np.maximum(starts, ends - window)
    chunk = (ends - starts + _CASE_COST).cumsum() // _CHUNK_EVENTS
    for rows in np.split(np.arange(len(chunk)), np.flatnonzero(np.diff(chunk)) + 1):
        yield rows, known.slices(starts[rows], ends[rows]), events.items[cases.label_events[rows]]


def _means(names: list[str], ranks: metrics.Values) -> dict[str, float]:
    return {name: float(metrics.gains(name, ranks).mean()) for name in names}
