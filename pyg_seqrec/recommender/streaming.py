"""Recommending for every sequence of a large file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pyg_seqrec.logs import read_histories, write_tables
from pyg_seqrec.recommender.recommender import Recommender

_ROWS_AT_A_TIME = 1_000_000


def recommend_file(
    recommender: Recommender,
    source: Any,
    target: Path,
    k: int,
    read_options: dict[str, Any],
    **filters: Any,
) -> dict[str, int]:
    """Write `recommend_batch` of `source` to CSV or Parquet, a part at a time. Returns counts."""
    chunk = max(_ROWS_AT_A_TIME // min(max(k, 10), recommender.model.num_items), 1)
    counts: Counter[str] = Counter()

    def tables() -> Iterator[pa.Table]:
        for part in read_histories(recommender.read(source, **read_options), chunk=chunk):
            table = recommender.recommend_batch(part, k, **filters)
            notes = {name.decode(): int(count) for name, count in table.schema.metadata.items()}
            counts.update(histories=len(part), rows=len(table), **notes)
            yield table.replace_schema_metadata()

    write_tables(target, tables())
    return dict(counts)
