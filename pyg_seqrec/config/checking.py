"""Validating options, with one plain message for a mistake."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pyg_seqrec.errors import InputError

T = TypeVar("T")


def checked(kind: type[T], values: Mapping[str, Any]) -> T:
    """A pydantic model or a dataclass of `kind`, made from `values`."""
    try:
        return TypeAdapter(kind).validate_python(dict(values))
    except ValidationError as error:
        raise InputError(describe(error)) from None


def describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown option {name!r}"
    reason = problem["msg"].removeprefix("Value error, ")
    return f"bad {name} {problem['input']!r}: {reason}" if name else reason
