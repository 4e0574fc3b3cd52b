"""What the evaluator and `Recommender` ask of every model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.batches import is_trusted
from pyg_seqrec.ops.ranking import ItemFilter, TopK
from pyg_seqrec.sequences import Profile, Sequences


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that shapes a model. It is saved whole, so a changed preset changes no saved model."""

    max_events: int | None = None
    """How many of a history's last events the model should be given; `None` for all."""

    def __post_init__(self) -> None:
        self.require(1, math.inf, "max_events")

    def require(self, low: float, high: float, *names: str) -> None:
        """Refuse the named settings if they are outside `[low, high]`."""
        for name in names:
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{name} must be {bounds}, got {value}")


class NextItemModel(torch.nn.Module, ABC):
    """Ranks a catalogue for each graph of a `Batch` from `SequenceLoader`.

    Args:
        num_items: the size of the catalogue.
        preset: a key of `PRESETS`.
        **settings: changes to the preset.
    """

    PRESETS: ClassVar[Mapping[str, Settings]]
    item_counts: Tensor

    def __init__(self, num_items: int, preset: str = "tuned", **settings: Any) -> None:
        super().__init__()
        if num_items < 1:
            raise InputError(f"num_items must be at least 1, got {num_items}")
        if settings.get("hidden_channels", 0) is None:
            del settings["hidden_channels"]
        self.num_items, self.preset = num_items, preset
        self.settings: Any = replace(self.preset_settings(preset, settings), **settings)
        self.register_buffer("item_counts", torch.zeros(num_items, dtype=torch.long))

    @classmethod
    def preset_settings(cls, preset: str, changes: Iterable[str] = ()) -> Settings:
        """A preset's settings, after checking that the named changes are among them."""
        name = cls.__name__
        if preset not in cls.PRESETS:
            raise InputError(f"{name} has no preset {preset!r}; it has {', '.join(cls.PRESETS)}")
        known = [field.name for field in fields(cls.PRESETS[preset])]
        if unknown := [change for change in changes if change not in known]:
            raise InputError(f"{name} has no setting {unknown[0]!r}; it has {', '.join(known)}")
        return cls.PRESETS[preset]

    @classmethod
    def settings_for(cls, preset: str, profile: Profile) -> dict[str, Any]:
        """The changes to a preset that suit data with this profile."""
        return {}

    def observe(self, sequences: Sequences) -> None:
        """Learn what needs only counting. The training loop calls this first."""
        self.item_counts += self._counts_in(sequences)

    def freeze(self) -> Self:
        """Enter evaluation mode and precompute what ranking reuses, until `train()`."""
        return self.eval()

    def score(self, batch: Batch, items: Tensor) -> Tensor:
        """Scores `[B, C]` of `items`, which is `[C]` for all graphs or `[B, C]`."""
        self.check(batch)
        if items.dim() != 1 and (items.dim() != 2 or len(items) != batch.num_graphs):
            raise InputError(
                f"items must have shape [C] or [{batch.num_graphs}, C], got {list(items.shape)}"
            )
        self.check_ids(items)
        with torch.autocast(items.device.type, enabled=False):
            return self._score(batch, items)

    @torch.no_grad()
    def top_k(
        self, batch: Batch, k: int, exclude: Tensor | None = None, allowed: Tensor | None = None
    ) -> TopK:
        """The scores and ids `[B, min(k, num_items)]` of the best items, best first.

        Args:
            exclude: pairs `[2, E]` of a graph and an item that it must not get.
            allowed: a mask `[num_items]` of the items that may be returned.
        """
        self.check(batch)
        if k < 1:
            raise InputError(f"k must be at least 1, got {k}")
        if allowed is not None and (allowed.shape, allowed.dtype) != (
            (self.num_items,),
            torch.bool,
        ):
            raise InputError(f"allowed must be a mask of {self.num_items} booleans")
        if exclude is not None:
            if exclude.dim() != 2 or len(exclude) != 2:
                raise InputError(f"exclude must have shape [2, E], got {list(exclude.shape)}")
            _check_range(exclude[0], batch.num_graphs, "graph numbers")
            self.check_ids(exclude[1])
        with torch.autocast(batch.x.device.type, enabled=False):
            return self._top_k(batch, min(k, self.num_items), ItemFilter(exclude, allowed))

    def check(self, batch: Batch) -> None:
        """Refuse a batch that would give a wrong result or an obscure error."""
        if is_trusted(batch):
            return
        if not isinstance(batch, Batch) or "event_index" not in batch:
            raise InputError("expected a Batch of session graphs; see SessionGraph")
        if batch.num_graphs == 0 or not batch.ptr.diff().all():
            raise InputError("every graph needs at least one event")
        if (batch.batch.diff() < 0).any():
            raise InputError("the `batch` vector must be sorted")
        if not batch.x.is_floating_point():
            self.check_ids(batch.x)

    def check_ids(self, items: Tensor) -> None:
        """Refuse ids that are not rows of the catalogue."""
        _check_range(items, self.num_items, "item ids")

    def _counts_in(self, sequences: Sequences) -> Tensor:
        counts = torch.bincount(torch.from_numpy(sequences.items), minlength=self.num_items)
        return counts.to(self.item_counts.device)

    @abstractmethod
    def _score(self, batch: Batch, items: Tensor) -> Tensor: ...

    @abstractmethod
    def _top_k(self, batch: Batch, k: int, item_filter: ItemFilter) -> TopK: ...


def resize_on_load(module: torch.nn.Module, buffers: list[str], cached: str) -> None:
    """Let `buffers` take the size of what is loaded, and drop the property `cached` from them."""
    module.register_load_state_dict_pre_hook(partial(_make_room, buffers, cached))


def _make_room(
    buffers: list[str], cached: str, module: Any, state: Mapping[str, Tensor], prefix: str, *_: Any
) -> None:
    for name in buffers:
        if prefix + name in state:
            setattr(module, name, getattr(module, name).new_empty(state[prefix + name].shape))
    vars(module).pop(cached, None)


def _check_range(values: Tensor, size: int, what: str) -> None:
    if values.is_floating_point() or values.dtype == torch.bool:
        raise InputError(f"{what} must be integers, got {values.dtype}")
    if values.numel():
        low, high = map(int, values.aminmax())
        if low < 0 or high >= size:
            raise InputError(f"{what} must be from 0 to {size - 1}, got {low if low < 0 else high}")
