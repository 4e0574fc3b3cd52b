"""One entry for every kind of source."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.lines import read_lines
from pyg_seqrec.logs.lists import read_lists
from pyg_seqrec.logs.log import Log
from pyg_seqrec.logs.papers import read_papers_split


def read_log(source: Any, options: ReadOptions | None = None, **overrides: Any) -> Log:
    if isinstance(source, Log):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.exists():
            raise InputError(f"{path} does not exist")
        log = read_papers_split(path) if path.is_dir() else read_lines([path])
    else:
        log = read_lists(source)
    if not len(log.sequences.items):
        raise InputError("the data holds no events")
    return log


def read_negatives(path: str | os.PathLike[str]) -> Log:
    """A line for each user: the user, then the items to rank that user's label against."""
    return read_log(path, layout="lines")


def read_histories(
    source: Any, options: ReadOptions | None = None, chunk: int = 10_000
) -> Iterator[Log]:
    """The sequences of `source`, `chunk` at a time, each part with its own vocabulary."""
    log = read_log(source, options)
    for start in range(0, len(log), chunk):
        yield log.take(np.arange(start, min(start + chunk, len(log)))).with_own_vocabulary()
