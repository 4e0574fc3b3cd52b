from dataclasses import replace
from pathlib import Path

import pytest
from torch_geometric.transforms import ToUndirected

from pyg_seqrec import InputError
from pyg_seqrec.data import SequenceLoader
from pyg_seqrec.datasets import AmazonBeauty, Diginetica, LastFM, Yoochoose
from pyg_seqrec.datasets.files import SOURCES


def examples(dataset):
    """Each prefix and its label in the publisher's ids, through the fast loader."""
    (batch,) = SequenceLoader(dataset, len(dataset))
    rows = [[*graph.x[graph.event_index], *graph.y] for graph in batch.to_data_list()]
    return sorted(" ".join(dataset.item_ids[item] for item in row) for row in rows)


def test_users_are_split_by_their_last_events(server):
    assert examples(LastFM("root")) == ["10 11", "11 10", "11 10 11"]
    assert examples(LastFM("root", "val")) == ["10 11 12", "11 10 11 12"]
    assert examples(LastFM("root", "test", max_events=2)) == ["11 12 13", "11 12 14"]
    assert LastFM("root", "test", transform=ToUndirected())[0].is_undirected()


def test_a_papers_split_keeps_its_examples(server):
    train, test = Diginetica("root"), Diginetica("root", "test")
    assert examples(train) == ["5 6", "5 6 7", "6 5"]
    assert examples(test) == ["5 7", "7 6", "7 6 9"]
    assert train.item_ids == test.item_ids and test.item_ids[-1] == "9"
    with pytest.raises(InputError, match="one of train, test"):
        Diginetica("root", "val")


def test_the_processed_file_is_reused_until_a_reload(server):
    (raw, _), before = LastFM("root").raw_paths, examples(LastFM("root"))
    Path(raw).write_text("1 2 3")
    assert examples(LastFM("root")) == before
    assert len(server.requests) == 2
    with pytest.raises(InputError, match="not the published file"):
        LastFM("root", force_reload=True)


@pytest.mark.parametrize(
    ("kind", "train", "test", "items"),
    [
        (Diginetica, 719_470, 60_858, 43_097),
        (Yoochoose, 369_859, 55_898, None),
        (LastFM, 52_551 - 3 * 1_090, 1_090, 3_646),
        (AmazonBeauty, 198_502 - 3 * 22_363, 22_363, 12_101),
    ],
)
def test_the_published_checksums_and_counts(
    real_data, tmp_path, monkeypatch, kind, train, test, items
):
    source = replace(SOURCES[kind.name], url=(real_data / kind.name).as_uri())
    monkeypatch.setitem(SOURCES, kind.name, source)
    assert (len(kind(tmp_path)), len(kind(tmp_path, "test"))) == (train, test)
    assert items in (None, kind(tmp_path).num_items)
