"""The one mapping between users' item ids and a model's rows."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.sequences import Ints

ItemId = str | int
UNKNOWN = -1


class Vocabulary:
    """Distinct item ids, a row each. Ids match by their text: `260` finds `"260"`.

    Args:
        ids: an Arrow array of `string`, or of `int64` where the user gave integers.
    """

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def texts(self) -> pa.Array:
        return self.ids.cast(pa.string())

    @cached_property
    def _row_by_text(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self.texts.to_pylist())}

    def encode(self, ids: Iterable[ItemId]) -> Ints:
        """The row of each id, or `UNKNOWN`."""
        row_of = self._row_by_text.get
        return np.array([row_of(str(item), UNKNOWN) for item in ids], dtype=np.int64)

    def decode(self, rows: Ints) -> pa.Array:
        return self.ids.take(rows)

    def rows_of(self, other: "Vocabulary") -> Ints:
        """The row here of each id of `other`, or `UNKNOWN`."""
        rows = pc.index_in(other.texts, value_set=self.texts).fill_null(UNKNOWN)
        return rows.to_numpy().astype(np.int64)

    def extended(self, other: "Vocabulary") -> Self:
        """These rows unchanged, then the ids that only `other` has."""
        new = other.decode(np.flatnonzero(self.rows_of(other) == UNKNOWN))
        if not len(new):
            return self
        try:
            same_type = new.cast(self.ids.type)
            if same_type.cast(pa.string()).equals(new.cast(pa.string())):
                return type(self)(pa.concat_arrays([self.ids, same_type]))
        except pa.ArrowInvalid:
            pass  # the new ids are not all integers, so every id becomes text
        return type(self)(pa.concat_arrays([self.texts, new.cast(pa.string())]))
