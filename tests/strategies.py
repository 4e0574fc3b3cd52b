"""Inputs that several tests share."""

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
