import numpy as np
from hypothesis import given

from pyg_seqrec.ops import item_pairs
from pyg_seqrec.ops.item_pairs import NEAR, ItemPairs
from pyg_seqrec.sequences import Sequences
from tests.strategies import NUM_ITEMS, plain_pair_counts, plain_votes, sessions


def counted(lists, size=NUM_ITEMS):
    return ItemPairs.none(size).plus(Sequences.from_lists(lists))


def as_matrix(pairs):
    size = len(pairs.ptr) - 1
    matrix = np.zeros((size, size, pairs.counts.shape[1]))
    matrix[np.repeat(np.arange(size), np.diff(pairs.ptr)), pairs.partners] = pairs.counts / 16
    return matrix


@given(sessions, sessions)
def test_counts_are_the_plain_ones_and_add_up(first, second):
    first = [*first, list(range(NUM_ITEMS)) * 2]  # longer than the reach
    pairs = counted(first).plus(Sequences.from_lists(second))
    np.testing.assert_allclose(as_matrix(pairs), plain_pair_counts(first + second), atol=1 / 15)


@given(sessions, sessions)
def test_votes_are_the_plain_ones(training, histories):
    pairs = counted(training)
    candidates = np.random.default_rng(0).integers(NUM_ITEMS, size=(len(histories), 40))
    found = pairs.votes(Sequences.from_lists(histories), candidates)
    for history, items, votes in zip(histories, candidates, found, strict=True):
        np.testing.assert_allclose(votes, plain_votes(as_matrix(pairs), history)[items], atol=1e-5)


def test_a_large_catalogue_keeps_each_items_most_frequent_partners(monkeypatch):
    monkeypatch.setattr(item_pairs, "_EDGE_BUDGET", 0)
    pairs = counted([[0, item] for item in range(1, 20) for _ in range(item)], 20)
    assert pairs.partners[: pairs.ptr[1]].tolist() == list(range(19, 11, -1))


def test_a_huge_count_does_not_wrap_around():
    assert counted([[0, 1] * 500], 2).counts[:, NEAR].tolist() == [2**15 - 1] * 2
