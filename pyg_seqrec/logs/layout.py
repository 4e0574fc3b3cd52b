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
_SAMPLE_ROWS = 1000
_TITLE_ROWS = 30
_WIDEST_HEADERLESS = 5


@dataclass(frozen=True)
class Layout:
    separator: str
    is_lines: bool
    """A user and then items on each line, as against an event on each row."""
    names: list[str] | None = None
    width: int = 0
    title_lines: int = 0
    """Lines above the header, or above the first row if there is no header."""
    skip: int = 0
    """Lines above the first row of data."""


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    cells: list[str]


def find_layout(text: Text, options: ReadOptions) -> Layout:
    separator, rows = _best_separator(text.head)
    if options.layout == "lines" or not rows:
        return Layout(separator, is_lines=True)
    width, share = _usual_width(rows)
    header = None if options.header is False else _named_header(rows, options)
    if header is None and options.layout == "auto" and _is_lines(text, separator, rows, options):
        return Layout(separator, is_lines=True)
    full_rows = [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]
    first = header or (full_rows or rows)[0]
    if len(first.cells) > MAX_COLUMNS:
        raise InputError(f"{text.source} has more than {MAX_COLUMNS:,} columns")
    has_header = options.header
    if has_header is None:
        data_has_digits = any(map(_has_digits, full_rows))
        has_header = header is not None or (data_has_digits and not _has_digits(first))
    if has_header:
        # Some exports end every row but the header with a separator.
        names = first.cells + [""] * (share == 1 and width == len(first.cells) + 1)
        return Layout(separator, False, names, len(names), first.start, first.end)
    return Layout(separator, False, None, len(first.cells), first.start, first.start)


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
    rows, start = [], 0
    try:
        for cells in islice(reader, _SAMPLE_ROWS):
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(start, reader.line_num, stripped))
            start = reader.line_num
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
    """The first row with two of the names that columns usually have, and no number."""
    for row in rows[:_TITLE_ROWS]:
        names = {cell for cell in row.cells if names_a_column(cell, options)}
        if len(names) > 1 and not any(map(str.isdigit, row.cells)):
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
    if share > 0.5 and width <= _WIDEST_HEADERLESS and any(map(is_time, columns[1:])):
        return False
    if share < 0.9:
        return True
    if separator != " ":
        return separator == "\t" and width == 2 and any(" " in cell for cell in columns[1])
    users_repeat = 2 * len(set(columns[0])) <= len(columns[0])
    if users_repeat and width > 2:
        raise InputError(
            f"{text.source} could hold an event a row or 'user item item …' lines: "
            "say which with --layout table or --layout lines"
        )
    return not users_repeat
