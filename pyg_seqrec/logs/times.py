"""A column of times, however it is spelled, as microseconds since 1970 UTC."""

from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType
from numpy.typing import NDArray

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import SECOND, factorize, logger
from pyg_seqrec.sequences import Ints

NO_TIME = np.iinfo(np.int64).min

_EPOCH_LIMITS = (1e11, 1e14, 1e17, 1e20)
"""Epoch numbers below these count seconds, milliseconds, microseconds and nanoseconds."""
_SPREADSHEET_DAYS = (25_569, 73_051)
"""1970 to 2100, in days since the end of 1899."""
_BLANKS = pa.array(["", "na", "n/a", "nan", "nat", "null", "none", "\\n"])
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?$"
_NUMERIC_DATES = {
    "day-first": "'%d %m %y', '%d %m %Y'",
    "month-first": "'%m %d %y', '%m %d %Y'",
}
_NAMED_DATES = "'%d %b %y', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%a %d %b %Y'"
_MACROS = r"""
CREATE OR REPLACE MACRO day_of(words, formats) AS CASE
    WHEN regexp_matches(words, '^\d{4} ') THEN try_strptime(words, ['%Y %m %d', '%Y %b %d'])
    WHEN regexp_matches(words, '^\d{8}$') THEN try_strptime(words, '%Y%m%d')
    ELSE try_strptime(words, formats) END::DATE;
CREATE OR REPLACE MACRO hour_of(hour, half) AS CASE
    WHEN half = '' THEN hour WHEN hour <= 12 THEN hour % 12 + 12 * (half = 'P')::INT END;
CREATE OR REPLACE MACRO parts_of(text) AS regexp_extract(
    regexp_replace(upper(trim(text)), '^(\d{8})T?(\d\d)(\d\d)(\d\d)?', '\1 \2:\3:0\4'),
    '^(.*?)(?:[T ,]+(\d\d?):(\d\d)(?::0?(\d\d?(?:[.,]\d+)?))?\s*(?:([AP])\.?M\.?)?\s*'
        || '(?:Z|UTC|GMT)?([+-]\d\d(?::?\d\d)?)?)?$',
    ['date', 'hour', 'minute', 'second', 'half', 'zone']);
CREATE OR REPLACE MACRO moment_of(part, formats) AS try_cast(
    day_of(trim(regexp_replace(part.date, '[\s./,-]+', ' ', 'g')), formats) || ' '
        || hour_of(('0' || part.hour)::INT, part.half) || ':' || lpad(part.minute, 2, '0') || ':'
        || replace(coalesce(nullif(part.second, ''), '0'), ',', '.') || part.zone
    AS TIMESTAMPTZ);
"""


def time_sql(column: int, dtype: DuckDBPyType) -> str:
    """Selects a column of times: typed moments as they are, and everything else as text."""
    is_moment = dtype.id == "date" or dtype.id.startswith("timestamp")
    return f"#{column + 1}::{'TIMESTAMPTZ' if is_moment else 'VARCHAR'}"


def parse_times(
    cells: pa.ChunkedArray, date_order: str | None, database: duckdb.DuckDBPyConnection
) -> Ints:
    """`NO_TIME` for an empty cell. A cell that holds anything but a time is an error."""
    if pa.types.is_timestamp(cells.type):
        return _filled(cells.cast(pa.int64()))
    first = _without_blanks(cells[:1000].cast(pa.string())).drop_null()
    is_number = pc.match_substring_regex(first, r"^[-+]?[\d.,]*\d([eE][-+]?\d+)?$")
    is_date = pc.match_substring_regex(first, r"^\d+\.\d+\.\d+$")
    is_compact = pc.all(pc.match_substring_regex(first, _COMPACT)).as_py()
    if is_compact or (pc.mean(pc.and_not(is_number, is_date)).as_py() or 0) <= 0.5:
        return _from_text(_without_blanks(cells.cast(pa.string())), date_order, database)
    if cells.type == pa.int64() and not cells.null_count:
        return _from_numbers(np.concatenate([chunk.to_numpy() for chunk in cells.chunks]))
    return _from_numbers(parse_numbers(cells, "time"))


def parse_numbers(cells: pa.ChunkedArray, role: str) -> NDArray[np.float64]:
    """NaN for an empty cell."""
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        cells = _without_blanks(cells)
    # Four digits before a comma rule out a thousands separator.
    cells = pc.replace_substring_regex(cells, r"^(\d{4,}),(\d+)$", r"\1.\2")
    is_number = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    if (row := pc.index(is_number, False).as_py()) >= 0:
        raise InputError(
            f"{_cell(cells, row)} is not a plain number, as the rest of the {role} column is: "
            f"correct it, or choose another --{role}-column"
        )
    return cells.cast(pa.float64()).to_numpy()


def _from_numbers(numbers: NDArray[Any]) -> Ints:
    smallest, largest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    smallest_unit, unit = np.searchsorted(
        _EPOCH_LIMITS, [smallest, max(largest, -smallest)], "right"
    )
    if unit == len(_EPOCH_LIMITS) or (smallest > 1e8 and smallest_unit != unit):
        raise InputError(
            f"the times run from {smallest:.0f} to {largest:.0f}, which no one unit (seconds, "
            "milliseconds, microseconds or nanoseconds since 1970) explains"
        )
    if _SPREADSHEET_DAYS[0] <= smallest and largest < _SPREADSHEET_DAYS[1]:
        logger.info("times are read as a spreadsheet's day numbers")
        times = np.rint((numbers - _SPREADSHEET_DAYS[0]) * 86_400_000) * 1000
    elif unit == 3:
        times = numbers // 1000
    else:
        out = numbers if numbers.flags.writeable else None  # saves a copy of the whole column
        times = np.multiply(numbers, SECOND // 1000 ** int(unit), out=out)
    if times.dtype == np.int64:
        return times
    np.rint(times, out=times)
    times[np.isnan(times)] = NO_TIME
    return times.astype(np.int64)


def _from_text(
    cells: pa.ChunkedArray, date_order: str | None, database: duckdb.DuckDBPyConnection
) -> Ints:
    """Without `date_order`, dates such as 01/02/2024 must allow only one reading."""
    for iso in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            cells[:16].cast(iso)  # failing is slow, so fail on a few
            return _filled(cells.cast(iso).cast(pa.int64()))
    # Other spellings take a hundred times longer, so each is parsed once.
    codes, texts = factorize(cells)
    database.execute(_MACROS)
    selection = ", ".join(
        f'epoch_us(moment_of(part, [{formats}, {_NAMED_DATES}])) AS "{order}"'
        for order, formats in _NUMERIC_DATES.items()
        if date_order in (None, order)
    )
    parts = database.from_arrow(pa.table({"text": texts})).project("parts_of(text) AS part")
    rows = pa.array(codes, mask=codes < 0)
    readings = parts.project(selection).to_arrow_table().take(rows).columns
    best = min(readings, key=lambda reading: reading.null_count)
    if best.null_count > cells.null_count:
        row = pc.index(pc.and_(best.is_null(), cells.is_valid()), True).as_py()
        raise InputError(
            f"{_cell(cells, row)} is not a {date_order or 'readable'} date or time: write it as "
            "2024-01-31 12:00:00, or check --time-column and --date-order"
        )
    if readings[0].null_count == readings[-1].null_count:
        row = pc.index(pc.equal(readings[0], readings[-1]), False).as_py()
        if row >= 0:
            raise InputError(
                f"{_cell(cells, row)} could be day-first or month-first: "
                "give --date-order day-first or --date-order month-first"
            )
    return _filled(best)


def _without_blanks(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each step copies the column, so it is skipped where every cell looks like a time."""
    if not pc.any(pc.match_substring_regex(cells, r"^\D|\s$|^$")).as_py():
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _BLANKS), None, cells)


def _filled(times: pa.ChunkedArray) -> Ints:
    return times.fill_null(NO_TIME).to_numpy()


def _cell(cells: pa.ChunkedArray, row: int) -> str:
    return f"{cells[row].as_py()[:60]!r} (data row {row + 1:,})"
