"""Columns of raw ids as codes."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType
from numpy.typing import NDArray

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import factorize, logger

Codes = NDArray[np.int32]
MISSING = -1

_BLOCK = 1 << 16
_NUMBERS = {"float", "double"} | {
    f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


def id_sql(column: int, dtype: DuckDBPyType, name: str) -> str:
    """Selects a column of ids: numbers as they are, and everything else as text."""
    if dtype.id in ("list", "array", "struct", "map"):
        raise InputError(f"column {name!r} holds lists or records, not ids")
    return f"#{column + 1}" + "::VARCHAR" * (dtype.id not in _NUMBERS)


class Cells:
    """A column, gathered batch by batch.

    Most ids and times are plain integers. Text that spells only those is held as numbers,
    which take less memory and are five times cheaper to tell apart.
    """

    def __init__(self, chunks: Sequence[pa.Array] = (), is_text: bool = False) -> None:
        self.is_text = is_text or any(pa.types.is_string(chunk.type) for chunk in chunks)
        self._chunks = [
            _as_numbers_if_lossless(chunk) if pa.types.is_string(chunk.type) else chunk
            for chunk in chunks
        ]

    def extend(self, other: "Cells") -> None:
        self.is_text |= other.is_text
        self._chunks += other._chunks

    def release(self) -> pa.ChunkedArray:
        """Hands the cells over, so that they are freed as soon as the caller is done."""
        chunks, self._chunks = self._chunks, []
        if len({chunk.type for chunk in chunks}) > 1:
            self.is_text |= not all(pa.types.is_integer(chunk.type) for chunk in chunks)
            chunks = [chunk.cast(pa.string() if self.is_text else pa.int64()) for chunk in chunks]
        return pa.chunked_array(chunks)


def _as_numbers_if_lossless(texts: pa.Array) -> pa.Array:
    try:
        texts[:16].cast(pa.int64())  # failing is slow, so fail on a few
        numbers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts
    # A sign or a leading zero sorts below "1", and would not survive the way back to text.
    if (pc.min(texts).as_py() or "1") >= "1":
        return numbers
    low = texts.filter(pc.less(texts, "1"))
    return numbers if pc.all(pc.equal(low, "0")).as_py() else texts


def encode_ids(cells: Cells, role: str) -> tuple[Codes, pa.Array]:
    """A code for each row (`MISSING` for an empty cell), and the distinct ids, int64 or text."""
    ids = cells.release()
    if ids.type == pa.int64():
        codes, distinct = _factorize_numbers(ids)
        return codes, distinct.cast(pa.string()) if cells.is_text else distinct
    codes, raw = factorize(ids)
    # Tidying the distinct values costs far less than tidying every row.
    tidy = _tidy_text(raw, role) if pa.types.is_string(raw.type) else _tidy_numbers(raw, role)
    if tidy.null_count == 0 and tidy.equals(raw):
        return codes, raw
    merged, distinct = factorize(tidy)
    return np.append(merged, np.int32(MISSING))[codes], distinct


def _factorize_numbers(numbers: pa.ChunkedArray) -> tuple[Codes, pa.Array]:
    """`factorize`, through a table with a slot for each number where they lie close together."""
    low, high = (bound.as_py() for bound in pc.min_max(numbers).values())
    if numbers.null_count or low is None or high - low > len(numbers):
        return factorize(numbers)
    size, starts = len(numbers), range(0, len(numbers), _BLOCK)
    table, codes = np.full(high - low + 1, size, np.int32), np.empty(size, np.int32)
    for start in reversed(starts):  # backwards, so that each slot keeps its first row
        slots = numbers.slice(start, _BLOCK).to_numpy()[::-1] - low
        table[slots] = np.arange(start + len(slots) - 1, start - 1, -1, dtype=np.int32)
    used = np.flatnonzero(table < size)
    used |= table[used].astype(np.int64) << 32
    used.sort()
    used &= 0xFFFFFFFF
    table[used] = np.arange(len(used), dtype=np.int32)

    def look_up(start: int) -> None:
        slots = numbers.slice(start, _BLOCK).to_numpy() - low
        np.take(table, slots, out=codes[start : start + _BLOCK], mode="clip")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(look_up, starts))
    return codes, pa.array(used + low)


def _tidy_text(ids: pa.Array, role: str) -> pa.Array:
    ids = pc.utf8_trim_whitespace(ids)
    ids = pc.if_else(pc.equal(ids, ""), None, ids)
    if pc.all(pc.match_substring_regex(ids, r"^-?\d+\.0$")).as_py():
        logger.info(f"every {role} id ends in .0, as when saved from floats: read without it")
        return pc.utf8_slice_codeunits(ids, 0, -2)
    rounded = ids.filter(pc.match_substring(ids, "E+"))
    if len(rounded := rounded.filter(pc.match_substring_regex(rounded, r"^\d([.,]\d+)?E\+\d+$"))):
        logger.warning(f"{role} ids such as {rounded[0]} look rounded by a spreadsheet")
    if not pc.all(pc.string_is_ascii(ids)).as_py():
        alike = len(ids.unique()) - len(pc.utf8_normalize(ids, "NFKC").unique())
        if alike:
            logger.warning(
                f"{alike:,} {role} id(s) differ from another only in how a letter or a space "
                "is encoded, and are kept apart"
            )
    return ids


def _tidy_numbers(ids: pa.Array, role: str) -> pa.Array:
    if pa.types.is_floating(ids.type):  # what pandas makes of integers with gaps
        values = ids.to_numpy()
        exact = (values == np.floor(values)) & (
            abs(values) <= 2 ** (np.finfo(values.dtype).nmant + 1)
        )
        if np.any(inexact := ~exact & ~np.isnan(values)):
            raise InputError(
                f"the {role} id {values[inexact][0]} is a floating-point number, which may have "
                "been rounded: give ids as text or integers"
            )
        ids = pc.if_else(exact, ids, None)
    try:
        return ids.cast(pa.int64())
    except pa.ArrowInvalid:  # unsigned, and too large
        return ids.cast(pa.string())
