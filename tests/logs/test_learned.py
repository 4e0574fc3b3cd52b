import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pyg_seqrec import InputError, read_log
from pyg_seqrec.config.data import SplitOptions
from pyg_seqrec.logs import Learned, learned, split_log, whole_log
from pyg_seqrec.logs.hashing import hash_ids, mix

SPLITS = ["last-sessions", "last-event"]


def clicks(seed=0, sessions=300, items=8, first=0):
    """Runs of consecutive items. With few items, every session coincides with others."""
    random = np.random.default_rng(seed)
    rows = [
        (session, (start + step) % items, 1_700_000_000 + 100 * session + step)
        for session in range(first, first + sessions)
        for start in [random.integers(items)]
        for step in range(random.integers(3, 6))
    ]
    return pd.DataFrame(rows, columns=["session", "item", "time"])


def held_out(source, split="auto", **options):
    return split_log(read_log(source), SplitOptions(split=split, **options))


def all_of(source):
    return Learned.of(whole_log(read_log(source)))


def refuses(record, split):
    try:
        Learned.from_arrays(record.to_arrays()).refuse_overlap(split.test)
    except InputError as error:
        return "learned from" in str(error)
    return False


@pytest.fixture(params=[8, 5000], ids=["few items", "many items"])
def items(request):
    return request.param


@pytest.mark.parametrize("split", SPLITS)
def test_an_honest_test_part_is_accepted(items, split):
    frame = clicks(items=items)
    record = Learned.of(held_out(frame, split))
    assert not refuses(record, held_out(frame, split))
    assert not refuses(record, held_out(frame.sample(frac=1, random_state=0), split))
    assert not refuses(Learned.of(held_out(frame, split, min_length=4)), held_out(frame, split))
    assert not refuses(all_of(held_out(frame, split).train.to_lists()), held_out(frame, split))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("columns", [["session", "item", "time"], ["session", "item"]])
@pytest.mark.parametrize("sessions", [30, 300, 1000])
def test_another_file_may_reuse_session_ids_and_times(items, split, columns, sessions):
    other = clicks(seed=1, sessions=sessions, items=items)[columns]
    assert not refuses(all_of(clicks(items=items)), held_out(other, split))


def test_newer_sessions_of_an_extended_file_are_accepted(items):
    old, new = clicks(items=items), clicks(seed=1, sessions=100, items=items, first=300)
    assert not refuses(all_of(old), held_out(pd.concat([old, new])))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("as_lists", [False, True])
def test_learned_rows_are_refused_however_they_come_back(items, split, as_lists):
    frame = clicks(items=items)
    record = all_of(read_log(frame).to_lists() if as_lists else frame)
    for again in (
        frame,
        frame.astype(str),
        frame.sample(frac=1, random_state=0),
        frame.assign(time=frame.time + 3600),
        frame.assign(session=frame.session + 10_000),
        frame.drop(columns="time"),
        pd.concat([frame, clicks(seed=1, sessions=10, items=items, first=300)]),
    ):
        assert refuses(record, held_out(again, split))


@pytest.mark.parametrize(("trained", "tested"), [SPLITS, SPLITS[::-1]])
def test_another_split_is_refused(items, trained, tested):
    frame = clicks(items=items)
    assert refuses(Learned.of(held_out(frame, trained)), held_out(frame, tested))


def test_part_of_the_learned_lists_is_refused():
    lists = read_log(clicks(items=5000)).to_lists()
    assert refuses(all_of(lists), held_out(lists[:50]))


def test_another_session_gap_is_refused():
    frame = clicks().assign(session=lambda frame: frame.session % 7)
    assert refuses(all_of(frame), split_log(read_log(frame, session_gap=1)))


def test_a_repeated_row_is_not_its_own_twin():
    split = held_out({"user": [1] * 3, "item": list("abb"), "time": [1, 2, 2]})
    assert not refuses(Learned.of(split), split)


def test_a_continued_model_remembers_both_logs():
    old, new = clicks(), clicks(seed=1, first=300)
    record = all_of(old) | Learned.of(held_out(new))
    assert refuses(record, held_out(old))
    assert not refuses(record, held_out(new))
    assert refuses(record, held_out(new, "last-event"))


@pytest.mark.parametrize("as_lists", [False, True])
def test_a_sample_of_a_large_log_is_enough(monkeypatch, items, as_lists):
    monkeypatch.setattr(learned, "MAX_KEYS", 400)
    frame = clicks(items=items)
    source = read_log(frame).to_lists() if as_lists else frame
    assert max(map(len, all_of(source).to_arrays().values())) == 400
    assert refuses(all_of(source), held_out(frame, "last-event"))
    assert not refuses(Learned.of(held_out(source)), held_out(source))


def test_the_fingerprint_follows_the_training_data():
    assert all_of([[1, 2], [3]]).fingerprint == all_of([["1", "2"], ["3"]]).fingerprint
    others = ([[1, 2], [3]], [[2, 1], [3]], [[1], [2, 3]], [[1, 2], [4]])
    assert len({all_of(lists).fingerprint for lists in others}) == 4


def test_hashes_follow_their_published_definition():
    """Saved models hold these numbers, so they may never change."""
    assert mix(np.array([0]))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output
    by_hand = mix(mix(np.array([ord("2"), 256 + ord("6")])).sum(keepdims=True))
    assert hash_ids(pa.array(["other", "26"])[1:]) == hash_ids(pa.array([26])) == by_hand


@pytest.mark.parametrize("arrays", [{}, {"fingerprint": np.zeros(2), "0.content": np.zeros(2)}])
def test_a_damaged_record(arrays):
    with pytest.raises(InputError, match="record of its training data"):
        Learned.from_arrays(arrays)


def test_real_ties_reordered(real_data):
    """Many ratings share a second, so another row order makes other sequences."""
    frame = pd.read_csv(real_data / "ml-latest-small/ratings.csv")
    reordered = held_out(frame.sample(frac=1, random_state=0))
    assert not refuses(Learned.of(reordered), reordered)
    assert refuses(Learned.of(held_out(frame)), reordered)
    assert refuses(all_of(read_log(frame).to_lists()), reordered)


@pytest.mark.parametrize("split", SPLITS)
def test_real_short_sessions_coincide_without_overlap(real_data, split):
    train, test = (real_data / f"formats/gru4rec-{part}.tsv" for part in ("train", "test"))
    assert not refuses(all_of(train), held_out(test, split))
    assert not refuses(all_of(read_log(train).to_lists()), held_out(test, split))
    assert refuses(all_of(real_data / "formats/gru4rec-*.tsv"), held_out(test, split))


@pytest.mark.parametrize("kept", [3, 15])
def test_real_histories_cut_at_the_front(real_data, kept):
    log = read_log(real_data / "ml-latest-small/ratings.csv")
    users = zip(log.names.to_pylist(), log.to_lists(), strict=True)
    recent = held_out({user: items[-kept:] for user, items in users})
    assert refuses(all_of(log), recent)
    assert not refuses(Learned.of(held_out(log)), recent)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", ["formats/gru4rec-train.tsv", "diginetica", "yoochoose1_64"])
def test_real_lists_that_partly_overlap(real_data, name, split):
    lists = read_log(real_data / name).take(np.arange(16_000)).to_lists()
    record = all_of(lists[:9000])
    assert refuses(record, held_out(lists[5000:], "last-event"))
    assert not refuses(record, held_out(lists[9000:], split))
