"""Streaming recommendations to a file."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.errors import InputError

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_tables(path: str | os.PathLike[str], tables: Iterable[pa.Table]) -> None:
    """Writes tables of one schema to a `.csv` or `.parquet` file, which appears once complete."""
    path = Path(path)
    is_csv = path.suffix.lower() == ".csv"
    if not is_csv and path.suffix.lower() != ".parquet":
        raise InputError(f"the output file must end in .csv or .parquet, got {path}")
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    if is_csv:
        tables = (pa.table(list(map(_defused, t.columns)), t.column_names) for t in tables)
    kind = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    with atomic_write(path) as file:
        parts = iter(tables)
        first = next(parts, pa.table({}))
        with kind(file, first.schema) as writer:
            for table in chain([first], parts):
                writer.write_table(table)


def _defused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts `'` before text that a spreadsheet would run as a formula. `-5` is no formula."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    runs = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
