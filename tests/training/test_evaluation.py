import numpy as np
import pytest
import torch

from pyg_seqrec import InputError
from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.models import TAGNN, Popular
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Ranker, evaluate_full, evaluate_sampled
from pyg_seqrec.training.evaluation import draw_negatives
from tests.strategies import batch_of


def popular(counts, exclude_seen=False):
    model = Popular(len(counts))
    model.item_counts += torch.tensor(counts)
    return Ranker(model, exclude_seen)


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_ranks_equal_those_of_all_scores(exclude_seen):
    model, lists = TAGNN(40, 8, max_events=3).freeze(), torch.randint(40, (20, 6)).tolist()
    expected = []
    for events, end in [(events, end) for events in lists for end in range(1, 6)]:
        scores = model.score(batch_of([events[:end][-3:]]), torch.arange(40))[0].detach()
        if exclude_seen:
            scores[events[:end]] = -torch.inf
        expected.append(int((scores >= scores[events[end]]).sum()))
    result = evaluate_full(Ranker(model, exclude_seen), SequenceDataset(lists))
    assert np.minimum(result.ranks, 21).tolist() == np.minimum(expected, 21).tolist()
    assert result.figures["hr@10"] == np.mean(np.array(expected) <= 10)


def test_a_tie_that_runs_past_the_cutoff_is_a_miss():
    cases = SequenceDataset([[0, label] for label in range(20)])
    assert evaluate_full(popular([1] * 21), cases).figures["hr@20"] == 0
    assert evaluate_full(popular([1] * 20 + [0]), cases).figures["mrr@20"] == pytest.approx(1 / 20)


def test_an_unknown_label_is_a_miss_and_an_unknown_history_gets_popular_items():
    ranker, cases = popular([5, 3, 1]), SequenceDataset([[0, -1], [-1, 1]])
    result = evaluate_full(ranker, cases)
    assert (result.ranks.tolist(), result.unknown_labels) == ([np.inf, 2], 1)
    sampled = evaluate_sampled(ranker, cases, np.array([[-1, 2], [0, -1]]))
    assert (sampled.protocol, sampled.ranks.tolist()) == ("sampled", [np.inf, 2])


def test_a_nan_weight_is_an_error():
    model = TAGNN(40, 8)
    model.embedding.weight.data[39] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        evaluate_full(Ranker(model.freeze(), False), SequenceDataset([[1, 2]]))


def test_drawn_negatives_are_seeded_distinct_and_outside_the_sequence():
    sequences = Sequences.from_lists([[0, 3, 3, 4, -1], [9, 1, 2]])
    drawn = draw_negatives(sequences, 10, 7, seed=0)
    assert np.sort(drawn).tolist() == [[1, 2, 5, 6, 7, 8, 9], [0, 3, 4, 5, 6, 7, 8]]
    assert np.array_equal(drawn, draw_negatives(sequences, 10, 7, seed=0))
    assert not np.array_equal(drawn, draw_negatives(sequences, 10, 7, seed=1))
    with pytest.raises(InputError, match="cannot draw 8"):
        draw_negatives(sequences, 10, 8, seed=0)
