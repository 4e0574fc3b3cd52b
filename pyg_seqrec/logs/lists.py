"""Python lists of item ids."""

from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import Log


def read_lists(source: Iterable[Any]) -> Log:
    """A list of ids for each sequence, or a mapping from each sequence's name to its list."""
    names = None
    if isinstance(source, Mapping):
        names, source = id_array(list(source)), source.values()
    elif hasattr(source, "reset_index"):  # a pandas Series
        names = _index_names(source)
    lists = [_as_list(sequence) for sequence in source]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return Log.from_ids(id_array(list(chain.from_iterable(lists))), lengths, names)


def _index_names(series: Any) -> pa.Array | None:
    keys = series.index.tolist()
    if series.index.name is None and keys == list(range(len(keys))):
        return None
    keys = ["/".join(map(str, key)) if isinstance(key, tuple) else key for key in keys]
    return id_array([key if type(key) is int else str(key) for key in keys])


def id_array(ids: list[Any]) -> pa.Array:
    """The ids as int64 if all are integers that fit, and otherwise as text."""
    kinds = set(map(type, ids))
    for kind in kinds:
        if kind is bool or not issubclass(kind, str | int | np.integer):
            raise InputError(f"an id must be text or an integer, not {kind.__name__}")
    try:
        if not any(issubclass(kind, str) for kind in kinds):
            return pa.array(ids, pa.int64())
    except (OverflowError, pa.ArrowInvalid):
        pass  # wider than 64 bits
    try:
        return pa.array(map(str, ids), pa.string(), size=len(ids))
    except ValueError as error:
        raise InputError(f"an id cannot be written as text: {error}") from error


def _as_list(sequence: Any) -> list[Any] | tuple[Any, ...]:
    if hasattr(sequence, "tolist"):  # a NumPy array or a tensor
        sequence = sequence.tolist()
    if isinstance(sequence, list | tuple):
        return sequence
    if isinstance(sequence, str | bytes | Mapping | Set) or not isinstance(sequence, Iterable):
        raise InputError(
            "expected a list of item ids for each sequence, such as [['a', 'b'], ['c']], "
            f"but one sequence is of type {type(sequence).__name__}"
        )
    return list(sequence)
