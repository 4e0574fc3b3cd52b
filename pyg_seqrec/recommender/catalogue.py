"""A model's items: their ids, titles and attributes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs import ItemTable, Log
from pyg_seqrec.recommender.archive import Tensors
from pyg_seqrec.sequences import Ints, Sequences
from pyg_seqrec.vocabulary import UNKNOWN, ItemId, Vocabulary


@dataclass(frozen=True, eq=False)
class Catalogue:
    """It only grows, and no row of an item or an attribute ever moves."""

    vocabulary: Vocabulary
    titles: pa.Array
    attributes: Sequences
    attribute_names: Vocabulary

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        size, no_ints = len(vocabulary), np.empty(0, np.int64)
        attributes = Sequences(no_ints, np.zeros(size + 1, np.int64))
        no_names = Vocabulary(pa.array([], pa.string()))
        return cls(vocabulary, pa.nulls(size, pa.string()), attributes, no_names)

    @cached_property
    def has_titles(self) -> bool:
        return self.titles.null_count < len(self.titles)

    def title(self, item: ItemId) -> str | None:
        (row,) = self.vocabulary.encode([item])
        return None if row == UNKNOWN else self.titles[row].as_py()

    def encode(self, log: Log) -> Sequences:
        """A log's sequences as rows of this catalogue, with `UNKNOWN` for other items."""
        rows = self.vocabulary.rows_of(log.vocabulary)
        return Sequences(rows[log.sequences.items], log.sequences.offsets)

    def with_items(self, more: Vocabulary) -> Self:
        vocabulary = self.vocabulary.extended(more)
        added = len(vocabulary) - len(self.vocabulary)
        return replace(
            self,
            vocabulary=vocabulary,
            titles=pa.concat_arrays([self.titles, pa.nulls(added, pa.string())]),
            attributes=Sequences(
                self.attributes.items, np.pad(self.attributes.offsets, (0, added), "edge")
            ),
        )

    def with_table(self, table: ItemTable, use_attributes: bool) -> Self:
        """Take the table's titles and attributes. Items with attributes need no events to join."""
        matches = table.vocabulary.rows_of(self.vocabulary) != UNKNOWN
        if not matches.any():
            raise InputError("no id in the items file is an item of the data")
        grown = self._with_attributes(table) if use_attributes else self
        if table.titles is None:
            return grown
        rows = table.vocabulary.rows_of(grown.vocabulary)
        titles = table.titles.take(pa.array(rows, mask=rows == UNKNOWN)).cast(pa.string())
        return replace(grown, titles=pc.coalesce(titles, grown.titles))

    def _with_attributes(self, table: ItemTable) -> Self:
        # An attribute that no item of the training data has would stay untrained noise.
        trained = self.vocabulary.rows_of(table.vocabulary) != UNKNOWN
        given = table.attributes
        learnable = np.unique(given.items[trained[given.owners]])
        names = self.attribute_names.extended(
            Vocabulary(table.attribute_vocabulary.decode(learnable))
        )
        name_rows = names.rows_of(table.attribute_vocabulary)[given.items]
        given = Sequences(name_rows, given.offsets).keep_events(name_rows != UNKNOWN)

        grown = self.with_items(Vocabulary(table.vocabulary.decode(np.flatnonzero(given.lengths))))
        old, rows = grown.attributes, table.vocabulary.rows_of(grown.vocabulary)
        both = Sequences(
            np.concatenate([old.items, given.items]),
            np.concatenate([old.offsets[:-1], given.offsets + len(old.items)]),
        )
        is_given = (rows != UNKNOWN) & (given.lengths[rows] > 0)
        source: Ints = np.where(is_given, len(old) + rows, np.arange(len(old)))
        return replace(grown, attributes=both.take(source), attribute_names=names)

    def to_tensors(self) -> Tensors:
        """Two Parquet tables, as bytes."""
        attributes = pa.LargeListArray.from_arrays(self.attributes.offsets, self.attributes.items)
        items = {"item": self.vocabulary.ids, "title": self.titles, "attributes": attributes}
        tensors = {}
        for name, columns in [("items", items), ("names", {"name": self.attribute_names.ids})]:
            pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
            tensors[name] = torch.frombuffer(bytearray(sink.getvalue()), dtype=torch.uint8)
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        def columns(name: str) -> list[pa.Array]:
            file = pq.ParquetFile(pa.BufferReader(tensors[name].numpy().tobytes()))
            return [column.combine_chunks() for column in file.read().columns]

        (ids, titles, lists), (names,) = columns("items"), columns("names")
        attributes = Sequences(np.array(lists.values, np.int64), np.array(lists.offsets, np.int64))
        return cls(Vocabulary(ids), titles, attributes, Vocabulary(names))
