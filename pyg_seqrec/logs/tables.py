"""Opening files and data frames as DuckDB relations.

Queries refer to columns by position (`#1`), and paths go through the relational API,
so no text of the user's is ever part of a statement.
"""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import role_of
from pyg_seqrec.logs.layout import Layout, find_layout
from pyg_seqrec.logs.log import logger
from pyg_seqrec.logs.moments import Sample
from pyg_seqrec.logs.text import Text, read_text, single_spaced
from pyg_seqrec.logs.unquoted import DelimitedFile

MAX_JSON_DEPTH = 5
_SAMPLE_ROWS = 200
_BATCH_ROWS = 1 << 17
_SETTINGS = """
SET TimeZone = 'UTC';
SET enable_progress_bar = false;
SET streaming_buffer_size = '32MB';  -- room for threads to read ahead
SET pandas_analyze_sample = 4000000000;  -- one "007" among integers makes a column text
"""
_JSON_START = re.compile(r'[\s\[]*\{\s*"|\s*\[\s*\[')


@dataclass(frozen=True)
class Workspace:
    database: duckdb.DuckDBPyConnection
    scratch: Path


@contextmanager
def workspace(label: str) -> Iterator[Workspace]:
    """An offline database and a temporary folder. Failures to read become `InputError`."""
    with tempfile.TemporaryDirectory(prefix="pyg-seqrec-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
        }
        try:
            with duckdb.connect(config=config) as database:
                database.execute(_SETTINGS)
                yield Workspace(database, Path(scratch))
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"cannot read {label}: {_cause(error, scratch)}") from error


def _cause(error: Exception, scratch: str) -> str:
    """DuckDB's message without its advice, which names options that users cannot set."""
    message = re.split(r"Possible (fix|[Ss]olution)|\bTry |\n+ *file = |LINE 1", str(error))[0]
    message = re.sub(rf'^[\w ]+ Error: |( in file)? "?{re.escape(scratch)}[^\s,]*', "", message)
    lines = [line.strip()[:200] for line in message.strip().splitlines()]
    cause = "; ".join(lines[:2] + lines[2:][-1:])  # where, the row's start, and why
    needs_encoding = isinstance(error, UnicodeError) or "unicode" in cause.lower()
    return cause + " (name its encoding with --encoding)" * needs_encoding


@dataclass(frozen=True)
class Table:
    relation: duckdb.DuckDBPyRelation
    names: list[str]
    has_header: bool = True
    file: DelimitedFile | None = None

    @classmethod
    def of(cls, relation: duckdb.DuckDBPyRelation) -> "Table":
        return cls(relation, relation.columns)

    def sample(self) -> Sample:
        cells = self.relation.limit(_SAMPLE_ROWS).project("COLUMNS(*)::VARCHAR").to_arrow_table()
        return [column.to_pylist() for column in cells.columns]

    def stream(self, expressions: dict[str, str]) -> pa.RecordBatchReader:
        """Every row, in the source's order."""
        selection = ", ".join(f'{sql} AS "{name}"' for name, sql in expressions.items())
        return self.relation.project(selection).to_arrow_reader(_BATCH_ROWS)

    def flattened(self) -> "Table":
        """A row for each event of nested lists, and a column for each field of a record."""
        kinds = [dtype.id for dtype in self.relation.types]
        if not {"list", "struct"} & set(kinds):
            return self
        selection, names = [], []
        for column, (name, dtype) in enumerate(zip(self.names, self.relation.types, strict=True)):
            holds_events = dtype.id == "list" and _holds_events(name, _child(dtype))
            record = _child(dtype) if holds_events else dtype
            cell = f"unnest(#{column + 1})" if holds_events else f"#{column + 1}"
            if record.id != "struct":
                selection.append(cell)
                names.append(name)
                continue
            for position, (field, _) in enumerate(record.children, 1):
                selection.append(f"struct_extract_at({cell}, {position})")
                names.append(field if role_of(field) else f"{name}.{field}")
        aliased = ", ".join(f"{sql} AS c{column}" for column, sql in enumerate(selection))
        return replace(self, relation=self.relation.project(aliased), names=names)


def _child(dtype: DuckDBPyType) -> Any:
    return dtype.children[0][1]


def _holds_events(name: str, element: DuckDBPyType) -> bool:
    if element.id == "struct":
        return any(role_of(field) or role_of(f"{name}.{field}") for field, _ in element.children)
    return role_of(name) in ("item", "time", "event")


def is_frame(source: Any) -> bool:
    kinds = ("DataFrame", "LazyFrame", "Table", "RecordBatch", "RecordBatchReader")
    return any(kind.__name__ in kinds for kind in type(source).__mro__)


def open_frame(frame: Any, space: Workspace) -> Table:
    if hasattr(frame, "reset_index"):  # pandas, whose index may hold the ids
        in_index = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(in_index) if in_index else frame
        has_header = list(frame.columns) != list(range(frame.shape[1]))
        relation = space.database.from_df(_with_plain_types(frame))
        return Table.of(relation) if has_header else _headerless(relation)
    frame = frame.collect() if hasattr(frame, "collect") else frame
    return Table.of(space.database.from_arrow(pa.table(frame)))


def _with_plain_types(frame: Any) -> Any:
    """Columns of pandas types that DuckDB lacks, such as periods and `cut`'s bins, as text."""
    frame = frame.copy(deep=False)
    for column, dtype in enumerate(frame.dtypes):
        values = dtype.categories.dtype if dtype.name == "category" else dtype
        if values.name.lower().startswith(("period", "interval", "sparse", "complex")):
            frame.isetitem(column, frame.iloc[:, column].astype("string"))
    return frame


def open_file(path: Path, options: ReadOptions, space: Workspace) -> Table | tuple[Text, Layout]:
    """A table, or the text of a file of `user item item …` lines."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file")
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            return Table.of(space.database.read_parquet(_literal(path), hive_partitioning=False))
    text = read_text(path, options.encoding, space.scratch)
    named_json = text.format in (".json", ".jsonl", ".ndjson")
    if options.file_layout != "lines" and (
        named_json or _JSON_START.match("".join(text.head[:50]))
    ):
        return _open_json(text, space)
    layout = find_layout(text, options)
    return (text, layout) if layout.is_lines else _open_csv(text, layout, space)


def _literal(path: Path) -> str:
    """DuckDB takes every path for a pattern, and some relative ones for addresses."""
    return glob.escape(str(path.absolute()))


def _headerless(relation: duckdb.DuckDBPyRelation) -> Table:
    return Table(relation, [f"column {i + 1}" for i in range(len(relation.columns))], False)


def _open_csv(text: Text, layout: Layout, space: Workspace) -> Table:
    # Where rows lack cells, two spaces may enclose an empty one.
    is_full = layout.separator == " " and not layout.has_short_rows
    if is_full and re.search(r"(?m)^ |  | $", "\n".join(text.head)):
        text = single_spaced(text, space.scratch)
    if layout.title_rows:
        report = logger.info if layout.names else logger.warning
        report(f"{text.source}: skipped {layout.title_rows} row(s) above the table")
    relation = space.database.read_csv(
        _literal(text.path),
        auto_detect=False,
        header=False,
        skiprows=layout.skip,
        sep=layout.separator,
        quotechar='"',
        escapechar='"',
        columns={f"c{column}": "VARCHAR" for column in range(layout.width)},
        # Not with `parallel=False`, under which an unclosed quote silently ends the file.
        null_padding=layout.has_short_rows,
        compression="none",
        hive_partitioning=False,
    )
    table = Table(relation, layout.names) if layout.names else _headerless(relation)
    return replace(table, file=DelimitedFile(text.path, layout))


def _open_json(text: Text, space: Workspace) -> Table:
    """Reads the shape first and then every value as text, so that no id is taken for a number."""
    path = _literal(text.path)
    settings: dict[str, Any] = {"compression": "uncompressed", "hive_partitioning": False}
    shape = space.database.read_json(path, maximum_depth=MAX_JSON_DEPTH, **settings)
    columns = dict(zip(shape.columns, map(str, map(_as_text, shape.types)), strict=True))
    return Table.of(space.database.read_json(path, columns=columns, **settings))


def _as_text(dtype: Any) -> DuckDBPyType:
    if dtype.id == "list":
        return duckdb.list_type(_as_text(_child(dtype)))
    if dtype.id == "struct":
        return duckdb.struct_type({field: _as_text(child) for field, child in dtype.children})
    return VARCHAR
