import subprocess
import sys
from pathlib import Path

import pytest

from pyg_seqrec import InputError
from pyg_seqrec.datasets.files import resolve

RAW = Path("cache/pyg_seqrec/datasets/lastfm/raw")


def test_a_name_is_downloaded_once(server):
    assert resolve("LastFM") == resolve("lastfm") == str((RAW / "LastFM.txt").absolute())
    assert (RAW / "LastFM.txt").read_bytes() == (server.folder / "LastFM.txt").read_bytes()
    assert server.requests == ["/LastFM.txt", "/LastFM_sample.txt"]
    assert Path(resolve("diginetica"), "test.txt").is_file()


def test_paths_and_patterns_come_back_as_they_are(server):
    Path("lastfm").touch()
    assert [resolve("lastfm"), resolve("day-*.csv")] == ["lastfm", "day-*.csv"]
    assert not server.requests
    with pytest.raises(InputError, match=r"clicks\.csv does not exist.*diginetica"):
        resolve("clicks.csv")


@pytest.mark.parametrize("fault", ["wrong checksum", "not found"])
def test_a_bad_download_leaves_nothing(server, fault):
    (server.folder / "LastFM.txt").unlink()
    if fault == "wrong checksum":
        (server.folder / "LastFM.txt").write_text("1 2 3")
    with pytest.raises(InputError, match=fault):
        resolve("lastfm")
    assert not list(RAW.iterdir())


def test_offline_the_error_says_which_files_to_put_where(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as error:
        resolve("lastfm")
    first, *urls = str(error.value).split("\n  ")
    assert first.endswith(f"Put these in {RAW.absolute()}:")
    assert urls == [f"{server.url}/LastFM.txt", f"{server.url}/LastFM_sample.txt"]

    for name in ("LastFM.txt", "LastFM_sample.txt"):
        (server.folder / name).rename(RAW / name)
    assert Path(resolve("lastfm")).is_file()
    (RAW / "LastFM.txt").write_text("1 2 3")
    with pytest.raises(InputError, match="not the published file"):
        resolve("lastfm")


def test_resolving_needs_no_torch():
    code = "import sys, pyg_seqrec.datasets.files; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
