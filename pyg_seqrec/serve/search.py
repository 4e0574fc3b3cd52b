"""Finding items by id or title."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.recommender import Recommender
from pyg_seqrec.serve.schemas import Item
from pyg_seqrec.vocabulary import UNKNOWN


class ItemSearch:
    def __init__(self, recommender: Recommender) -> None:
        self._catalogue, self._counts = recommender.catalogue, recommender.model.item_counts

    def find(self, query: str, limit: int) -> list[Item]:
        """The item with this id, then those that hold every word of it, most popular first."""
        vocabulary, matches = self._catalogue.vocabulary, self._index
        for word in set(pc.utf8_lower(query).as_py().split()):
            matches = matches.filter(pc.match_substring(matches["text"], word))
        found = [*vocabulary.encode([query]), *matches["row"][:limit].to_pylist()]
        rows = np.array([row for row in dict.fromkeys(found) if row != UNKNOWN][:limit], np.int64)
        columns = {"item": vocabulary.texts.take(rows), "title": self._catalogue.titles.take(rows)}
        return pa.table(columns).to_pylist()

    @cached_property
    def _index(self) -> pa.Table:
        """Built on the first search, which a server that only recommends never makes."""
        ids, titles = self._catalogue.vocabulary.texts, self._catalogue.titles.fill_null("")
        texts = pc.utf8_lower(pc.binary_join_element_wise(ids, titles, " "))
        rows = np.argsort(-self._counts.cpu().numpy(), kind="stable")
        return pa.table({"row": rows, "text": texts.take(rows)})
