"""Options for reading a log and for splitting it."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Column = str | int | None


class ReadOptions(BaseModel):
    """How to read a log. A column is a name, a position from 1, or `none` to ignore it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    item_column: Column = Field(
        default=None, description="Column of item ids: name or position from 1."
    )
    session_column: Column = Field(default=None, description="Column of session ids, or 'none'.")
    user_column: Column = Field(default=None, description="Column of user ids, or 'none'.")
    time_column: Column = Field(
        default=None, description="Column of times, or 'none' for file order."
    )
    order_column: Column = Field(
        default=None, description="Column that numbers a sequence's events."
    )
    event_column: Column = Field(
        default=None, description="Column of event types, such as view or buy."
    )
    event_types: tuple[str, ...] = Field(default=(), description="Keep only events of these types.")
    session_gap: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="Start a new session after more than this many idle minutes.",
    )
    date_order: Literal["day-first", "month-first"] | None = Field(
        default=None, description="How to read dates such as 01/02/2024."
    )
    file_layout: Literal["auto", "table", "lines"] = Field(
        default="auto",
        description="A text file holds an event a row (table) or 'user item item' lines.",
    )
    header: bool | None = Field(
        default=None, description="Whether a table's first row names its columns."
    )
    encoding: str | None = Field(
        default=None, description="Text encoding, if not UTF-8, UTF-16 or Windows-1252."
    )


class SplitOptions(BaseModel):
    """Which events to hold out, and which to leave out of training."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    split: Literal["auto", "papers", "last-sessions", "last-event", "date"] = Field(
        default="auto",
        description="What to hold out for testing; auto chooses by the kind of data.",
    )
    test_fraction: float = Field(
        default=0.1, gt=0, lt=1, description="Share of sessions that last-sessions holds out."
    )
    test_date: str | None = Field(
        default=None,
        description="Hold out events from this ISO date or time on (UTC unless zoned).",
    )
    min_item_count: int = Field(
        default=1, ge=1, description="Train only on items with this many training events."
    )
    min_length: int = Field(
        default=1, ge=1, description="Train only on sequences of this many events."
    )

    @field_validator("test_date")
    @classmethod
    def _is_iso(cls, text: str | None) -> str | None:
        if text is not None:
            datetime.fromisoformat(text)
        return text

    @model_validator(mode="after")
    def _date_goes_with_its_split(self) -> Self:
        if self.split == "date" and self.test_date is None:
            raise ValueError("--split date needs --test-date")
        if self.test_date is not None and self.split not in ("auto", "date"):
            raise ValueError(f"--test-date does not go with --split {self.split}")
        return self
