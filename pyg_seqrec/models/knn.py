"""Sequence-aware session kNN."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.utils import cumsum

from pyg_seqrec.models.base import NextItemModel, Settings, resize_on_load
from pyg_seqrec.ops.heap import barred_of, empty_heaps, sorted_heaps
from pyg_seqrec.ops.jit import launch
from pyg_seqrec.ops.neighbours import Memory, rank_items, score_items
from pyg_seqrec.ops.ranking import ItemFilter, TopK
from pyg_seqrec.sequences import Profile, Sequences, offsets_of

_REACH = 30
_ALL_EVENTS = 200


@dataclass(frozen=True, kw_only=True)
class KNNSettings(Settings):
    """Each decay multiplies a weight once for each step of distance."""

    neighbours: int = 150
    recent: int = 2000
    """How many of an item's latest events may bring a neighbour."""
    age_decay: float = 0.7
    """For a history event's distance from the end."""
    idf_power: float = 2.0
    length_power: float = 0.0
    """A neighbour's similarity is divided by this power of its length."""
    recency: float = 0.5
    """The earliest training sequence weighs `exp(-recency)` of the latest."""
    step_decay: float = 0.7
    """For an event's distance from the match in a neighbour."""
    backward_weight: float = 0.5
    """For events before the match."""
    repeat_weight: float = 0.1
    """The vote of the history's own last item; earlier ones decay with age."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(1, 1_000_000, "neighbours", "recent")
        self.require(0, 1, "age_decay", "step_decay", "length_power")
        self.require(0, 10, "idf_power", "recency", "backward_weight", "repeat_weight")


class SessionKNN(NextItemModel):
    """Session kNN after V-SKNN (Ludewig and Jannach, 2018) and STAN (Garg et al., 2019).

    A training sequence is similar to a history by the items they share, recent and rare ones
    counting most. Each of the nearest votes for the events around its match, which is the last
    occurrence of the history's latest shared item. `observe` gives it sequences, oldest first.
    """

    PRESETS: ClassVar[Mapping[str, Settings]] = {"tuned": KNNSettings(max_events=20)}
    settings: KNNSettings
    items: Tensor
    lengths: Tensor

    def __init__(self, num_items: int, preset: str = "tuned", **settings: Any) -> None:
        super().__init__(num_items, preset, **settings)
        self.register_buffer("items", torch.empty(0, dtype=torch.long))
        self.register_buffer("lengths", torch.empty(0, dtype=torch.long))
        resize_on_load(self, ["items", "lengths"], "_memory")

    @classmethod
    def settings_for(cls, preset: str, profile: Profile) -> dict[str, Any]:
        # The longer the sequences, the further an event's influence reaches.
        decay = min(max(1 - 2 / max(profile.mean_length, 1), 0.5), 0.95)
        return {
            "age_decay": min(decay, 0.85),
            "step_decay": decay,
            "repeat_weight": min(profile.repeat_rate, 0.15),
        }

    def observe(self, sequences: Sequences) -> None:
        super().observe(sequences)
        self.items = torch.cat([self.items, self.items.new_tensor(sequences.items)])
        self.lengths = torch.cat([self.lengths, self.lengths.new_tensor(sequences.lengths)])
        self.__dict__.pop("_memory", None)

    @cached_property
    def _memory(self) -> Memory:
        settings, items, lengths = (
            self.settings,
            self.items.cpu().numpy(),
            self.lengths.cpu().numpy(),
        )
        sequences = Sequences(items, offsets_of(lengths))
        counts = np.bincount(items, minlength=self.num_items)
        age = np.linspace(1, 0, len(lengths))
        steps = np.arange(-_REACH, _REACH + 1)
        direction = np.select([steps > 0, steps < 0], [1, settings.backward_weight])
        weights = [
            np.exp(-settings.recency * age) / np.maximum(lengths, 1) ** settings.length_power,
            np.log1p((len(lengths) + 1) / (counts + 1)) ** settings.idf_power,
            np.maximum(settings.age_decay ** np.arange(settings.max_events or _ALL_EVENTS), 1e-12),
            direction * settings.step_decay ** np.maximum(abs(steps) - 1, 0),
            1e-6 * counts / max(counts.max(), 1),
        ]
        sequence, item, by_age, by_step, prior = (w.astype(np.float32) for w in weights)
        return Memory(
            *(items, sequences.offsets, sequences.owners),
            occurrences=len(items) - 1 - np.argsort(items[::-1], kind="stable"),
            occurrence_ptr=offsets_of(counts),
            sequence_weight=sequence,
            item_weight=item,
            age_weight=by_age,
            step_weight=by_step,
            prior=prior,
            by_prior=np.argsort(-counts, kind="stable"),
            neighbours=settings.neighbours,
            recent=settings.recent,
            repeat_weight=float(settings.repeat_weight),
        )

    def _score(self, batch: Batch, items: Tensor) -> Tensor:
        candidates = items.long().cpu().expand(batch.num_graphs, -1).contiguous()
        out = torch.empty(candidates.shape, dtype=torch.float32)
        launch(score_items, self._memory, *_histories(batch), candidates, out)
        return out.to(items.device)

    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK:
        heaps = empty_heaps(batch.num_graphs, k)
        barred = barred_of(item_filter, batch.num_graphs)
        launch(rank_items, self._memory, *_histories(batch), barred, *heaps)
        return TopK(*(part.to(batch.x.device) for part in sorted_heaps(*heaps)))


def _histories(batch: Batch) -> tuple[Tensor, Tensor]:
    events = batch.x.view(-1)[batch.event_index].long()
    return events.cpu(), cumsum(batch.batch[batch.event_index].bincount()).cpu()
