"""Sources that are sequences already: lists, lines and papers' splits."""

import pickle
from collections import Counter, OrderedDict

import numpy as np
import pandas as pd
import pytest

from pyg_seqrec import InputError, read_log
from pyg_seqrec.logs import read_negatives, split_log


def test_lists_keep_their_ids_and_their_places():
    assert read_log([[3, 1], [], [3]]).to_lists() == [[3, 1], [], [3]]
    assert read_log([["007", 7], ("7", 2**70)]).to_lists() == [["007", "7"], ["7", str(2**70)]]
    assert read_log(np.array([[1, 2], [2, 3]])).to_lists() == [[1, 2], [2, 3]]
    assert read_log(pd.Series([[np.int32(1), 2]])).to_lists() == [[1, 2]]
    assert read_log(range(n) for n in (1, 2)).to_lists() == [[0], [0, 1]]


def test_a_log_is_returned_as_it_is():
    log = read_log([[1]])
    assert read_log(log) is log


@pytest.mark.parametrize(
    "source", [None, 5, [], [[]], ["ab"], [1, 2], [{1, 2}], [[1.5]], [[None]], [[True]], [[[1]]]]
)
def test_what_is_not_lists_of_ids(source):
    with pytest.raises(InputError):
        read_log(source)


def test_table_options_are_not_ignored():
    with pytest.raises(InputError, match="--session-gap needs a table"):
        read_log([[1, 2]], session_gap=30)


@pytest.mark.parametrize(
    "text",
    [
        "1 007 7 8\n2 9\n3 7 8\n",
        "\ufeff1  007\t7 8 \r\n\r\n2 9\r\n3 7 8",
        "1\t007\t7\t8\n2\t9\n3\t7\t8\n",
        "1\t007 7 8\n2\t9\n3\t7 8\n",
        "1,007,7,8\n2,9\n3,7,8\n",
        "user items\n1 007 7 8\n2 9\n3 7 8\n",
        "# exported today\n1 007 7 8\n2 9\n3 7 8\n",
    ],
)
def test_lines(save, text):
    log = read_log(save(text, "log.txt"))
    assert log.to_lists() == [["007", "7", "8"], ["9"], ["7", "8"]]
    assert log.names.to_pylist() == ["1", "2", "3"]


@pytest.mark.parametrize(
    "lists",
    [
        [["a,1", "b|2"], ["c,3", "d|4", "e,5"], ["f,6"]],
        [["book", "movie", "video"], ["product", "song"]],
        [["1177000001", "1177000002"], ["1177000003", "1177000004"]],
    ],
)
def test_items_in_lines_are_not_taken_for_a_table(save, lists):
    text = "".join(f"u{user} {' '.join(items)}\n" for user, items in enumerate(lists))
    assert read_log(save(text, "log.txt")).to_lists() == lists


def test_a_longer_first_line_is_not_a_title(save):
    assert read_log(save("1,2,3\n4,5\n")).to_lists() == [["2", "3"], ["5"]]


def test_a_user_and_an_item_on_each_line(save):
    assert read_log(save("1 5\n1 6\n2 5\n2 7\n")).to_lists() == [["5", "6"], ["5", "7"]]


def test_lines_that_could_be_a_table_need_the_layout(save):
    path = save("1 5 3\n1 6 4\n2 5 1\n2 7 5\n")
    with pytest.raises(InputError, match="--file-layout"):
        read_log(path)
    assert len(read_log(path, file_layout="lines")) == 4
    assert len(read_log(path, user_column=1, item_column=2)) == 2


def test_negatives(save):
    negatives = read_negatives(save("ann 1 2\nbob 3 1\n", "negatives.txt"))
    assert negatives.names.to_pylist() == ["ann", "bob"]
    assert negatives.to_lists() == [["1", "2"], ["3", "1"]]


def papers_split(save, train, test=([[1]], [2])):
    save(train if isinstance(train, bytes) else pickle.dumps(train), "all_train_seq.txt")
    return save(pickle.dumps(test, protocol=0), "test.txt").parent


def examples_of(cases):
    return Counter(
        tuple(items[: label + 1])
        for items, first in zip(cases.log.to_lists(), cases.first_label, strict=True)
        for label in range(first, len(items))
    )


def test_adjacent_prefixes_become_one_sequence(save):
    test = ([[1, 2], [1], [1], [4, 5, 6], [4, 5]], [3, 2, 2, 7, 6])
    split = split_log(read_log(papers_split(save, [[1, 2, 2]], test)))
    assert split.train.to_lists() == [[1, 2, 2]]
    assert split.test.log.to_lists() == [[1, 2, 3], [1, 2], [4, 5, 6, 7]]
    assert split.test.first_label.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([OrderedDict()], ([[1]], [2]), "class"),
        (b"cbuiltins\nprint\n(I1\ntR.", ([[1]], [2]), "class"),
        (b"]r\xff\xff\xff\x7f.", ([[1]], [2]), "damaged"),
        (b"", ([[1]], [2]), "not a pickle"),
        (b"K\x01K\x01a.", ([[1]], [2]), "not a pickle"),
        (b"]" * 200_000 + b"a" * 199_999 + b".", ([[1]], [2]), "lists of integer"),
        ([[1] * 5000] * 5000, ([[1]], [2]), "more events than"),
        ([1, 2], ([[1]], [2]), "lists of integer"),
        ([[1, 2]], [[1], [2], [3]], "a pair"),
        ([[1, 2]], ([[1], [2]], [3]), "for each label"),
        ([[1, 2]], ([[]], [3]), "for each label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_pickles(save, train, test, message):
    with pytest.raises(InputError, match=message):
        read_log(papers_split(save, train, test))


def test_a_folder_without_a_split(tmp_path):
    with pytest.raises(InputError, match="has no all_train_seq"):
        read_log(tmp_path)


@pytest.mark.parametrize(("name", "train"), [("diginetica", 719_470), ("yoochoose1_64", 369_859)])
def test_the_published_examples_exactly(real_data, name, train):
    split = split_log(read_log(real_data / name))
    prefixes, labels = pickle.loads((real_data / name / "test.txt").read_bytes())
    published = Counter((*prefix, label) for prefix, label in zip(prefixes, labels, strict=True))
    assert examples_of(split.test) == published
    assert split.train.sequences.profile().examples == train
