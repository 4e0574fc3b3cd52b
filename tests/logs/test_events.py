"""Columns, rows and their order, for files and data frames."""

import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pyg_seqrec import InputError, read_log
from pyg_seqrec.logs import grouping, ids, read_histories, unquoted

COLUMNS = {"session": ["s", "t", "s"], "item": [3, 1, 2], "time": [20, 5, 10]}


@pytest.mark.parametrize(
    "frame",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).set_index("session"),
        pd.DataFrame(COLUMNS).astype({"session": "category", "item": "category"}),
        pd.DataFrame(COLUMNS)
        .astype({"item": float, "time": "datetime64[ns]"})
        .assign(time=pd.to_datetime(COLUMNS["time"], unit="s"), junk=[1, "a", None]),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS).cast({"item": pl.UInt8, "session": pl.Categorical}),
        pa.table(COLUMNS),
        pa.table(COLUMNS).to_reader(),
    ],
)
def test_frames(frame):
    log = read_log(frame)
    assert log.to_lists() == [[2, 3], [1]]
    assert log.times.tolist() == [10_000_000, 20_000_000, 5_000_000]
    assert log.kind == "sessions"


def test_ids_that_floats_may_have_rounded_are_refused():
    with pytest.raises(InputError, match="floating-point"):
        read_log({"user": [1], "item": [1234567890123456789.0]})


def test_one_text_id_deep_in_a_pandas_column_stays_text():
    frame = pd.DataFrame({"user": 1, "item": pd.Series([7] * 5001 + ["007", 8], dtype=object)})
    assert read_log(frame).to_lists()[0][-3:] == ["7", "007", "8"]


def test_whole_ids_saved_from_floats(save):
    assert read_log(save("user,item\n1,10.0\n1,20.0\n")).to_lists() == [["10", "20"]]
    assert read_log(save("user,item\n1,10.0\n1,10\n")).to_lists() == [["10.0", "10"]]


def test_unknown_columns_show_the_rows_and_the_flags(save):
    path = save("Kunde;Artikel;Zeit\nk1;a1;2\nk1;a2;1\n")
    with pytest.raises(InputError, match=r"(?s)--item-column.*--user-column.*k1 \| a1 \| 2"):
        read_log(path)
    by_name = read_log(path, user_column="kunde", item_column="Artikel", time_column="Zeit")
    by_position = read_log(path, user_column=1, item_column="2", time_column=3)
    assert by_name.to_lists() == by_position.to_lists() == [["a2", "a1"]]
    assert by_position.columns == {"item": "Artikel", "user": "Kunde", "time": "Zeit"}


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("user,item,x", {"item_column": "sku"}, "--item-column 'sku'"),
        ("user,item,x", {"item_column": 4}, "from 1 to 3"),
        ("user,item,x", {"item_column": 2, "user_column": 2}, "two roles"),
        ("user,item,x", {}, "'x' may hold the events' times"),
        ("user,item,x", {"time_column": "none", "session_gap": 5}, "--time-column"),
        ("user,item,time", {"event_types": ["buy"]}, "--event-column"),
        ("user,item,time", {"colour": "red"}, "colour"),
        ("user,item,time", {"session_gap": 0}, "session_gap"),
        ("user,track_id,artist_id", {}, "'track_id' or 'artist_id'"),
    ],
)
def test_mistakes_name_the_option(save, header, options, message):
    with pytest.raises(InputError, match=message):
        read_log(save(f"{header}\nu,a,1700000000\n"), **options)


def test_chosen_columns_and_skipped_rows_are_reported(save, caplog):
    caplog.set_level(logging.INFO, "pyg_seqrec")
    log = read_log(save("user,sku,ts\nu,a,1\nv,,2\n,b,3\nu,c,\nu, ,5\nu,d,6\n"))
    assert log.to_lists() == [["a", "d"]]
    assert len(log.vocabulary) == 2
    assert "item = 'sku', user = 'user', time = 'ts'" in caplog.text
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        "skipped 2 of 6 rows with no item (the first is data row 2)",
        "skipped 1 of 6 rows with no user (the first is data row 3)",
        "skipped 1 of 6 rows with no time (the first is data row 4)",
    ]


def test_event_types(save):
    path = save("user,item,event\nu,a,View\nu,b,buy\nv,c,cart\nu,d, view\n")
    assert read_log(path, event_types=["VIEW", "buy"]).to_lists() == [["a", "b", "d"]]
    with pytest.raises(InputError, match=r"'click'.*'buy', 'cart', 'view'"):
        read_log(path, event_types=["click"])


def test_session_gap():
    columns = {"user": list("uuuuv"), "item": list("abcde"), "time": [0, 1800, 3601, 3602, 3603]}
    log = read_log(columns, session_gap=30)
    assert log.to_lists() == [["a", "b"], ["c", "d"], ["e"]]
    assert log.names.to_pylist() == ["u#1", "u#2", "v#1"]
    assert log.kind == "sessions"


def test_sessions_numbered_within_each_user_stay_apart():
    columns = {"user": list("uuvv"), "session": [1, 2, 1, 1], "item": list("abcd")}
    assert read_log(columns).to_lists() == [["a"], ["b"], ["c", "d"]]
    assert read_log(columns, session_column="none").to_lists() == [["a", "b"], ["c", "d"]]


def test_signing_in_does_not_end_a_session():
    columns = {"user": ["NA", None, "u"], "session": [1, 1, 1], "item": list("abc")}
    assert read_log(columns).to_lists() == [["a", "b", "c"]]


@pytest.mark.parametrize("time_step", [1, 10**9])
@pytest.mark.parametrize("odd_id", ["5", "007", "-0", "+5", "0x1F", " 8", "1e2", '"q,r"', "9" * 20])
def test_large_files_agree_with_a_plain_sort(save, monkeypatch, odd_id, time_step):
    """With blocks so small that a few thousand rows cross every kind of boundary."""
    for module, name in [(unquoted, "BLOCK_BYTES"), (grouping, "_BLOCK"), (ids, "_BLOCK")]:
        monkeypatch.setattr(module, name, 1000)
    monkeypatch.setattr(unquoted, "_CHECK_BYTES", 7)
    random = np.random.default_rng(0)
    rows = random.integers([400, 50, 60], size=(2000, 3)).astype(object)
    rows[:, 2] *= time_step
    rows[1500, 1] = rows[1900, 0] = odd_id
    path = save("user,item,time\n" + "".join(f"{u},{i},{t}\r\n" for u, i, t in rows))

    expected = {str(user).strip(' "'): [] for user in rows[:, 0]}
    for user, item, _ in sorted(rows.tolist(), key=lambda row: row[2]):
        expected[str(user).strip(' "')].append(str(item).strip(' "'))
    log = read_log(path)
    assert log.names.to_pylist() == list(expected)
    assert log.to_lists() == list(expected.values())


def test_a_bad_row_deep_in_a_large_file_is_located(save, monkeypatch):
    monkeypatch.setattr(unquoted, "BLOCK_BYTES", 1000)
    with pytest.raises(InputError, match="Line: 1002"):
        read_log(save("user,item\n" + "1,2\n" * 1000 + "1,2,3\n"))


def test_histories_come_in_chunks():
    parts = list(read_histories({"a": [1, 2], "b": [], "c": [3]}, None, 2))
    assert [part.to_lists() for part in parts] == [[[1, 2], []], [[3]]]
    assert [part.names.to_pylist() for part in parts] == [["a", "b"], ["c"]]
