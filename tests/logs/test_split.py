import json

import pytest
from pydantic import ValidationError

from pyg_seqrec import InputError, read_log
from pyg_seqrec.config.data import SplitOptions
from pyg_seqrec.logs import held_out, split_log, summarize, whole_log

DAY = 86_400
SESSIONS = {
    "session": ["late", "late", "early", "early", "early", "long", "long", "long", "single"],
    "item": ["x", "a", "a", "b", "b", "b", "c", "a", "z"],
    "time": [3 * DAY, 3 * DAY + 1, 0, 1, 2, 3, DAY, 2 * DAY, 4 * DAY],
}


def parts(split):
    return split.train.to_lists(), split.test.log.to_lists(), split.test.first_label.tolist()


def test_a_session_log_holds_out_its_latest_sessions():
    split = split_log(read_log(SESSIONS), SplitOptions())
    assert split.options.split == "last-sessions"
    assert parts(split) == ([["a", "b", "b"], ["b", "c", "a"]], [["x", "a"]], [1])
    assert split.train.vocabulary.ids.to_pylist() == ["b", "a", "c"]
    assert split.test.log.names.to_pylist() == ["late"]


def test_sessions_that_end_together_split_the_same_in_any_row_order():
    rows = {"session": list("aabbcc"), "item": list("uvwxyz"), "time": [1, 2] * 3}
    backwards = {name: cells[::-1] for name, cells in rows.items()}
    tested = [split_log(read_log(log)).test.log.to_lists() for log in (rows, backwards)]
    assert tested == [[["y", "z"]]] * 2


def test_histories_hold_out_their_last_event():
    split = split_log(read_log([[1, 2, 3], [4], [], [2, 5]]))
    assert split.options.split == "last-event"
    assert parts(split) == ([[1, 2], [4], [2]], [[1, 2, 3], [2, 5]], [2, 1])


@pytest.mark.parametrize("date", ["1970-01-02", "1970-01-02T09:00+09:00"])
def test_a_date_cuts_through_sequences(date):
    split = split_log(read_log(SESSIONS), SplitOptions(test_date=date))
    assert split.options.split == "date"
    assert parts(split) == ([["a", "b", "b"], ["b"]], [["x", "a"], ["b", "c", "a"]], [1, 1])


def test_filters_count_the_training_part_alone_and_spare_the_test():
    lists = [[1, 2, 1, 9], [2, 9, 9], [3, 1, 9]]
    split = split_log(read_log(lists), SplitOptions(min_item_count=2, min_length=2))
    assert parts(split) == ([[1, 2, 1]], lists, [3, 2, 2])
    assert split.train.vocabulary.ids.to_pylist() == [1, 2]


def test_whole_log_holds_out_nothing():
    split = whole_log(read_log([[1, 2], [2]]), SplitOptions())
    assert parts(split) == ([[1, 2], [2]], [], [])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([[1], [2]], {}, "no sequence of two events"),
        ([[1, 2], [3, 4]], {}, "left to train on"),
        ([[1, 2, 3]], {"min_item_count": 2}, "--min-item-count 2"),
        ([[1, 2, 3]], {"test_date": "2024-01-01"}, "needs times"),
        ([[1, 2, 3]], {"split": "papers"}, "not a papers' split"),
        (SESSIONS, {"test_date": "2024-01-01"}, "nothing to test"),
        (SESSIONS, {"test_date": "1960-01-01"}, "left to train on"),
    ],
)
def test_empty_parts_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        split_log(read_log(source), SplitOptions(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"split": "date"},
        {"test_date": "1/2/24"},
        {"split": "last-event", "test_date": "2024-01-01"},
    ],
)
def test_options_that_contradict(options):
    with pytest.raises(ValidationError):
        SplitOptions(**options)


def test_summary():
    log = read_log(SESSIONS)
    summary = json.loads(json.dumps(summarize(log, split_log(log))))
    assert (summary["sequences"], summary["events"], summary["items"]) == (4, 9, 5)
    assert summary["repeat_rate"] == 1 / 5
    assert summary["lengths"] == {"min": 1, "median": 2.5, "mean": 2.25, "max": 3}
    assert summary["time_span"] == {"first": "1970-01-01T00:00:00Z", "last": "1970-01-05T00:00:00Z"}
    assert summary["split"]["train"]["examples"] == 4
    assert summary["split"]["test"] == {"sequences": 1, "examples": 1, "unknown_labels": 0}


def test_a_test_part_needs_no_training_part():
    log = read_log(SESSIONS)
    cases = held_out(log, SplitOptions(test_date="1960-01-01"))
    assert (cases.examples, cases.description) == (5, "the events from 1960-01-01 on")
    assert held_out(log, SplitOptions(), everything=True).first_label.tolist() == [1, 1, 1]
    assert held_out(log, SplitOptions()).log.to_lists() == split_log(log).test.log.to_lists()


def test_options_without_effect_are_refused():
    with pytest.raises(InputError, match="--test-fraction"):
        split_log(read_log([[1, 2, 3]]), SplitOptions(test_fraction=0.5))
    with pytest.raises(InputError, match="--test-date"):
        whole_log(read_log(SESSIONS), SplitOptions(test_date="1970-01-02"))


def test_a_log_keeps_its_reading_options():
    log = split_log(read_log(SESSIONS, session_gap=30)).train
    assert log.options.session_gap == 30
    assert read_log(log) is read_log(log, session_gap=30) is log
    with pytest.raises(InputError, match="session_gap"):
        read_log(log, session_gap=5)
