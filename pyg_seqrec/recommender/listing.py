"""Between raw histories and a `Ranking`, and from that to lists or a table."""

import logging
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pyg_seqrec.errors import InputError
from pyg_seqrec.ops.ranking import NO_ITEM
from pyg_seqrec.recommender.catalogue import Catalogue
from pyg_seqrec.recommender.explaining import unknown_ids
from pyg_seqrec.recommender.results import Recommendation, Recommendations
from pyg_seqrec.sequences import Sequences, offsets_of
from pyg_seqrec.training.ranker import Ranking
from pyg_seqrec.vocabulary import UNKNOWN, ItemId, Vocabulary

log = logging.getLogger("pyg_seqrec")


def id_list(ids: Any, what: str = "a history") -> list[ItemId]:
    """A list from any collection of ids. A lone string would be read letter by letter."""
    for method in ("tolist", "to_pylist"):
        if hasattr(ids, method):
            ids = getattr(ids, method)()
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of item ids, got {ids!r:.60}")
    ids = list(ids)
    for kind in set(map(type, ids)):
        if not issubclass(kind, str | int | np.integer):
            raise InputError(f"item ids must be text or integers, but {what} has a {kind.__name__}")
    return ids


def encode_lists(vocabulary: Vocabulary, histories: list[list[ItemId]]) -> Sequences:
    lengths = np.fromiter(map(len, histories), np.int64, len(histories))
    return Sequences(vocabulary.encode(chain.from_iterable(histories)), offsets_of(lengths))


def allowed_mask(vocabulary: Vocabulary, allow: Any, block: Any) -> Tensor | None:
    """Ids that the model does not know cannot be recommended anyway, and are passed over."""
    if allow is None and block is None:
        return None
    mask = np.full(len(vocabulary), allow is None)
    for name, ids in [("allow", allow), ("block", block)]:
        if ids is not None:
            rows = vocabulary.encode(id_list(ids, name))
            mask[rows[rows != UNKNOWN]] = name == "allow"
    return torch.from_numpy(mask)


def as_lists(
    vocabulary: Vocabulary, histories: list[list[ItemId]], rows: Sequences, ranking: Ranking
) -> list[Recommendations]:
    found = ranking.items != NO_ITEM
    ids = vocabulary.decode(ranking.items[found]).to_pylist()
    pairs = list(map(Recommendation, ids, ranking.scores[found].tolist()))
    cuts = offsets_of(found.sum(1)).tolist()
    parts = zip(histories, rows.to_lists(), ranking.is_fallback.tolist(), strict=True)
    return [
        Recommendations(pairs[cuts[n] : cuts[n + 1]], unknown_ids(history, its_rows), is_fallback)
        for n, (history, its_rows, is_fallback) in enumerate(parts)
    ]


def as_table(catalogue: Catalogue, names: pa.Array, rows: Sequences, ranking: Ranking) -> pa.Table:
    sequences, places = np.nonzero(ranking.items != NO_ITEM)
    items = ranking.items[sequences, places]
    columns = {
        "sequence": names.take(sequences),
        "rank": places + 1,
        "item": catalogue.vocabulary.decode(items),
        "score": ranking.scores[sequences, places],
    }
    if catalogue.has_titles:
        columns["title"] = catalogue.titles.take(items)
    unknown, fallbacks = np.count_nonzero(rows.items == UNKNOWN), ranking.is_fallback.sum()
    if unknown or fallbacks:
        log.warning(
            f"skipped {unknown:,} events of unknown items; "
            f"{fallbacks:,} of {len(rows):,} histories had no known item and got popular items"
        )
    counts = {"unknown_events": str(unknown), "fallback_histories": str(fallbacks)}
    return pa.table(columns, metadata=counts)
