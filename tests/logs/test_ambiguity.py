"""Inputs that invite a wrong reading are read right, or refused with the flag to give."""

import pandas as pd
import pytest

from pyg_seqrec import InputError, read_log


def test_positions_are_not_column_names(save):
    path = save("ann,7,5,1700000001\nbob,2,1,1700000003\nbob,none,4,1700000004\n")
    log = read_log(path, user_column=1, item_column="2", time_column=4, session_column="none")
    assert log.to_lists() == [["7"], ["2", "none"]]


@pytest.mark.parametrize(
    ("header", "later", "earlier"),
    [
        ("date,hour", "2024-01-31,15:00", "2024-01-31,9:00"),
        ("date,time_of_day", "2024-01-31,15:00", "2024-01-31,09:00"),
        ("date,time", "20240201,09:30:00", "20240131,10:30:00"),
        ("date,duration", "2024-02-01,1:00", "2024-01-31,2:00"),
        ("watched_at", "01-Feb-24", "31-Jan-24"),
        ("watched_at", "45323.5", "45322.5"),
        ("event_datetime", '"Jan 31, 2024 3:30 PM"', '"Jan 31, 2024 9:30 AM"'),
        ("timestamp,release_date", "1700000002,1990-01-01", "1700000001,1999-01-01"),
    ],
)
def test_times_that_order_the_events(save, header, later, earlier):
    path = save(f"user,item,{header}\nu,b,{later}\nu,a,{earlier}\n")
    assert read_log(path).to_lists() == [["a", "b"]]


@pytest.mark.parametrize(
    ("header", "later", "earlier", "order"),
    [
        ("date,time", "2024-02-01,093000", "2024-01-31,103000", "time"),
        ("date,time", "45322,0.3958", "45322,0.25", "time"),
        ("date,time", "2024-02-01,5", "2024-01-31,40", None),
        ("date,hour", "2024-01-31,15", "2024-01-31,9", "hour"),
        ("date,start", "2024-02-01,9:00", "2024-01-31,9:00", None),
        ("release_date", "1999-01-01", "1990-01-01", None),
    ],
)
def test_times_that_need_a_flag(save, header, later, earlier, order):
    path = save(f"user,item,{header}\nu,b,{later}\nu,a,{earlier}\n")
    with pytest.raises(InputError, match="--time-column"):
        read_log(path)
    assert read_log(path, time_column=3, order_column=order).to_lists() == [["a", "b"]]


def test_user_zero_is_a_user_unless_it_stands_for_guests():
    columns = {"user": [0, 0, 1, 1], "session": [1] * 4, "item": list("abcd")}
    guests = columns | {"user": [0, 1, 0, 2], "session": [1, 1, 2, 2]}
    assert read_log(columns).to_lists() == read_log(guests).to_lists() == [["a", "b"], ["c", "d"]]


def test_one_session_with_two_users_is_divided():
    columns = {"user": ["u", "v", None, *"w" * 27], "session": [1, 1] + [2] * 28, "item": range(30)}
    log = read_log(columns)
    assert log.names.to_pylist() == ["u/1", "v/1", "2"]
    assert log.sequences.lengths.tolist() == [1, 1, 28]


def test_ten_digit_items_with_ratings(save):
    with pytest.raises(InputError, match="--item-column"):
        read_log(save("u1,1551664348,5\nu1,1551664347,4\n"))
    timed = save("u1,1551664348,5,1700000001\nu1,1551664347,4,1700000002\nu2,B01,4,1700000002\n")
    assert read_log(timed).to_lists()[0] == ["1551664348", "1551664347"]


def test_quoted_lines(save):
    path = save('"u1","a","b"\n"u2","c, d","e f","a"\n"u3","b"\n')
    assert read_log(path).to_lists() == [["a", "b"], ["c, d", "e f", "a"], ["b"]]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark(save, encoding):
    assert read_log(save("user,item\nu,a\nu,b\n", encoding=encoding)).to_lists() == [["a", "b"]]


@pytest.mark.parametrize("header", ["", "user  item  time\n"])
def test_tables_aligned_with_spaces(save, header):
    path = save(f"{header}1  10  1700000020\n1   9  1700000010\n 2  10  1700000010 \n")
    assert read_log(path).to_lists() == [["9", "10"], ["10"]]


def test_unused_pandas_columns_of_any_type():
    extra = {"month": pd.period_range("2024-01", periods=2, freq="M"), "bin": pd.cut([1, 2], 2)}
    frame = pd.DataFrame({"user": 1, "item": [2, 3], **extra})
    assert read_log(frame).to_lists() == [[2, 3]]
    assert frame.month.dtype == "period[M]"


def test_a_series_of_lists_keeps_its_index():
    assert read_log(pd.Series([[1, 2], [3]], ["ann", "bob"])).names.to_pylist() == ["ann", "bob"]


def test_wide_integers_in_a_dict_of_columns():
    assert read_log({"user": [1, 1], "item": [2**70, 3]}).to_lists() == [[str(2**70), "3"]]
