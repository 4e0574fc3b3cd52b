"""Ranking metrics for one label a case. A rank counts from 1; a miss has rank infinity."""

import numpy as np
from numpy.typing import NDArray

from pyg_seqrec.errors import InputError
from pyg_seqrec.sequences import Ints

Values = NDArray[np.floating]


def ranks_among(label_scores: Values, other_scores: Values) -> Values:
    """The rank of each label `[B]` among its other candidates `[B, C]`. Ties count against it.

    A label scored `-inf` is a miss.
    """
    refuse_nan(label_scores, other_scores)
    ranks = 1.0 + (other_scores >= label_scores[:, None]).sum(1)
    return np.where(label_scores == -np.inf, np.inf, ranks)


def ranks_in_lists(scores: Values, items: Ints, labels: Ints) -> Values:
    """The rank of each label in a top list `[B, k]`. Ranks below `k` are exact, ties included."""
    refuse_nan(scores)
    is_label = items == labels[:, None]
    label_scores = np.where(is_label, scores, -np.inf).max(1)
    return ranks_among(label_scores, np.where(is_label, -np.inf, scores))


def gains(metric: str, ranks: Values) -> Values:
    """Each case's value of `hr@k`, `mrr@k` or `ndcg@k`; with no `@k` there is no cutoff."""
    name, _, cutoff = metric.partition("@")
    gain = {"hr": np.isfinite(ranks), "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1)}[name]
    return np.where(ranks <= float(cutoff or "inf"), gain, 0.0)


def auc(label_scores: Values, negative_scores: Values) -> float:
    """The chance that a label outscores a negative of any case. A tie is half a win."""
    refuse_nan(label_scores, negative_scores)
    negatives = np.sort(negative_scores, axis=None)
    below, up_to = (np.searchsorted(negatives, label_scores, side) for side in ("left", "right"))
    return float((below + up_to).mean() / 2 / len(negatives))


def gauc(label_scores: Values, negative_scores: Values, groups: Ints) -> float:
    """The mean of each group's AUC, weighted by its number of labels. `groups` is sorted."""
    cuts = np.flatnonzero(np.diff(groups)) + 1
    parts = zip(np.split(label_scores, cuts), np.split(negative_scores, cuts), strict=True)
    return sum(auc(*part) * len(part[0]) for part in parts) / len(groups)


def bootstrap_interval(values: Values, groups: Ints, resamples: int = 1000) -> tuple[float, float]:
    """A 95% interval for the mean of `values`, from resampling whole groups."""
    _, groups = np.unique(groups, return_inverse=True)
    sums, sizes = np.bincount(groups, values), np.bincount(groups)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(resamples))
    low, high = np.quantile([sums[d].sum() / sizes[d].sum() for d in draws], [0.025, 0.975])
    return float(low), float(high)


def refuse_nan(*scores: Values) -> None:
    if any(np.isnan(part).any() for part in scores):
        raise InputError("the model gave a NaN score: its training diverged or it is damaged")
