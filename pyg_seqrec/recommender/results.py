"""What a `Recommender` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyg_seqrec.vocabulary import ItemId


class Recommendation(NamedTuple):
    item: ItemId
    score: float


class Recommendations(list[Recommendation]):
    """The best items, best first."""

    def __init__(
        self, items: Iterable[Recommendation], unknown: list[ItemId], is_fallback: bool
    ) -> None:
        super().__init__(items)
        self.unknown = unknown
        """The ids in the history that the model does not know and skipped."""
        self.is_fallback = is_fallback
        """No id was known, so these are the popular items."""


class ExplainedEvent(NamedTuple):
    position: int
    """In the history as given, from 1."""
    item: ItemId
    title: str | None
    weight: float
    """The event's share of the model's attention; the weights sum to 1."""
    cluster: int | None
    """SURGE's interest cluster."""


@dataclass(frozen=True)
class Explanation:
    """Which events led to an item."""

    item: ItemId
    title: str | None
    score: float
    events: list[ExplainedEvent]
    """The known events that the model reads, in order."""
    edges: list[tuple[int, int]]
    """The model's graph, as pairs of event positions."""
    unknown: list[ItemId]

    def to_dict(self) -> dict[str, Any]:
        """JSON values, with ids as text."""
        return vars(self) | {
            "item": str(self.item),
            "events": [event._asdict() | {"item": str(event.item)} for event in self.events],
            "edges": [list(edge) for edge in self.edges],
            "unknown": [str(item) for item in self.unknown],
        }
