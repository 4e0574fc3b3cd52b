"""The bodies of requests and answers, and the limits on them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, StrictInt, StrictStr
from typing_extensions import TypedDict

MAX_BODY_BYTES = 4 * 2**20
MAX_HISTORY = 10_000
MAX_FILTER = 100_000
MAX_K = 1_000
MAX_QUEUE = 512
MAX_QUERY = 200

# Otherwise each side of the union reports its own error, and neither tells the whole truth.
_ONE_ERROR = {"custom_error_type": "id", "custom_error_message": "An id is text or an integer"}
Id = Annotated[StrictStr | StrictInt, GetPydanticSchema(lambda kind, of: of(kind) | _ONE_ERROR)]
Filter = Annotated[tuple[Id, ...], Field(max_length=MAX_FILTER, fail_fast=True)]


class HistoryBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    items: list[Id] = Field(
        max_length=MAX_HISTORY, fail_fast=True, description="The history, oldest first."
    )


class RecommendBody(HistoryBody):
    k: StrictInt = Field(10, ge=1, le=MAX_K, description="How many items.")
    allow: Filter | None = Field(None, description="Rank only these items.")
    block: Filter | None = Field(None, description="Never return these items.")
    exclude_seen: bool | None = Field(
        None, strict=True, description="Overrides the choice made in training."
    )


class ExplainBody(HistoryBody):
    target: Id | None = Field(None, description="By default, the best recommendation.")


class Item(TypedDict):
    item: str
    title: str | None


class ScoredItem(Item):
    score: float


class RecommendAnswer(TypedDict):
    """The best items, best first. With no known id, `is_fallback` marks the popular items."""

    items: list[ScoredItem]
    unknown: list[str]
    is_fallback: bool


class Event(Item):
    position: int
    weight: float
    cluster: int | None


class ExplainAnswer(ScoredItem):
    """The events that the model reads. Each edge is a pair of their positions, from 1."""

    events: list[Event]
    edges: list[tuple[int, int]]
    unknown: list[str]


class SearchAnswer(TypedDict):
    items: list[Item]


class HealthAnswer(TypedDict):
    status: Literal["ok"]
    model: str
    num_items: int
    can_explain: bool


class Refusal(TypedDict):
    detail: str
