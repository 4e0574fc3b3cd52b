"""Titles and attributes of items."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import TITLES, given_column, plain_name, role_of
from pyg_seqrec.logs.ids import MISSING, Cells, Codes, encode_ids, id_sql
from pyg_seqrec.logs.layout import MAX_COLUMNS
from pyg_seqrec.logs.lists import id_array
from pyg_seqrec.logs.log import factorize, logger
from pyg_seqrec.logs.tables import Table, Workspace, is_frame, open_file, open_frame, workspace
from pyg_seqrec.logs.text import read_text
from pyg_seqrec.sequences import Sequences, offsets_of
from pyg_seqrec.vocabulary import Vocabulary

MAX_MAP_BYTES = 256 << 20
_MAX_MEAN_WORDS = 4
_MAX_MEAN_LETTERS = 50


@dataclass(frozen=True, eq=False)
class ItemTable:
    vocabulary: Vocabulary
    titles: pa.Array | None
    """Null for an item without one."""
    attributes: Sequences
    """For each item, its distinct rows of `attribute_vocabulary`."""
    attribute_vocabulary: Vocabulary
    """Lower-case text such as `genres=comedy`."""


def read_items(
    source: Any, item_column: str | int | None = None, encoding: str | None = None
) -> ItemTable:
    """Reads a table with a row for each item, or a map from each item to its attributes.

    Args:
        source: a file, a data frame or a dict. A cell may hold several values, as `a|b`.
        item_column: the ids' column, by name or position, if it has no usual name.
        encoding: the file's, if not UTF-8, UTF-16 or Windows-1252.
    """
    if isinstance(source, ItemTable):
        return source
    header = None if str(item_column).isdigit() else True
    options = ReadOptions(
        file_layout="table", header=header, item_column=item_column, encoding=encoding
    )
    with workspace(str(source) if isinstance(source, str | os.PathLike) else "the items") as space:
        table = _open(source, options, space)
        plain_names = list(map(plain_name, table.names))
        id_column = _id_column(table.names, item_column)
        others = [column for column in range(len(table.names)) if column != id_column]
        title = next((i for name in TITLES for i in others if plain_names[i] == name), None)
        sql = {"id": id_sql(id_column, table.relation.types[id_column], table.names[id_column])}
        sql |= {str(i): _values_sql(table, i, i == title) for i in others}
        cells = table.stream(sql).read_all()
    items, ids = encode_ids(Cells([cells["id"].combine_chunks()]), "item")
    if not len(ids):
        raise InputError("the item table has no items")
    if lacking := np.count_nonzero(items == MISSING):
        logger.warning(f"skipped {lacking:,} of {len(items):,} rows of the item table with no id")
        cells, items = cells.filter(items != MISSING), items[items != MISSING]
    titles = None
    if title is not None:
        first_rows = np.unique(items, return_index=True)[1]
        titles = cells[str(title)].take(first_rows).combine_chunks()
    columns = {table.names[i]: cells[str(i)].combine_chunks() for i in others if i != title}
    return ItemTable(Vocabulary(ids), titles, *_attributes(items, len(ids), columns))


def _open(source: Any, options: ReadOptions, space: Workspace) -> Table:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{path} does not exist")
        source = _json_map(path, options, space)
        if source is None:
            table = open_file(path, options, space)
            if not isinstance(table, Table):
                raise InputError(f"{path} is not a table")
            return table
    if isinstance(source, Mapping):
        source = _map_as_frame(source)
    if not is_frame(source):
        raise InputError(
            f"items must be a file, a data frame or a dict, not {type(source).__name__}"
        )
    return open_frame(source, space)


def _json_map(path: Path, options: ReadOptions, space: Workspace) -> dict[str, Any] | None:
    """The file's content if it is a single JSON object, and not a record on each line."""
    if ".json" not in map(str.lower, path.suffixes):
        return None
    text = read_text(path, options.encoding, space.scratch)
    if not "".join(text.head).lstrip().startswith("{"):
        return None
    if text.path.stat().st_size > MAX_MAP_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_MAP_BYTES >> 20} MB for a JSON map")
    content = text.path.read_text("utf-8-sig").strip()
    try:
        value, end = json.JSONDecoder().raw_decode(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    return value if end == len(content) else None


def _map_as_frame(source: Mapping[Any, Any]) -> pa.Table:
    """Each item maps to its attributes, or to a record of them."""
    records = [
        value if isinstance(value, Mapping) else {"attributes": value} for value in source.values()
    ]
    fields = dict.fromkeys(field for record in records for field in record)
    if len(fields) > MAX_COLUMNS:
        raise InputError(f"the items have more than {MAX_COLUMNS:,} different fields")
    columns = {"item_id": id_array(list(source))}
    for field in fields:
        cells = [_texts(record.get(field)) for record in records]
        columns.setdefault(str(field), pa.array(cells, pa.list_(pa.string())))
    return pa.table(columns)


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list | tuple | set) else [value]
    if any(isinstance(one, list | tuple | Mapping) for one in values):
        raise InputError("an item's attributes must be a flat list of numbers or text")
    return [str(one) for one in values if one is not None]


def _id_column(names: list[str], given: str | int | None) -> int:
    if given is not None:
        column = given_column("item", given, names)
    else:
        plain_names = list(map(plain_name, names))
        usual = [name for name in plain_names if role_of(name) == "item" and name not in TITLES]
        found = (name for name in ("itemid", "id", *usual) if name in plain_names)
        column = next(map(plain_names.index, found), None)
    if column is None:
        raise InputError(
            f"the item table needs a header that calls one column item_id; it has {names[:20]}"
        )
    return column


def _values_sql(table: Table, column: int, is_title: bool) -> str:
    """Selects a title as text, and any other cell as a list of texts."""
    cell, is_list = f"#{column + 1}", table.relation.types[column].id == "list"
    if is_title:
        return f"nullif(trim(({cell}{'[1]' * is_list})::VARCHAR), '')"
    if is_list:
        return f"{cell}::VARCHAR[]"
    separator = " " if table.names[column].endswith("_seq") else "|"  # RecBole's lists
    return f"string_split({cell}::VARCHAR, '{separator}')"


def _attributes(
    items: Codes, count: int, columns: dict[str, pa.Array]
) -> tuple[Sequences, Vocabulary]:
    pairs, left_out = [np.zeros(0, np.int64)], {}
    labels: list[str] = []
    for name, lists in columns.items():
        values = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(lists.flatten(), "NFKC")))
        filled = pc.not_equal(values, "").fill_null(False)
        owners = items[pc.list_parent_indices(lists).filter(filled).to_numpy()].astype(np.int64)
        codes, distinct = factorize(values.filter(filled))
        column_pairs = np.unique(owners << 32 | (codes + len(labels)))
        has_lists = len(column_pairs) > len(np.unique(owners))
        if reason := _why_not_attributes(distinct, len(column_pairs), has_lists):
            left_out[name] = reason
        else:
            pairs.append(column_pairs)
            labels += [f"{name.lower()}={value}" for value in distinct.to_pylist()]
    used = ", ".join(repr(name) for name in columns if name not in left_out) or "no column"
    reasons = "".join(f"; not {name!r} ({reason})" for name, reason in left_out.items())
    logger.info(f"{count:,} items with {len(labels):,} attributes, from {used}{reasons}")
    joined = np.sort(np.concatenate(pairs))
    offsets = offsets_of(np.bincount(joined >> 32, minlength=count))
    return Sequences(joined & 0xFFFFFFFF, offsets), Vocabulary(pa.array(labels, pa.string()))


def _why_not_attributes(values: pa.Array, uses: int, has_lists: bool) -> str | None:
    """An attribute is a label that items share."""
    if not uses:
        return "empty"
    words = pc.mean(pc.count_substring(values, " ")).as_py() + 1
    if words > _MAX_MEAN_WORDS or pc.mean(pc.utf8_length(values)).as_py() > _MAX_MEAN_LETTERS:
        return "free text"
    if has_lists:
        return None
    # A short table has few items to share a value.
    if len(values) > (0.5 if uses >= 100 else 0.9) * uses:
        return "nearly unique"
    is_fraction = pc.match_substring_regex(values, r"^-?\d+[.,]\d*[1-9]\d*$")
    return "measurements" if pc.mean(is_fraction).as_py() > 0.5 else None
