"""Columns of raw ids as codes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType
from numpy.typing import NDArray

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import factorize, logger

Codes = NDArray[np.int32]
MISSING = -1

_NUMBERS = {"float", "double"} | {
    f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


def id_sql(column: int, dtype: DuckDBPyType, name: str) -> str:
    """Selects a column of ids: numbers as they are, and everything else as text."""
    if dtype.id in ("list", "array", "struct", "map"):
        raise InputError(f"column {name!r} holds lists or records, not ids")
    return f"#{column + 1}" + "::VARCHAR" * (dtype.id not in _NUMBERS)


def encode_ids(ids: pa.ChunkedArray, role: str) -> tuple[Codes, pa.Array]:
    """A code for each row (`MISSING` for an empty cell), and the distinct ids, int64 or text."""
    codes, raw = factorize(ids)
    # Tidying the distinct values costs far less than tidying every row.
    tidy = _tidy_text(raw, role) if pa.types.is_string(raw.type) else _tidy_numbers(raw, role)
    if tidy.null_count == 0 and tidy.equals(raw):
        return codes, raw
    merged, distinct = factorize(tidy)
    return np.append(merged, np.int32(MISSING))[codes], distinct


def _tidy_text(ids: pa.Array, role: str) -> pa.Array:
    if pc.all(pc.ascii_is_decimal(ids)).as_py():
        return ids
    ids = pc.utf8_trim_whitespace(ids)
    ids = pc.if_else(pc.equal(ids, ""), None, ids)
    if pc.all(pc.match_substring_regex(ids, r"^-?\d+\.0$")).as_py():
        logger.info(f"every {role} id ends in .0, as when saved from floats: read without it")
        return pc.utf8_slice_codeunits(ids, 0, -2)
    rounded = ids.filter(pc.match_substring_regex(ids, r"^\d[.,]\d+[eE]\+\d+$"))
    if len(rounded):
        logger.warning(f"{role} ids such as {rounded[0]} look rounded by a spreadsheet")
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
