"""One entry for every kind of source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pyg_seqrec.config.checking import checked
from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import ROLES, role_of
from pyg_seqrec.logs.events import read_events
from pyg_seqrec.logs.lines import read_lines
from pyg_seqrec.logs.lists import read_lists
from pyg_seqrec.logs.log import Log, logger
from pyg_seqrec.logs.papers import read_papers_split
from pyg_seqrec.logs.tables import Table, is_frame, open_file, open_frame, workspace
from pyg_seqrec.logs.text import find_files

_TABLE_OPTIONS = (*(f"{role}_column" for role in ROLES), "event_types", "session_gap")


def read_log(source: Any, options: ReadOptions | None = None, **overrides: Any) -> Log:
    """Reads sequences of item ids, each in time order.

    Args:
        source: a log file or a pattern such as `logs/*.csv`; a pandas, Polars or Arrow frame;
            lists of ids; a file of `user item item …` lines; or a folder with a papers' split.
        options: how to read it, where the defaults cannot tell.
        **overrides: fields of `ReadOptions`, such as `item_column="sku"`.
    """
    options = checked(ReadOptions, dict(options or {}) | overrides)
    if not isinstance(source, Log):
        return replace(_read(source, options), options=options)
    for name, value in options.model_dump(exclude_defaults=True).items():
        if value != getattr(source.options, name):
            raise InputError(
                f"{name} cannot change a log that is already read: give it to read_log"
            )
    return source


def _read(source: Any, options: ReadOptions) -> Log:
    if isinstance(source, str | os.PathLike):
        with workspace(str(source)) as space:
            paths = find_files(source)
            if paths[0].is_dir():
                return _accepted(read_papers_split(paths[0]), options)
            opened = [open_file(path, options, space) for path in paths]
            tables = [table for table in opened if isinstance(table, Table)]
            if len(tables) == len(paths):
                return read_events(tables, options, space.database)
            if tables:
                raise InputError(f"{source} matches both tables and 'user item item …' lines")
            return _accepted(
                read_lines([text for text in opened if isinstance(text, tuple)]), options
            )
    if is_frame(source) or _is_columns(source):
        with workspace("the data frame") as space:
            frame = _as_table(source) if isinstance(source, Mapping) else source
            return read_events([open_frame(frame, space)], options, space.database)
    if not isinstance(source, Iterable):
        raise InputError(
            f"expected a path, a data frame or lists of item ids, not {type(source).__name__}"
        )
    return _accepted(read_lists(source), options)


def read_like(source: Any, earlier: ReadOptions, changes: ReadOptions) -> Log:
    """Reads a table as an earlier one was read, but for the options set in `changes`."""
    inherited = earlier.model_dump(exclude_defaults=True, exclude=changes.model_fields_set)
    has_columns = isinstance(source, str | os.PathLike) or is_frame(source) or _is_columns(source)
    if not inherited or not has_columns:
        return read_log(source, changes)
    try:
        log = read_log(source, changes, **inherited)
    except InputError:
        with suppress(InputError):
            if not (log := read_log(source, changes)).columns:  # sequences, not a table
                return log
        raise
    logger.info(f"read as in training: {inherited}")
    return log


def read_negatives(path: str | Path) -> Log:
    """A line for each user: the user, then the items to rank that user's label against."""
    return read_log(path, file_layout="lines")


def read_histories(
    source: Any, options: ReadOptions | None = None, chunk: int = 10_000
) -> Iterator[Log]:
    """The sequences of `source`, `chunk` at a time, each part with its own vocabulary.

    A sequence's events may lie anywhere in a log, so all of it is read first, as integers.
    """
    log = read_log(source, options)
    for start in range(0, len(log), chunk):
        yield log.take(np.arange(start, min(start + chunk, len(log)))).with_own_vocabulary()


def _is_columns(source: Any) -> bool:
    """A dict of columns, as against a dict of each user's items."""
    return isinstance(source, Mapping) and any(role_of(str(key)) == "item" for key in source)


def _as_table(columns: Mapping[Any, Any]) -> pa.Table:
    def array(cells: Any) -> pa.Array:
        try:
            return pa.table({"cells": cells})[0]
        except OverflowError:  # integers wider than 64 bits
            return pa.array([None if cell is None else str(cell) for cell in cells])

    return pa.table({name: array(cells) for name, cells in columns.items()})


def _accepted(log: Log, options: ReadOptions) -> Log:
    """For sources that are sequences already."""
    if given := [name for name in _TABLE_OPTIONS if getattr(options, name)]:
        flag = "--" + given[0].replace("_", "-")
        raise InputError(f"{flag} needs a table with an event a row, but the data holds sequences")
    if not len(log.sequences.items):
        raise InputError("the data is empty: no sequence has an item")
    return log
