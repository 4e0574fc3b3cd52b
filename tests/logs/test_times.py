from datetime import UTC, datetime

import pytest

from pyg_seqrec import InputError, read_log


def times_of(*cells, **options):
    """The time of each cell, as a separate user's only event."""
    columns = {"user": range(len(cells)), "item": range(len(cells)), "time": cells}
    return read_log(columns, **options).times.tolist()


def micros(*fields):
    return round(datetime(*fields, tzinfo=UTC).timestamp() * 1e6)


@pytest.mark.parametrize(
    "cell",
    [
        *("1706715000", "1706715000000", "1706715000000000", "1706715000000000000"),
        *("1706715000.0", "1706715000,0", "1.706715e9", " 1706715000 ", "45322.645833333"),
        *("2024-01-31T15:30:00Z", "2024-01-31 15:30", "2024-01-31t15:30:00.000z"),
        *("2024-01-31T16:30:00+01:00", "2024-01-31 21:00:00 +0530", "2024-01-31T10:30-05"),
        *("2024-01-31 15:30:00 UTC", "2024/1/31 15:30", "20240131153000", "20240131T153000Z"),
        *("31/01/2024 15:30", "31.01.24 15:30:00", "1/31/2024 3:30:00 PM", "1-31-24 3:30pm"),
        *("31 Jan 2024 15:30", "31-JAN-24 15:30", "January 31, 2024 3:30 p.m."),
        "Wed, 31 Jan 2024 15:30:00 GMT",
    ],
)
def test_spellings_of_one_moment(cell):
    assert times_of(cell) == [micros(2024, 1, 31, 15, 30)]


@pytest.mark.parametrize(
    "cell", ["2024-10-31", "20241031", "31.10.2024", "45596", "31 Oct 2024", "10/31/24 12:00 AM"]
)
def test_spellings_of_one_day(cell):
    assert times_of(cell) == [micros(2024, 10, 31)]


def test_fractions_of_a_second():
    expected = [micros(2014, 4, 7, 8, 51, 9, 77_000)]
    assert times_of("1396860669.077") == times_of("2014-04-07 10:51:09,077+02") == expected


def test_dates_that_read_two_ways_need_the_option():
    with pytest.raises(InputError, match=r"'01/02/2024' \(data row 2\).*--date-order day-first"):
        times_of("01/01/2024", "01/02/2024")
    assert times_of("01/02/2024", date_order="day-first") == [micros(2024, 2, 1)]
    assert times_of("01/02/2024", date_order="month-first") == [micros(2024, 1, 2)]


def test_one_telling_date_anywhere_settles_the_order():
    assert times_of(*["01/02/2024"] * 3000, "13/02/2024")[0] == micros(2024, 2, 1)
    assert times_of(*["01/02/2024"] * 3000, "02/13/2024")[0] == micros(2024, 1, 2)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-31", "yesterday"], r"'yesterday' \(data row 2\)"),
        (["2024-02-30"], "2024-02-30"),
        (["2024-01-31 12:00 CEST"], "CEST"),
        (["13/01/2024", "01/13/2024"], "not a readable date"),
        (["12:30:00"], "12:30:00"),
        (["1706715000", "1706715001", "#VALUE!"], "#VALUE!"),
        (["1706715000", "1706715000000"], "no one unit"),
        (["1", "2", "inf"], "no one unit"),
        (["", "NA"], "time column is empty"),
    ],
)
def test_unreadable_times_are_never_sorted_as_text(cells, message):
    with pytest.raises(InputError, match=message):
        times_of(*cells)


def test_date_and_time_of_day_in_two_columns(save):
    path = save(
        "user,item,Date,Time\nu,a,2024-01-02,8:00\nu,b,2024-01-01,10:00\nu,c,2024-01-01,9:00"
    )
    assert read_log(path).to_lists() == [["c", "b", "a"]]
