import json

import pandas as pd
import pytest

from pyg_seqrec import InputError
from pyg_seqrec.logs import read_items


def attributes_of(table):
    labels = table.attribute_vocabulary.ids.to_pylist()
    rows = [sorted(labels[row] for row in rows) for rows in table.attributes.to_lists()]
    return dict(zip(table.vocabulary.ids.to_pylist(), rows, strict=True))


def test_a_table_with_titles_and_lists(save):
    table = read_items(save('movieId,Title,Genres\n007,"Up, Up",b|A|b\n7,,\n8,Heat, a\n'))
    assert table.titles.to_pylist() == ["Up, Up", None, "Heat"]
    assert attributes_of(table) == {"007": ["genres=a", "genres=b"], "7": [], "8": ["genres=a"]}


def test_only_shared_labels_become_attributes():
    frame = pd.DataFrame(
        {
            "item_id": range(40),
            "brand": ["x", "y"] * 20,
            "url": [f"shop/{i}" for i in range(40)],
            "blurb": ["the very best thing that money can buy"] * 40,
            "price": [9.99, 4.5] * 20,
            "nothing": None,
        }
    )
    table = read_items(frame)
    assert table.titles is None
    assert attributes_of(table) == {i: ["brand=" + "xy"[i % 2]] for i in range(40)}


def test_an_item_may_have_several_rows(save, caplog):
    table = read_items(save("id;tag\n1;a\n2;a\n;c\n1;b\n"))
    assert attributes_of(table) == {"1": ["tag=a", "tag=b"], "2": ["tag=a"]}
    assert "skipped 1 of 4 rows" in caplog.text


def test_maps(save):
    mapping = {"4": [1, 2, 1], "83": [], "9": 2}
    expected = {"4": ["attributes=1", "attributes=2"], "83": [], "9": ["attributes=2"]}
    assert attributes_of(read_items(mapping)) == expected
    assert attributes_of(read_items(save(json.dumps(mapping), "items.json"))) == expected


def test_records(save):
    records = [{"sku": "a", "name": "Hat", "tags": ["x", "y"]}, {"sku": "b", "tags": ["x"]}]
    by_id = {record["sku"]: {k: v for k, v in record.items() if k != "sku"} for record in records}
    lines = "\n".join(map(json.dumps, records))
    for text in (lines, json.dumps(records), json.dumps(by_id)):
        table = read_items(save(text, "items.json"))
        assert table.titles.to_pylist() == ["Hat", None]
        assert attributes_of(table) == {"a": ["tags=x", "tags=y"], "b": ["tags=x"]}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "items.csv", "is empty"),
        ("item_id,genre\n", "items.csv", "no items"),
        ("{}", "items.json", "no items"),
        ("code,genre\n1,a\n", "items.csv", "item_id"),
        ('{"1": [1,', "items.json", "not valid JSON"),
        ('{"1": [[1]]}', "items.json", "flat list"),
        ('{"1": ' + "[" * 100_000, "items.json", "depth"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_item_files(save, content, name, message):
    with pytest.raises(InputError, match=message):
        read_items(save(content, name))


@pytest.mark.parametrize(
    ("name", "items", "attributes"),
    [
        ("ml-latest-small/movies.csv", 9742, 20),
        ("lastfm/LastFM_item2attributes.json", 3646, 388),
        ("amazon-beauty/Beauty_item2attributes.json", 12101, 637),
    ],
)
def test_published_tables(real_data, name, items, attributes):
    table = read_items(real_data / name)
    assert (len(table.attributes), len(table.attribute_vocabulary)) == (items, attributes)
