"""What `inspect` reports."""

from typing import Any

import numpy as np

from pyg_seqrec.logs.log import Log
from pyg_seqrec.logs.split import Split
from pyg_seqrec.vocabulary import UNKNOWN


def summarize(log: Log, split: Split | None = None) -> dict[str, Any]:
    """Sizes, lengths, repeat rate, time span, columns and the split, as JSON values."""
    lengths = log.sequences.lengths
    return {
        "kind": log.kind,
        **_sizes(log),
        "lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "mean": float(lengths.mean()),
            "max": int(lengths.max()),
        },
        "time_span": _time_span(log),
        "columns": log.columns,
        "split": None if split is None else _describe(split),
    }


def _sizes(log: Log) -> dict[str, Any]:
    return vars(log.sequences.profile()).copy()


def _time_span(log: Log) -> dict[str, str] | None:
    if log.times is None:
        return None
    ends = np.array([log.times.min(), log.times.max()], "datetime64[us]")
    first, last = np.datetime_as_string(ends, "s", "UTC").tolist()
    return {"first": first, "last": last}


def _describe(split: Split) -> dict[str, Any]:
    test = split.test.log
    is_label = test.positions >= np.repeat(split.test.first_label, test.sequences.lengths)
    labels = split.train.vocabulary.rows_of(test.vocabulary)[test.sequences.items[is_label]]
    return {
        "name": split.options.split,
        "description": split.description,
        "train": _sizes(split.train),
        "test": {
            "sequences": len(test),
            "examples": len(labels),
            "unknown_labels": int(np.count_nonzero(labels == UNKNOWN)),
        },
    }
