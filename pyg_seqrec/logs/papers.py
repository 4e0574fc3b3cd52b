"""The pickled splits published with SR-GNN and reused by later papers."""

import io
import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.lists import read_lists
from pyg_seqrec.logs.log import Log

TRAIN_FILE, TEST_FILE = "all_train_seq.txt", "test.txt"
MAX_BYTES = 256 << 20
# The opcodes that build lists, tuples and integers. Even without a class, a pickle could reserve
# gigabytes by naming a far memo slot, so slots stop at 2**24.
_PLAIN_OPCODES = re.compile(
    rb"""(?:
        M.. | K. | J.... | [IL]-?\d{1,20}L?\n                    # integers
        | \x8a(?:\x05.{5}|\x06.{6}|\x07.{7}|\x08.{8}|\x09.{9})   # integers over 32 bits
        | [\](lae] | [t\x86]                                     # lists; tuples
        | \x94 | [qh]. | [rj]...\0 | [pg]\d{1,7}\n               # the memo
        | \x80. | \x95.{8}                                       # protocol; frame
    )*+""",
    re.VERBOSE | re.DOTALL,
)


def read_papers_split(folder: Path) -> Log:
    """The training sessions, then the test sessions rebuilt from their prefixes."""
    train = _sessions(_unpickle(folder / TRAIN_FILE), folder / TRAIN_FILE)
    test = _unpickle(folder / TEST_FILE)
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise InputError(f"{folder / TEST_FILE} must hold a pair: prefixes and labels")
    prefixes, (labels,) = (_sessions(part, folder / TEST_FILE) for part in (test[0], [test[1]]))
    if len(prefixes) != len(labels) or not all(prefixes):
        raise InputError(f"{folder / TEST_FILE} must hold one non-empty prefix for each label")
    sessions, first_label = _merge_prefixes(prefixes, labels)
    published = np.array([*map(len, train), *first_label], dtype=np.int64)
    return replace(read_lists(train + sessions), kind="papers", published_first_label=published)


def _merge_prefixes(
    prefixes: list[list[int]], labels: list[int]
) -> tuple[list[list[int]], list[int]]:
    """A session's examples are adjacent, each one event shorter than the one before."""
    sessions: list[list[int]] = []
    first_label: list[int] = []
    previous = None
    for prefix, label in zip(prefixes, labels, strict=True):
        example = [*prefix, label]
        if example == previous:
            first_label[-1] -= 1
        else:
            sessions.append(example)
            first_label.append(len(prefix))
        previous = prefix
    return sessions, first_label


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the class {module}.{name}")


def _unpickle(path: Path) -> Any:
    if not path.is_file():
        raise InputError(
            f"{path.parent} has no {path.name}: a folder must hold a papers' split "
            f"({TRAIN_FILE} and {TEST_FILE}); for several log files, give a pattern such as '*.csv'"
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a pickle")
    data = path.read_bytes()
    try:
        _check_opcodes(data)
        return _PlainUnpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, ValueError, EOFError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a pickle of lists and integers: {error}") from error


def _check_opcodes(data: bytes) -> None:
    plain = _PLAIN_OPCODES.match(data)
    if plain is None or not data.startswith(pickle.STOP, plain.end()):
        raise ValueError("it holds a class or another kind of value, or is damaged")


def _sessions(value: Any, path: Path) -> list[list[int]]:
    if type(value) is not list or not all(type(session) is list for session in value):
        raise InputError(f"{path} must hold lists of integer item ids")
    # A pickle can refer to one long list many times over.
    if sum(map(len, value)) > max(path.stat().st_size, 1 << 20):
        raise InputError(f"{path} unpacks to more events than it has bytes")
    if not all(type(item) is int for session in value for item in session):
        raise InputError(f"{path} must hold lists of integer item ids")
    return value
