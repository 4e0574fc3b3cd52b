"""Inputs that several tests share."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st

from pyg_seqrec.data import session_batch
from pyg_seqrec.sequences import Sequences

NUM_ITEMS = 30
# Repeats, a self-loop, a repeated transition, one event, and one item throughout.
SESSIONS = [[1, 2, 1, 3, 3], [4], [5, 5, 5], [9, 8, 7, 6, 9, 8], [0, 29], [*range(25), 3]]
LABELS = [1, 0, 5, 29, 12, 24]

sessions = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=8), min_size=1, max_size=6)


def batch_of(lists, labels=None):
    return session_batch(Sequences.from_lists(lists), None if labels is None else np.array(labels))


def plain_pair_counts(lists):
    """`[source, partner, kind]`: next, previous, later, earlier and near."""
    counts = np.zeros((NUM_ITEMS, NUM_ITEMS, 5))
    for items in lists:
        for (i, first), (j, second) in combinations(enumerate(items), 2):
            if first != second and j - i <= 30:
                counts[first, second, [0, 2, 4]] += j - i == 1, 0.8 ** (j - i - 1), 1
                counts[second, first, [1, 3, 4]] += j - i == 1, 0.8 ** (j - i - 1), 1
    return counts


def plain_votes(counts, history):
    """`[item, kind]`, and whether the history holds the item."""
    rows, weights = counts[history[::-1]], 1 / np.arange(1, len(history) + 1)
    recent = np.average(rows[..., 2:4], 0, weights)
    near = rows[..., 4] / rows[..., 4].sum(1, keepdims=True).clip(min=1)
    is_own = np.isin(np.arange(NUM_ITEMS), history)
    return np.column_stack([rows[0, :, :2], recent, near.mean(0), is_own])
