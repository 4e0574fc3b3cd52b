"""Several models on one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyg_seqrec.logs import read_log
from pyg_seqrec.recommender.fitting import data_options
from pyg_seqrec.recommender.recommender import Recommender

BASELINES = ("popular", "knn")
METRICS = ("hr@10", "hr@20", "mrr@20", "ndcg@10")


@dataclass(frozen=True)
class Contender:
    """One model's figures over the whole catalogue, as fractions."""

    model: str
    figures: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """95%, bootstrapped by sequence."""
    coverage: float
    """The share of the catalogue that is in some top 20."""
    training_seconds: float


def with_baselines(models: Sequence[str], options: dict[str, Any]) -> list[Recommender]:
    """The baselines, and the named neural models with these options."""
    shared = {name: value for name, value in options.items() if name == "exclude_seen"}
    sessions = {name: value for name, value in options.items() if name not in ("epsilon", "layout")}
    neural = [
        Recommender(name, **(options if name == "surge" else sessions))
        for name in dict.fromkeys(models)
        if name not in BASELINES
    ]
    return [Recommender(name, **shared) for name in BASELINES] + neural


def compare(
    data: Any, recommenders: Sequence[Recommender], items: Any = None, **options: Any
) -> list[Contender]:
    """Fit each recommender to the training part of `data`, and score it on the test part.

    Args:
        **options: the fields of `ReadOptions` and `SplitOptions`.
    """
    log, rows = read_log(data, data_options(options)[0]), []
    for recommender in recommenders:
        result = recommender.fit(log, items=items, hold_out=True, **options).evaluate(log)
        rows.append(
            Contender(
                recommender.name,
                {metric: result.figures[metric] for metric in METRICS},
                {metric: result.interval(metric) for metric in METRICS},
                result.figures["coverage@20"],
                recommender.describe()["training"]["seconds"],
            )
        )
    return rows
