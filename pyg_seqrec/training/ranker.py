"""From histories to ranked items. Recommending and evaluating both go through here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.data import session_batch
from pyg_seqrec.metrics import refuse_nan
from pyg_seqrec.models import NextItemModel
from pyg_seqrec.models.popular import most_popular, popularity
from pyg_seqrec.ops.batches import trust
from pyg_seqrec.ops.ranking import NO_ITEM, ItemFilter
from pyg_seqrec.sequences import Ints, Sequences
from pyg_seqrec.vocabulary import UNKNOWN

_BATCH_SIZE = 512


class Ranking(NamedTuple):
    """The best items `[histories, k]`. A place with no item left has `-inf` and -1."""

    scores: NDArray[np.float32]
    items: Ints
    is_fallback: NDArray[np.bool_]
    """The histories with no known item, which got popular items."""


@dataclass(frozen=True)
class Ranker:
    """A model in evaluation mode. Histories may hold `UNKNOWN`, which is skipped."""

    model: NextItemModel
    exclude_seen: bool

    @torch.inference_mode()
    def top_k(self, histories: Sequences, k: int, allowed: Tensor | None = None) -> Ranking:
        model, k = self.model, min(k, self.model.num_items)
        known = histories.keep_events(histories.items != UNKNOWN)
        allowed = None if allowed is None else allowed.to(self._device)
        scores = np.full((len(known), k), -np.inf, np.float32)
        items, is_fallback = np.full((len(known), k), NO_ITEM), known.lengths == 0
        if is_fallback.any():
            popular = most_popular(model.item_counts, 1, k, ItemFilter(allowed=allowed))
            scores[is_fallback], items[is_fallback] = (part.cpu().numpy() for part in popular)
        for rows, batch, seen in self.batches(known):
            best = model.top_k(batch, k, seen, allowed)
            scores[rows], items[rows] = (part.cpu().numpy() for part in best)
        refuse_nan(scores)
        return Ranking(scores, items, is_fallback)

    @torch.inference_mode()
    def score(self, histories: Sequences, candidates: Ints) -> NDArray[np.float32]:
        """Scores of each history's `candidates [histories, C]`; `-inf` for an unknown one."""
        known = histories.keep_events(histories.items != UNKNOWN)
        items = torch.from_numpy(np.maximum(candidates, 0)).to(self._device)
        scores = popularity(self.model.item_counts)[items]
        for rows in _batches(known):
            scores[rows] = self.model.score(self.batch(known, rows), items[rows])
        return np.where(candidates == UNKNOWN, -np.inf, scores.cpu().numpy())

    def batches(self, known: Sequences) -> Iterator[tuple[Ints, Batch, Tensor | None]]:
        """The rows that are not empty, their graphs, and the pairs that they exclude."""
        for rows in _batches(known):
            seen = self._seen(known.take(rows)) if self.exclude_seen else None
            yield rows, self.batch(known, rows), seen

    def batch(self, known: Sequences, rows: Ints) -> Batch:
        """The graphs of the events that the model looks at."""
        starts, ends = known.offsets[rows], known.offsets[rows + 1]
        if (window := self.model.settings.max_events) is not None:
            starts = np.maximum(starts, ends - window)
        sessions = known.slices(starts, ends)
        self.model.check_ids(torch.from_numpy(sessions.items))
        batch = trust(session_batch(sessions))
        return batch if self._device.type == "cpu" else batch.to(self._device)

    @property
    def _device(self) -> torch.device:
        return self.model.item_counts.device

    def _seen(self, histories: Sequences) -> Tensor:
        return torch.from_numpy(np.stack([histories.owners, histories.items])).to(self._device)


def _batches(histories: Sequences) -> Iterator[Ints]:
    """The rows that are not empty, like lengths together so that dense layouts pad little."""
    lengths = histories.lengths
    rows = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    for start in range(0, len(rows), _BATCH_SIZE):
        yield rows[start : start + _BATCH_SIZE]
