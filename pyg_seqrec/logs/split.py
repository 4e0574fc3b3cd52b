"""Holding out a test part, and filtering what is left."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.config.data import SplitOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import Log, Mask, logger
from pyg_seqrec.sequences import Ints

_VALIDATION_EVENTS = 30_000


@dataclass(frozen=True, eq=False)
class Cases:
    """In sequence `i` of `log`, each event from position `first_label[i]` on is a label."""

    log: Log
    """Whole histories, unfiltered, in the source's own vocabulary."""
    first_label: Ints
    source: Log
    """The log that these sequences were taken from."""
    rows: Ints
    """Which sequences of `source` they are."""
    description: str

    @property
    def examples(self) -> int:
        return int((self.log.sequences.lengths - self.first_label).sum())


@dataclass(frozen=True, eq=False)
class Split:
    train: Log
    """Filtered, with a vocabulary of its own items, most frequent first."""
    test: Cases
    options: SplitOptions
    """With `auto` resolved."""
    description: str
    train_lengths: Ints
    """How many events of each sequence of `test.source` were not held out."""

    @property
    def unfiltered_train(self) -> Log:
        return self.test.source.keep_events(_first_events(self.test.source, self.train_lengths))


def split_log(log: Log, options: SplitOptions | None = None) -> Split:
    """Holds out the test part that `options` names."""
    options = _resolved(log, options)
    train_lengths, description = _RULES[options.split](log, options)
    return _split(_testable(_cases(log, train_lengths, description)), options, train_lengths)


def whole_log(log: Log, options: SplitOptions | None = None) -> Split:
    """Holds out nothing. The filters still apply."""
    options, lengths = _resolved(log, options), log.sequences.lengths
    if options.test_date:
        raise InputError("--test-date has no effect when nothing is held out (--all)")
    return _split(_cases(log, lengths, "nothing held out"), options, lengths)


def validation_split(split: Split) -> Split:
    """The training part, split again as its test part was: by last events or by last sessions."""
    train, rule = split.train, split.options.split
    if rule == "last-event" or (rule == "date" and train.kind != "sessions"):
        return split_log(train, SplitOptions(split="last-event"))
    fraction = min(_VALIDATION_EVENTS / len(train.sequences.items), SplitOptions().test_fraction)
    return split_log(train, SplitOptions(split="last-sessions", test_fraction=fraction))


def held_out(log: Log, options: SplitOptions, everything: bool = False) -> Cases:
    """The test part of `split_log`, which here may leave nothing to train on.

    With `everything`, each event but a sequence's first is a label, whatever `options` say.
    """
    if everything:
        _require_pairs(log)
        return _cases(log, np.zeros(len(log), np.int64), "every event but each sequence's first")
    options = _resolved(log, options)
    return _testable(_cases(log, *_RULES[options.split](log, options)))


def _require_pairs(log: Log) -> None:
    if not np.any(log.sequences.lengths > 1):
        raise InputError("the data has no sequence of two events, so there is nothing to predict")


def _resolved(log: Log, options: SplitOptions | None) -> SplitOptions:
    _require_pairs(log)
    options = options or SplitOptions()
    if options.split == "auto":
        by_kind = {"papers": "papers", "sessions": "last-sessions"}.get(log.kind, "last-event")
        options = options.model_copy(update={"split": "date" if options.test_date else by_kind})
    if options.split != "last-sessions" and options.test_fraction != SplitOptions().test_fraction:
        raise InputError(
            f"--test-fraction has no effect on the {options.split} split: "
            "drop it, or give --split last-sessions"
        )
    return options


def _cases(log: Log, train_lengths: Ints, description: str) -> Cases:
    first_label = np.maximum(train_lengths, 1)
    rows = np.flatnonzero(first_label < log.sequences.lengths)
    return Cases(log.take(rows), first_label[rows], log, rows, description)


def _testable(cases: Cases) -> Cases:
    if not cases.examples:
        raise InputError(f"nothing to test on in {cases.description}: choose another --split")
    return cases


def _split(test: Cases, options: SplitOptions, train_lengths: Ints) -> Split:
    log, description = test.source, test.description
    if options.split == "papers":
        # The events before a published session's first label are not training data either.
        train_lengths = np.where(train_lengths < log.sequences.lengths, 0, train_lengths)
    if not np.any(train_lengths > 1):
        raise InputError(
            f"no sequence of two events is left to train on after holding out {description}: "
            "choose another --split, or hold out nothing with --all"
        )
    train = _filtered(log.keep_events(_first_events(log, train_lengths)), options)
    return Split(train.with_own_vocabulary(), test, options, description, train_lengths)


def _first_events(log: Log, counts: Ints) -> Mask:
    return log.positions < np.repeat(counts, log.sequences.lengths)


def _filtered(train: Log, options: SplitOptions) -> Log:
    """Rare items go first, then the sequences that are too short without them."""
    if options.min_item_count == options.min_length == 1:
        return train
    items = train.sequences.items
    kept = train.keep_events(np.bincount(items)[items] >= options.min_item_count)
    kept = kept.take(np.flatnonzero(kept.sequences.lengths >= options.min_length))
    filters = f"--min-item-count {options.min_item_count} and --min-length {options.min_length}"
    if not np.any(kept.sequences.lengths > 1):
        raise InputError(f"{filters} leave no sequence of two events to train on")
    logger.info(f"{filters} keep {len(kept.sequences.items):,} of {len(items):,} training events")
    return kept


# A rule gives the number of training events in each sequence, and says what it holds out.


def _papers(log: Log, options: SplitOptions) -> tuple[Ints, str]:
    if log.published_first_label is None:
        raise InputError("this data is not a papers' split: choose another --split")
    return log.published_first_label, "the published test examples"


def _last_event(log: Log, options: SplitOptions) -> tuple[Ints, str]:
    lengths = log.sequences.lengths
    return lengths - (lengths > 1), "the last event of each sequence"


def _last_sessions(log: Log, options: SplitOptions) -> tuple[Ints, str]:
    lengths = log.sequences.lengths
    order = np.arange(len(log))
    if log.times is not None:
        # Names settle ties, so that the order of the file's rows does not.
        ends = pa.table({"end": log.times[log.sequences.offsets[1:] - 1], "name": log.names})
        keys = [("end", "ascending"), ("name", "ascending")]
        order = pc.sort_indices(ends, keys).to_numpy()
    testable = np.flatnonzero(lengths[order] > 1)
    count = math.ceil(round(options.test_fraction * len(testable), 6)) or 1
    lengths[order[testable[-count] :]] = 0
    by = "in file order" if log.times is None else "by end time"
    return lengths, f"the last {count:,} sessions {by} ({options.test_fraction * 100:g}%)"


def _date(log: Log, options: SplitOptions) -> tuple[Ints, str]:
    if log.times is None:
        raise InputError("a split at a date needs times, and this data has none")
    date = datetime.fromisoformat(str(options.test_date))
    since_1970 = date.replace(tzinfo=date.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    before = log.times < since_1970 // timedelta(microseconds=1)
    return log.sequences.keep_events(before).lengths, f"the events from {options.test_date} on"


_RULES: dict[str, Callable[[Log, SplitOptions], tuple[Ints, str]]] = {
    "papers": _papers,
    "last-event": _last_event,
    "last-sessions": _last_sessions,
    "date": _date,
}
