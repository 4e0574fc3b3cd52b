import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.metrics import LinkPredHitRatio, LinkPredMRR, LinkPredNDCG

from pyg_seqrec import InputError, metrics


@pytest.mark.parametrize(
    ("name", "oracle"), [("hr", LinkPredHitRatio), ("mrr", LinkPredMRR), ("ndcg", LinkPredNDCG)]
)
@pytest.mark.parametrize("k", [2, 10, 20])
def test_ranking_metrics_agree_with_pygs(name, oracle, k):
    scores, items = torch.randn(300, 50).topk(21)
    labels, expected = torch.randint(50, (300,)), oracle(k)
    expected.update(items[:, :k], torch.stack([torch.arange(300), labels]))
    ranks = metrics.ranks_in_lists(scores.numpy(), items.numpy(), labels.numpy())
    assert metrics.gains(f"{name}@{k}", ranks).mean() == pytest.approx(float(expected.compute()))


def test_auc_and_gauc_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels, negatives = random.integers(3, 9, 6) * 1.0, random.integers(0, 9, (6, 20)) * 1.0

    def oracle(rows):
        scores = np.column_stack([labels[rows], negatives[rows]])
        return roc_auc_score(np.tile(np.arange(21) == 0, len(scores)), scores.ravel())

    assert metrics.auc(labels, negatives) == pytest.approx(oracle(slice(None)))
    expected = (3 * oracle(slice(3)) + oracle(slice(3, 4)) + 2 * oracle(slice(4, 6))) / 6
    assert metrics.gauc(labels, negatives, np.array([0, 0, 0, 4, 7, 7])) == pytest.approx(expected)


def test_ties_count_against_the_model_and_empty_places_match_no_label():
    scores = np.array([[3, 3, 3], [3, 2, 2], [1, -np.inf, -np.inf]])
    items = np.array([[7, 8, 9], [7, 8, 9], [7, -1, -1]])
    assert metrics.ranks_in_lists(scores, items, np.array([7, 8, -1])).tolist() == [3, 3, np.inf]


def test_nan_is_an_error():
    with pytest.raises(InputError, match="NaN"):
        metrics.ranks_in_lists(np.array([[np.nan, 1]]), np.array([[4, 5]]), np.array([4]))
    with pytest.raises(InputError, match="NaN"):
        metrics.ranks_among(np.array([1.0]), np.array([[np.nan]]))


def test_copies_within_a_sequence_do_not_narrow_the_interval():
    values, groups = np.arange(400) % 2 * 1.0, np.arange(400)
    interval = metrics.bootstrap_interval(values, groups)
    assert interval == pytest.approx((0.5 - 0.049, 0.5 + 0.049), abs=0.01)
    assert metrics.bootstrap_interval(values.repeat(9), groups.repeat(9)) == pytest.approx(interval)
