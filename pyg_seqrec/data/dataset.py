"""Every prefix of every sequence, held as offsets."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch_geometric.data import Data, Dataset

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints, Sequences, ranges
from pyg_seqrec.transforms import SessionGraph


class SequenceDataset(Dataset):
    """A session graph for each proper prefix of each sequence, with the next item as `y`.

    Args:
        sequences: item ids (rows of a catalogue, from 0) in time order.
        max_events: keep only the last events of each prefix.
        first_label: the position of the first event to predict, for all sequences or for each.
        transform: a PyG transform for each graph.
    """

    def __init__(
        self,
        sequences: Sequences | Iterable[Sequence[int]],
        max_events: int | None = None,
        first_label: int | Ints = 1,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        if not isinstance(sequences, Sequences):
            sequences = Sequences.from_lists(sequences)
        if max_events is not None and max_events < 1:
            raise InputError(f"max_events must be at least 1, got {max_events}")
        if np.any(np.asarray(first_label) < 1):
            raise InputError("first_label must be at least 1: a prefix needs an event")
        self.sequences = sequences
        self.max_events = max_events
        counts = np.maximum(sequences.lengths - first_label, 0)
        self._starts = np.repeat(sequences.offsets[:-1], counts)
        self._ends = ranges(sequences.offsets[:-1] + first_label, counts)

    def len(self) -> int:
        return len(self._ends)

    def get(self, idx: int) -> Data:
        start, end = self._window(self._starts[idx], self._ends[idx])
        events = torch.tensor(self.sequences.items[start : end + 1])
        return SessionGraph().forward(Data(x=events[:-1], y=events[-1:]))

    @property
    def label_events(self) -> Ints:
        """Where each row's label is in `sequences.items`."""
        return self._ends

    @property
    def owners(self) -> Ints:
        """The sequence of each row."""
        return np.searchsorted(self.sequences.offsets, self._ends, side="right") - 1

    def examples(self, rows: Ints) -> tuple[Sequences, Ints]:
        """The prefixes and labels of these rows, counted as `get` counts them."""
        starts, ends = self._window(self._starts[rows], self._ends[rows])
        return self.sequences.slices(starts, ends), self.labels(rows)

    def labels(self, rows: Ints) -> Ints:
        return self.sequences.items[self._ends[rows]]

    def _window(self, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
        if self.max_events is None:
            return starts, ends
        return np.maximum(starts, ends - self.max_events), ends
