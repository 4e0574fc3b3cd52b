"""Text with a line for each user: the user, then items in time order."""

import csv
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.layout import Layout
from pyg_seqrec.logs.log import Log, logger
from pyg_seqrec.logs.text import Text


def read_lines(files: list[tuple[Text, Layout]]) -> Log:
    words = pa.concat_arrays([_words(text, layout.separator) for text, layout in files])
    lengths = pc.list_value_length(words).to_numpy().astype(np.int64) - 1
    names = pc.list_element(words, 0)
    if repeats := len(names) - pc.count_distinct(names).as_py():
        logger.warning(
            f"{repeats:,} line(s) start with the same user as an earlier line and stay separate "
            "sequences; the first word of a line is read as its user, not as an item"
        )
    return Log.from_ids(pc.list_slice(words, 1).flatten(), lengths, names)


def _words(text: Text, separator: str) -> pa.Array:
    content = text.path.read_text("utf-8-sig")
    # Where spaces already divide the words, a comma is part of an id.
    spaced = re.compile(rf"[^\s{re.escape(separator)}] +[^\s{re.escape(separator)}]")
    edge = re.escape(separator)
    if '"' in content and re.search(rf'(?m)(^|{edge}) *"[^"\n]*" *({edge}|$)', content):
        return _quoted_words(text, content, separator)
    if 2 * sum(bool(spaced.search(line)) for line in text.head) < sum(map(bool, text.head)):
        content = content.replace(separator, " ")
    else:
        content = re.sub(rf"(?m)^(\S+?){re.escape(separator)}", r"\1 ", content)  # after the user
    return pc.utf8_split_whitespace(pa.array(_data_lines(text, content), pa.string()))


def _quoted_words(text: Text, content: str, separator: str) -> pa.Array:
    lines = _data_lines(text, content.replace("::", "\t") if separator == "::" else content)
    delimiter = separator.replace("::", "\t")
    try:
        rows = [  # line by line, so that an unclosed quote cannot swallow the next
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
            for line in lines
        ]
    except csv.Error as error:
        raise InputError(f"{text.source} has a stray or unclosed quote: {error}") from error
    if max(map(len, rows), default=0) == 2:  # all of a user's items are in one cell
        rows = [[row[0], *"".join(row[1:]).split()] for row in rows]
    words = [[row[0], *filter(None, map(str.strip, row[1:]))] for row in rows]
    return pa.array(words, pa.list_(pa.string()))


def _data_lines(text: Text, content: str) -> list[str]:
    lines = [line for line in map(str.strip, content.split("\n")) if line]
    data = [line for line in lines if not line.startswith("# ")]
    if len(data) > 2 and _is_title(data[0], data[1:100]):
        del data[0]
    if skipped := len(lines) - len(data):
        logger.warning(f"{text.source}: skipped {skipped:,} line(s) of titles or comments")
    return data


def _is_title(line: str, below: list[str]) -> bool:
    """Words above lines that hold only numbers."""
    only_numbers = re.compile(r"[\d\s]+").fullmatch
    return not line.split()[0].isdigit() and all(map(only_numbers, below))
