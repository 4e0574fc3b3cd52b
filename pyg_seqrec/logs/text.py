"""Finding files, and turning their bytes into UTF-8 text."""

import glob
import io
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import charset_normalizer
import pyarrow as pa

from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.log import logger

SAMPLE_BYTES = 4 << 20
MAX_EXPANSION = 200
"""How many times its own size a compressed file may unpack to, once past `_ALWAYS_UNPACKED`."""

_ALWAYS_UNPACKED = 64 << 20
_HEAD_CHARACTERS = 1 << 18
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SPACED_CELL = re.compile(r'(?:"[^"]*")+|[^ \n]+')
_EMPTY_ROW = re.compile(r"\n(?:[ \t,;]+|```\w*)(?=\n|\Z)")


@dataclass(frozen=True)
class Text:
    source: Path
    """The user's file, for messages."""
    path: Path
    """The same text in plain UTF-8."""
    head: list[str]
    """Its first lines."""

    @property
    def format(self) -> str:
        """The suffix, less any for compression: `.csv` for `clicks.CSV.gz`."""
        suffixes = [suffix.lower() for suffix in self.source.suffixes]
        return next((suffix for suffix in suffixes[::-1] if suffix not in _COMPRESSIONS), "")


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """The file or folder of that name, or else the files that match it, in natural order."""
    name = os.path.expanduser(source)
    if os.path.exists(name):
        return [Path(name)]
    matches = list(filter(os.path.isfile, glob.glob(name, recursive=True)))
    if not matches:
        raise InputError(f"{name!r} does not exist, and no file matches it")
    matches.sort(key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), match))
    return list(map(Path, matches))


def read_text(source: Path, encoding: str | None, scratch: Path) -> Text:
    """A large file that starts as plain UTF-8 is read in place; any other is copied to scratch."""
    compression = _COMPRESSIONS.get(source.suffix.lower())
    with pa.input_stream(source.open("rb"), compression) as stream:
        sample = stream.read(SAMPLE_BYTES)
    encoding = encoding or _encoding(sample, source)
    one_line_end = sample.count(b"\r") in (0, sample.count(b"\r\n") or -1)
    path = source
    if len(sample) < SAMPLE_BYTES or compression or encoding != "utf_8" or not one_line_end:
        path = _plain_copy(source, compression, encoding, scratch)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise InputError(f"{source} is empty")
    lines = head.split("\n")
    if len(head) == _HEAD_CHARACTERS and len(lines) > 1:
        lines.pop()  # cut short
    return Text(source, path, lines)


def single_spaced(text: Text, scratch: Path) -> Text:
    """A copy of a table that is aligned with spaces, with one space between cells."""
    descriptor, name = tempfile.mkstemp(dir=scratch)
    with (
        open(descriptor, "w", encoding="utf-8") as copy,
        text.path.open(encoding="utf-8-sig") as rows,
    ):
        copy.writelines(" ".join(_SPACED_CELL.findall(row)) + "\n" for row in rows)
    return replace(text, path=Path(name))


def _encoding(sample: bytes, source: Path) -> str:
    if len(sample) == SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rpartition(b"\n")[0]  # not partway through a character
    # The library ranks by how much a text looks like prose, which ids do not. So no amount of
    # noise rules an encoding out, and the strictest one that fits is taken.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS if name in fitting), None)
    even, odd = (8 * sample[start::2].count(0) > len(sample) for start in (0, 1))
    if (even or odd) and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        # NULs are valid UTF-8, but this many are the high bytes of a wider encoding.
        encoding = None if even and odd else "utf_16_be" if even else "utf_16_le"
    if encoding is None or sample.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x80")):
        raise InputError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252: name its encoding with "
            "--encoding, save a workbook as CSV, or give the folder of a papers' split"
        )
    if encoding != "utf_8":
        logger.info(f"{source}: read as {encoding} (--encoding names another)")
    return encoding


def _plain_copy(source: Path, compression: str | None, encoding: str, scratch: Path) -> Path:
    """Unpacks, decodes, unifies line ends and blanks rows of bare separators or code fences."""
    room = max(_ALWAYS_UNPACKED, MAX_EXPANSION * source.stat().st_size)
    descriptor, name = tempfile.mkstemp(dir=scratch)
    try:
        with (
            open(descriptor, "w", encoding="utf-8", newline="") as copy,
            io.TextIOWrapper(pa.input_stream(source.open("rb"), compression), encoding) as text,
        ):
            while block := text.read(SAMPLE_BYTES) + text.readline(SAMPLE_BYTES):
                room -= copy.write(_EMPTY_ROW.sub("\n", "\n" + block.removeprefix("\ufeff"))[1:])
                if room < 0:
                    raise InputError(
                        f"{source} unpacks to over {MAX_EXPANSION} times its size: unpack it first"
                    )
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a text encoding") from error
    except UnicodeError as error:
        raise InputError(f"{source} is not {encoding} text: give its --encoding") from error
    return Path(name)
