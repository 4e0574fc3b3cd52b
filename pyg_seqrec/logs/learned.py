"""A model's record of its training data, which keeps `evaluate` from scoring rows it learned.

Neither content nor ids alone identify a row: short sessions coincide, and another file may reuse
session ids. So each check first asks whether two logs are the same data, and only then whether
a label was among the training events.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.hashing import Hashes, combine, hash_ids, mix, totals
from pyg_seqrec.logs.log import SECOND, Log, Mask
from pyg_seqrec.logs.split import Cases, Split
from pyg_seqrec.sequences import Ints

MAX_KEYS = 1 << 17
"""Of each kind, the smallest keys are kept: a sample that any other log can reproduce."""

_VALUE_BITS = np.uint64(20)
_MIN_DISTINCTIVE_ROWS = 10
_RUN = 5
"""So many events in a row seldom coincide."""

Keys = dict[str, Hashes]


@dataclass(frozen=True, eq=False)
class Learned:
    """Hashes of the rows of every log that a model was trained on. It holds no raw id."""

    logs: tuple[Keys, ...]
    fingerprint: str
    """A hex digest of the training sequences, in their order."""

    @classmethod
    def of(cls, split: Split) -> Self:
        sequences = split.train.sequences
        digest = hashlib.sha256(sequences.offsets.astype("<i8").data)
        digest.update(hash_ids(split.train.vocabulary.ids)[sequences.items].astype("<u8").data)
        keys = {
            kind: np.sort(keys[applies])[:MAX_KEYS].copy()
            for kind, keys, applies in _event_keys(split.unfiltered_train)
            if applies.any()
        }
        return cls((keys,), digest.hexdigest())

    def __or__(self, other: Self) -> Self:
        digest = hashlib.sha256((self.fingerprint + other.fingerprint).encode())
        return type(self)(self.logs + other.logs, digest.hexdigest())

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {
            f"{number}.{kind}": keys.view(np.int64)
            for number, log in enumerate(self.logs)
            for kind, keys in log.items()
        }
        return arrays | {"fingerprint": np.array(list(bytes.fromhex(self.fingerprint)), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        logs: dict[str, Keys] = {}
        for name in sorted(arrays.keys() - {"fingerprint"}):
            number, _, kind = name.partition(".")
            if arrays[name].dtype != np.int64 or arrays[name].ndim != 1 or not arrays[name].size:
                raise InputError("the model's record of its training data is damaged")
            logs.setdefault(number, {})[kind] = arrays[name].view(np.uint64)
        if "fingerprint" not in arrays or not logs:
            raise InputError("the model's record of its training data is incomplete")
        return cls(tuple(logs.values()), arrays["fingerprint"].tobytes().hex())

    def refuse_overlap(self, cases: Cases) -> None:
        """Raises `InputError` if the model learned from labels of `cases`."""
        source = cases.source
        first_label = source.sequences.lengths
        first_label[cases.rows] = cases.first_label
        is_label = source.positions >= np.repeat(first_label, source.sequences.lengths)
        # One for each sequence, since the runs of a sequence match or miss together.
        first_run = np.repeat(np.maximum(first_label, _RUN - 1), source.sequences.lengths)
        is_probe = source.positions == first_run
        for kind, keys, applies in _event_keys(source):
            for learned in (log for log in self.logs if kind in log):
                in_sample = applies
                if len(learned[kind]) == MAX_KEYS:
                    in_sample = applies & (keys < learned[kind][-1])
                rows = keys[in_sample], is_label[in_sample]
                if kind == "content":
                    unnamed = "named" not in learned or not _is_named(source)
                    overlap = _same_content(learned[kind], *rows, unnamed)
                elif kind == "runs":
                    overlap = _same_runs(learned[kind], *rows, is_probe[in_sample])
                elif kind == "paired":
                    # Times tell a user who repeats a pair from a row that comes back.
                    untimed = "timed" not in learned or source.times is None
                    overlap = untimed and _same_pairs(learned[kind], *rows)
                else:
                    overlap = _same_events(learned[kind], *rows)
                if overlap:
                    raise InputError(
                        "the model learned from rows of this test part, so its figures would be "
                        "too high: evaluate on newer data, or train with this part held out "
                        "(the same --split, without --all)"
                    )


def _is_named(log: Log) -> bool:
    return log.kind in ("sessions", "users")


def _event_keys(log: Log) -> Iterator[tuple[str, Hashes, Mask]]:
    """Each kind of key that `log` supports: a key for each event, and the events it applies to."""
    lengths, positions = log.sequences.lengths, log.positions
    items = hash_ids(log.vocabulary.ids)[log.sequences.items]
    # A sum ignores order, which events with equal times take from the file.
    sums = totals(items)
    prefixes = mix(sums[1:] - np.repeat(sums[log.sequences.offsets[:-1]], lengths))
    yield "content", prefixes, positions > 0
    # Runs and pairs do not depend on where a history was cut.
    before = sums[:-1] - np.roll(sums[:-1], _RUN - 1)
    yield "runs", combine(before, items), positions >= _RUN - 1
    if not _is_named(log):
        return
    names = np.repeat(hash_ids(log.names), lengths)
    yield "named", _keys(combine(names, positions), prefixes), positions > 0
    yield "paired", _keys(names, combine(np.roll(items, 1), items)), positions > 0
    if log.times is not None:
        # Without the `#2` that numbers a user's sessions, which depends on the session gap.
        owners = pc.replace_substring_regex(log.names.cast(pa.string()), r"#\d+$", "")
        moments = combine(np.repeat(hash_ids(owners), lengths), log.times // SECOND)
        yield "timed", _keys(moments, items), positions >= 0


def _keys(places: Hashes, values: Hashes) -> Hashes:
    """The high bits say where an event is, and the low bits what it holds."""
    return (places >> _VALUE_BITS << _VALUE_BITS) | (values >> (np.uint64(64) - _VALUE_BITS))


def _counts(wanted: Hashes, among: Hashes) -> Ints:
    """How often each wanted key occurs in a sorted array."""
    return np.searchsorted(among, wanted, "right") - np.searchsorted(among, wanted, "left")


def _learned_labels(learned: Hashes, keys: Hashes, is_label: Mask) -> int:
    """The labels that match a learned row which no row outside the test part accounts for."""
    labels, repeats = np.unique(keys[is_label], return_counts=True)
    surplus = _counts(labels, learned) - _counts(labels, np.sort(keys[~is_label]))
    return int(np.clip(surplus, 0, repeats).sum())


def _same_events(learned: Hashes, keys: Hashes, is_label: Mask) -> bool:
    """Two logs are the same data if they mostly agree wherever both have an event."""
    shared = np.count_nonzero(_counts(keys >> _VALUE_BITS, learned >> _VALUE_BITS))
    agreeing = np.count_nonzero(_counts(keys, learned))
    return bool(2 * agreeing > shared) and _learned_labels(learned, keys, is_label) > 0


def _same_pairs(learned: Hashes, keys: Hashes, is_label: Mask) -> bool:
    """The labels of known users repeat those users' learned pairs far beyond chance."""
    labels = keys[is_label]
    labels = labels[_counts(labels >> _VALUE_BITS, learned >> _VALUE_BITS) > 0]
    if len(labels) < _MIN_DISTINCTIVE_ROWS:
        return False
    # By chance: the same pairs under other users' names, or as often as users repeat themselves.
    swapped = _keys(np.roll(labels, len(labels) // 2), labels << (np.uint64(64) - _VALUE_BITS))
    repeats = _counts(learned, learned) > 1
    chance = max(np.mean(_counts(swapped, learned) > 0), np.mean(repeats))
    return bool(_learned_labels(learned, keys, is_label) > (1 + chance) / 2 * len(labels))


def _same_runs(learned: Hashes, keys: Hashes, is_label: Mask, is_probe: Mask) -> bool:
    """Labels end runs that were learned just once, well beyond chance."""
    probes = keys[is_probe]
    matches = (_counts(probes, learned) == 1) & (_counts(probes, np.sort(keys[~is_label])) == 0)
    # Good-Turing: a new run meets a lone one about as often as a learned run has one twin.
    chance = np.mean(_counts(learned, learned) == 2)
    beyond = _MIN_DISTINCTIVE_ROWS + (2 * chance + 0.05) * len(probes)
    return bool(len(np.unique(probes[matches])) >= beyond)


def _same_content(learned: Hashes, keys: Hashes, is_label: Mask, unnamed: bool) -> bool:
    """Without ids: the log holds every learned row, or its labels match far beyond chance."""
    matches = _learned_labels(learned, keys, is_label)
    rows, repeats = np.unique(learned, return_counts=True)
    found = _counts(rows, np.sort(keys))
    if len(learned) == MAX_KEYS:  # the sample stops partway through its last row
        found[-1] = repeats[-1]
    holds_all = np.all(found >= repeats) if unnamed else np.array_equal(found, repeats)
    # Good-Turing: a new row matches about as often as the learned rows match one another.
    chance = repeats[repeats > 1].sum() / len(learned)
    far_beyond = max(_MIN_DISTINCTIVE_ROWS, (1 + chance) / 2 * np.count_nonzero(is_label))
    return bool(matches > 0 and holds_all) or bool(chance < 0.5 and matches >= far_beyond)
