"""How long a run lasts, when it validates, and its learning rate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.sequences import Sequences

_MAX_CHECKS = 4
_WARMUP_STEPS = 100
_LABELS_PER_SEQUENCE = 20
_MIN_VALIDATION_EXAMPLES = 200


@dataclass(frozen=True)
class Schedule:
    """A run of `search` epochs without the validation part, then `closing` epochs on all data.

    If validation shows overfitting, the search is cut back to its best epoch. Either way the
    closing epochs take the learning rate to zero, so no sequence is lost to validation.
    """

    kind: str
    planned: int
    search: int
    closing: int

    @classmethod
    def plan(cls, kind: str, epochs: int, validate: bool) -> Self:
        closing = max(round(epochs / 4), 1)
        if not validate or epochs - closing < 2:  # nothing to choose between
            closing = epochs
        return cls(kind, epochs, epochs - closing, closing)

    def cut_back(self, best_epoch: int) -> Self:
        return replace(self, search=best_epoch, closing=max(round(best_epoch / 3), 1))

    @property
    def epochs(self) -> int:
        return self.search + self.closing

    def validates_after(self, epoch: int) -> bool:
        """Epochs count from 1."""
        every = -(-self.search // _MAX_CHECKS)
        return epoch <= self.search and (self.search - epoch) % every == 0

    def rate_factor(self, epochs_done: int, step: int, steps_per_epoch: int) -> float:
        if self.kind == "constant":
            return 1.0
        if self.kind == "step":
            # Validation chose where the search ends, so the closing epochs only add its part.
            is_closing = 0 < self.search <= epochs_done
            return 0.1 ** (-(-self.search // 3) if is_closing else epochs_done // 3)
        time = epochs_done + step / steps_per_epoch
        warmup = min(_WARMUP_STEPS, self.planned * steps_per_epoch / 10)
        rise = min((time * steps_per_epoch + 1) / warmup, 1.0)
        if time <= self.search:
            return rise * (1 - time / self.planned)
        return rise * (1 - self.search / self.planned) * (1 - (time - self.search) / self.closing)


def cut_sequences(
    sequences: Sequences, examples: int, seed: int
) -> tuple[Sequences, SequenceDataset] | None:
    """The rest, and the last events of a few whole sequences; `None` if there are too few."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sequences.lengths > 1))
    labels = np.minimum(sequences.lengths[order] - 1, _LABELS_PER_SEQUENCE).cumsum()
    count = min(int(np.searchsorted(labels, examples)) + 1, len(order) // 10)
    if not count or labels[count - 1] < _MIN_VALIDATION_EXAMPLES:
        return None
    held = sequences.take(order[:count])
    rest = sequences.take(np.delete(np.arange(len(sequences)), order[:count]))
    first_label = np.maximum(held.lengths - _LABELS_PER_SEQUENCE, 1)
    return rest, SequenceDataset(held, first_label=first_label)


def cut_last_events(
    sequences: Sequences, examples: int, seed: int
) -> tuple[Sequences, SequenceDataset] | None:
    """The rest, and the last few events of many sequences; `None` if there are too few."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sequences.lengths > 1))
    examples = min(examples, int((sequences.lengths[order] - 1).sum()) // 10)
    each = min(max(-(-examples // len(order)), 1), _LABELS_PER_SEQUENCE)
    order = order[sequences.lengths[order] > each][: examples // each]
    if len(order) * each < _MIN_VALIDATION_EXAMPLES:
        return None
    held, ends = sequences.take(order), sequences.offsets[1:].copy()
    ends[order] -= each
    rest = sequences.slices(sequences.offsets[:-1], ends)
    return rest, SequenceDataset(held, first_label=held.lengths - each)
