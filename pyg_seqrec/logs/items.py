"""Titles and attributes of items."""

from dataclasses import dataclass

import pyarrow as pa

from pyg_seqrec.sequences import Sequences
from pyg_seqrec.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class ItemTable:
    vocabulary: Vocabulary
    titles: pa.Array | None
    attributes: Sequences
    """For each item, its distinct rows of `attribute_vocabulary`."""
    attribute_vocabulary: Vocabulary
