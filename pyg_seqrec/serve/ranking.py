"""Answers to `/recommend`, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

from pyg_seqrec.errors import InputError
from pyg_seqrec.recommender import Recommender
from pyg_seqrec.serve.schemas import RecommendAnswer
from pyg_seqrec.vocabulary import ItemId


@dataclass(frozen=True)
class RankingWork:
    """Requests share a batch only if all of this is equal: SURGE's shortlist depends on it."""

    recommender: Recommender
    k: int = 10
    allow: tuple[ItemId, ...] | None = None
    block: tuple[ItemId, ...] | None = None
    exclude_seen: bool | None = None

    def __call__(self, histories: list[list[ItemId]]) -> list[RecommendAnswer]:
        lists = self.recommender.recommend_many(
            histories, self.k, allow=self.allow, block=self.block, exclude_seen=self.exclude_seen
        )
        catalogue = self.recommender.catalogue
        titles: Iterator[str | None] = repeat(None)
        if catalogue.has_titles:
            rows = catalogue.vocabulary.encode(item for best in lists for item, _ in best)
            titles = iter(catalogue.titles.take(rows).to_pylist())
        return [
            {
                "items": [
                    {"item": str(item), "title": next(titles), "score": score}
                    for item, score in best
                ],
                "unknown": list(dict.fromkeys(map(str, best.unknown))),
                "is_fallback": best.is_fallback,
            }
            for best in lists
        ]


def warm_up(recommender: Recommender) -> bool:
    """Compile the kernels and fill the caches. Returns whether the model can explain."""
    history = recommender.catalogue.vocabulary.ids[:5].to_pylist()
    RankingWork(recommender, exclude_seen=False)([history])
    RankingWork(recommender, block=(history[0],), exclude_seen=True)([history, history[:1], []] * 9)
    try:
        recommender.explain(history, history[0])
    except InputError:
        return False
    return True
