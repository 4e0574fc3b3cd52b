"""A faster way through large delimited files that quote nothing.

Without quotes every line end closes a row, so threads can each parse a range of bytes. Arrow does
that in half the time that DuckDB takes. Whatever is irregular is left to DuckDB to read or explain.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pyg_seqrec.logs.columns import Roles
from pyg_seqrec.logs.ids import Cells
from pyg_seqrec.logs.layout import Layout

BLOCK_BYTES = 1 << 22
_CHECK_BYTES = 1 << 17
"""Temporary arrays of this size are reused; larger ones cost a page fault for every 4 KB."""


@dataclass(frozen=True)
class DelimitedFile:
    path: Path
    layout: Layout

    def read_unquoted(self, roles: Roles) -> list[dict[str, Cells]] | None:
        """Each block's cells by role, or None if the file is small or has a quote or a bad row."""
        size = self.path.stat().st_size
        if size <= BLOCK_BYTES or len(self.layout.separator) > 1:
            return None
        with self.path.open("rb") as file:
            if any(file.readline().count(b'"') % 2 for _ in range(self.layout.skip)):
                return None  # a row above the data spans lines
            cuts = [file.tell()]
            while cuts[-1] < size:
                file.seek(cuts[-1] + BLOCK_BYTES)
                file.readline()
                cuts.append(min(file.tell(), size))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            try:
                return list(pool.map(self._block, cuts[:-1], cuts[1:], [roles] * (len(cuts) - 1)))
            except pa.ArrowInvalid:
                return None

    def _block(self, start: int, end: int, roles: Roles) -> dict[str, Cells]:
        with self.path.open("rb") as file:
            file.seek(start)
            block = file.read(end - start)
        if b'"' in block:
            raise pa.ArrowInvalid("quoted")
        columns = set(roles.values())
        table = None
        if self._integers_keep_their_text(block):
            first_row = block[: block.find(b"\n")].rstrip().split(self.layout.separator.encode())
            integers = {column for column, cell in enumerate(first_row) if cell.isdigit()}
            with suppress(pa.ArrowInvalid):
                table = self._parse(block, columns, integers)
        if table is None:
            table = self._parse(block, columns, set())
        return {role: Cells(table[str(i)].chunks, is_text=True) for role, i in roles.items()}

    def _integers_keep_their_text(self, block: bytes) -> bool:
        """Whether no cell has a sign or a leading zero, which parsing as an integer would lose."""
        if b"-" in block or b"+" in block or re.match(rb"0[\dxX]", block):
            return False
        for start in range(0, len(block), _CHECK_BYTES):
            text = np.frombuffer(block, np.uint8)[start : start + _CHECK_BYTES + 2]
            is_edge = (text <= ord(" ")) | (text == ord(self.layout.separator))
            goes_on = (text >= ord("0")) & ~is_edge
            if np.any(is_edge[:-2] & (text[1:-1] == ord("0")) & goes_on[2:]):
                return False
        return True

    def _parse(self, block: bytes, columns: set[int], integers: set[int]) -> pa.Table:
        names = list(map(str, range(self.layout.width)))
        types = {str(i): pa.int64() if i in integers else pa.string() for i in columns}
        return csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=self.layout.separator,
                quote_char=False,
                invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;") else "skip",
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
