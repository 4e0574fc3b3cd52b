"""Streaming recommendations to a file."""

import os
import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pyg_seqrec.errors import InputError

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


class RecommendationWriter:
    """Writes Arrow tables to one `.csv` or `.parquet` file, which appears only once complete."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError(f"the output file must end in .csv or .parquet, got {self.path}")
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder")
        self._is_csv = self.path.suffix.lower() == ".csv"
        self._partial = self.path.with_name(f".{secrets.token_hex(8)}.partial")
        self._open = ExitStack()
        self._writer: Any = None

    def __enter__(self) -> Self:
        try:
            self._file = self._open.enter_context(self._partial.open("xb"))
        except OSError as error:
            raise self._failure(error) from error
        return self

    def write(self, table: pa.Table) -> None:
        if self._is_csv:
            table = pa.table(list(map(_defused, table.columns)), table.column_names)
        try:
            if self._writer is None:
                writer = pyarrow.csv.CSVWriter if self._is_csv else pyarrow.parquet.ParquetWriter
                self._writer = self._open.enter_context(writer(self._file, table.schema))
            self._writer.write_table(table)
        except OSError as error:
            raise self._failure(error) from error

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                if self._writer is None:
                    self.write(pa.table({}))
                self._open.close()
                self._partial.replace(self.path)
        except OSError as error:
            raise self._failure(error) from error
        finally:
            with suppress(OSError):  # the first error is the one to report
                self._open.close()
            self._partial.unlink(missing_ok=True)

    def _failure(self, error: OSError) -> InputError:
        return InputError(f"cannot write {self.path}: {error.strerror or error}")


def _defused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts `'` before text that a spreadsheet would run as a formula. `-5` is no formula."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    runs = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
