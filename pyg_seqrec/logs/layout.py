"""Telling from a text file's first lines how it is laid out."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import is_time, names_a_column
from pyg_seqrec.logs.text import Text

MAX_COLUMNS = 1000

_SEPARATORS = ("\t", ",", ";", "|", "::")
_SAMPLE_ROWS = 300
_TITLE_ROWS = 30
_WIDEST_HEADERLESS = 5


@dataclass(frozen=True)
class Layout:
    separator: str
    is_lines: bool
    """A user and then items on each line, as against an event on each row."""
    names: list[str] | None = None
    width: int = 0
    title_rows: int = 0
    """Rows with any text above the header, or above the data if there is no header."""
    skip: int = 0
    """All rows above the data."""
    has_short_rows: bool = False
    """Some exports leave out the empty cells that end a row."""


@dataclass(frozen=True)
class _Row:
    number: int
    cells: list[str]
    spans_lines: bool


def find_layout(text: Text, options: ReadOptions) -> Layout:
    separator, rows = _best_separator(text.head)
    if options.file_layout == "lines" or not rows:
        return Layout(separator, is_lines=True)
    width, share = _usual_width(rows)
    header = None if options.header is False else _named_header(rows, options)
    if header and separator == " " and (len(header.cells) != width or share < 0.9):
        header = None  # a title, or items that are spelled like columns
    if (
        header is None
        and options.file_layout == "auto"
        and _is_lines(text, separator, rows, options)
    ):
        return Layout(separator, is_lines=True)
    full_rows = [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]
    first = header or (full_rows or rows)[0]
    if len(first.cells) > MAX_COLUMNS:
        raise InputError(f"{text.source} has more than {MAX_COLUMNS:,} columns")
    has_header = options.header
    if has_header is None:
        data_has_digits = any(map(_has_digits, full_rows))
        has_header = header is not None or (data_has_digits and not _has_digits(first))
    names, skip = (first.cells, first.number + 1) if has_header else (None, first.number)
    body, width = [row for row in rows if row.number >= skip], len(first.cells)
    can_pad = not any(row.spans_lines for row in body)  # a limit of DuckDB's
    is_short = can_pad and any(len(row.cells) < width for row in body)
    return Layout(separator, False, names, width, rows.index(first), skip, is_short)


def _best_separator(lines: list[str]) -> tuple[str, list[_Row]]:
    """Of the separators that divide most rows, the one that does so most evenly."""
    parsed = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    dividing = [
        separator
        for separator, rows in parsed.items()
        if rows and 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows)
    ]
    if not dividing:
        return " ", _rows([line.rstrip() for line in lines], " ")

    def evenness(separator: str) -> tuple[bool, float]:
        rows = parsed[separator]
        return _named_header(rows, ReadOptions()) is not None, round(_usual_width(rows)[1], 1)

    best = max(dividing, key=evenness)
    return best, parsed[best]


def _rows(lines: list[str], separator: str) -> list[_Row]:
    if len(separator) > 1:
        lines, separator = [line.replace(separator, "\t") for line in lines], "\t"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 0
    try:
        for number, cells in enumerate(islice(reader, _SAMPLE_ROWS)):
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(number, stripped, reader.line_num > line + 1))
            line = reader.line_num
    except csv.Error:
        pass  # a cell too long to sample; the rows so far decide
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of cells below the first row, and the share of rows that have it."""
    body = rows[1:] or rows
    counts = Counter(len(row.cells) for row in body)
    width = max(counts, key=lambda width: (counts[width], width))
    return width, counts[width] / len(body)


def _named_header(rows: list[_Row], options: ReadOptions) -> _Row | None:
    """The first row with two of the names that columns usually have, unless an id starts it."""
    for row in rows[:_TITLE_ROWS]:
        names = {cell for cell in row.cells if names_a_column(cell, options)}
        if len(names) > 1 and not re.fullmatch(r"[^\W_]?\d+", row.cells[0]):
            return row
    return None


def _has_digits(row: _Row) -> bool:
    return any(re.search(r"\d", cell) for cell in row.cells)


def _is_lines(text: Text, separator: str, rows: list[_Row], options: ReadOptions) -> bool:
    """For a file without a recognised header."""
    if options.item_column is not None:
        return False
    width, share = _usual_width(rows)
    columns = list(zip(*(row.cells for row in rows if len(row.cells) == width), strict=True))
    timed = list(map(is_time, columns))
    # Item ids of ten digits look like times, but then in every column.
    if share > 0.5 and width <= _WIDEST_HEADERLESS and any(timed) and not all(timed[1:]):
        return False
    starts_with_ids = len(rows[0].cells) > 1 and all(map(str.isdigit, rows[0].cells))
    if share < 0.9 or (starts_with_ids and len(rows[0].cells) != width):
        return True
    if separator != " ":
        return separator == "\t" and width == 2 and any(" " in cell for cell in columns[1])
    users_repeat = 2 * len(set(columns[0])) <= len(columns[0])
    if users_repeat and width > 2:
        raise InputError(
            f"{text.source} could hold an event a row or 'user item item …' lines: "
            "say which with --file-layout table or --file-layout lines"
        )
    return not users_repeat
