"""Where the benchmark data sets are published, and their download. Nothing here imports torch."""

import hashlib
import logging
import os
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.errors import InputError

_GITHUB = "https://raw.githubusercontent.com"
_S3REC = f"{_GITHUB}/RUCAIBox/CIKM2020-S3Rec/2a81540ae18615d88ef88227b0c066e5b74781e5/data"
_MAX_BYTES = 64 << 20
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Source:
    url: str
    """The folder that holds the files."""
    sha256: dict[str, str]
    """The checksum of each file."""
    log: str = ""
    """The file that `read_log` takes; the whole folder if empty."""


SOURCES = {
    "diginetica": Source(
        f"{_GITHUB}/CCIIPLab/GCE-GNN/212575302e42d64b8cf0b9ffe1b71b0db398d5be/datasets/diginetica",
        {
            "all_train_seq.txt": "55694865221c682aaa9df6cd5a4ddccff5de902334df5605c5767ee464e11365",
            "test.txt": "b2b81f9cb22feb2174feeb3e678b9de5e41ff1653bf23cdaf9046e5404f002ff",
        },
    ),
    "yoochoose1_64": Source(
        f"{_GITHUB}/YuhanZhen/WSDM23-DGNNs--for-Session-based-Recommendation"
        "/a1f246cc2e4914582829fdb15b89b6c0bdbadd81/datasets/yoochoose1_64",
        {
            "all_train_seq.txt": "41408f34a4dcfcd406e034fa14e4b2b583d66fedb1b85d1257645797b94988ae",
            "test.txt": "3006ec5cb4b695261efd7b2c5780586b0a5e95e948013e356de8fe45188b6375",
        },
    ),
    "lastfm": Source(
        _S3REC,
        {
            "LastFM.txt": "9ded486adb5b0fe9dc761950afa0a9a05e93ff018992e0c52bf11afec529f802",
            "LastFM_sample.txt": "60194cc2e4fd1aa8b5dc8872e1f3af9c6abd09c39d478d3df9337cb97e6e2f0d",
            "LastFM_item2attributes.json": (
                "a4ccd678dc9ff6d43fe5073f491db5c9b02eb98dfa4f8c0382913a784be217ef"
            ),
        },
        "LastFM.txt",
    ),
    "amazon-beauty": Source(
        _S3REC,
        {
            "Beauty.txt": "226cce9c3105299ca0db9615d7d3fb32b3175e90da43100ae352599f0f0107b8",
            "Beauty_item2attributes.json": (
                "129e40f67486f6877eff0f5318cfa8530ee8ac23d8b0d1de04e1bb7a2ba0b2d4"
            ),
        },
        "Beauty.txt",
    ),
}


def resolve(data: str) -> str:
    """A path or pattern as it is, or the path of a named data set, downloaded if need be."""
    if os.path.exists(os.path.expanduser(data)) or any(sign in data for sign in "*?["):
        return data
    name = data.lower()
    if name not in SOURCES:
        raise InputError(f"{data} does not exist, and is not a data set ({', '.join(SOURCES)})")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return str(fetch(SOURCES[name], cache / "pyg_seqrec" / "datasets" / name / "raw"))


def fetch(source: Source, folder: Path) -> Path:
    """Download the files that `folder` lacks, check all, and give the path for `read_log`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    for name, checksum in source.sha256.items():
        path = folder / name
        if not path.is_file():
            _download(source, path)
        elif hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
            raise InputError(
                f"{path} is not the published file, as its checksum differs: "
                "delete it to download it again"
            )
    return folder / source.log


def _download(source: Source, path: Path) -> None:
    url = f"{source.url}/{path.name}"
    logging.getLogger("pyg_seqrec").info(f"Downloading {url}")
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise _failure(source, path, str(getattr(error, "reason", error))) from error
    if hashlib.sha256(content).hexdigest() != source.sha256[path.name]:
        raise _failure(source, path, "what arrived has the wrong checksum")
    with atomic_write(path) as file:
        file.write(content)


def _failure(source: Source, path: Path, reason: str) -> InputError:
    missing = [name for name in source.sha256 if not path.with_name(name).is_file()]
    urls = "".join(f"\n  {source.url}/{name}" for name in missing)
    return InputError(f"cannot download {path.name} ({reason}). Put these in {path.parent}:{urls}")
