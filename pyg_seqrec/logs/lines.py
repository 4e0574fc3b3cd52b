"""Text with a line for each user: the user, then items in time order."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.logs.log import Log


def read_lines(paths: list[Path]) -> Log:
    """Reads UTF-8 files. Blank lines and `#` comments hold no events."""
    lines = [line.strip() for path in paths for line in path.read_text("utf-8-sig").splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    words = pc.utf8_split_whitespace(pa.array(lines, pa.string()))
    lengths = pc.list_value_length(words).to_numpy().astype(np.int64) - 1
    return Log.from_ids(pc.list_slice(words, 1).flatten(), lengths, pc.list_element(words, 0))
