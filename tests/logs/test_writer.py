import csv

import pyarrow as pa
import pyarrow.parquet
import pytest

from pyg_seqrec import InputError
from pyg_seqrec.logs import write_tables

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
ORDINARY = ["007", "-5", "a-b", "x=1", 'say "hi", twice', "é\nb"]


def write(path, *lists):
    write_tables(path, (pa.table({"item": ids, "score": [-0.5] * len(ids)}) for ids in lists))


def test_csv_keeps_formulas_as_text_and_other_ids_unchanged(tmp_path):
    write(tmp_path / "out.CSV", FORMULAS, ORDINARY)
    with (tmp_path / "out.CSV").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["item"] for row in rows] == ["'" + text for text in FORMULAS] + ORDINARY
    assert {row["score"] for row in rows} == {"-0.5"}


def test_parquet_is_exact(tmp_path):
    write(tmp_path / "out.parquet", FORMULAS, ORDINARY)
    items = pyarrow.parquet.read_table(tmp_path / "out.parquet")["item"]
    assert items.to_pylist() == FORMULAS + ORDINARY


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interruption_leaves_the_old_file(save, tmp_path, name):
    def interrupted():
        yield pa.table({"item": ["a"]})
        raise KeyboardInterrupt

    path = save("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_tables(path, interrupted())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(("name", "message"), [("out.xlsx", "csv"), ("no/out.csv", "cannot write")])
def test_bad_destinations(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write(tmp_path / name, ["a"])
