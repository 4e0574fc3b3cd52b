"""Delimited text, JSON and Parquet, as people save them."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

from pyg_seqrec import InputError, read_log

CLEAN = (
    "user_id,item_id,timestamp\n"
    "ann,café,1700000030\n"
    "bob,NA,1700000005\n"
    "ann,007,1700000010\n"
    "ann,9223372036854775809,1700000010\n"
    "bob,7,1700000001\n"
)
EXPECTED = [["007", "9223372036854775809", "café"], ["7", "NA"]]
HEADER, BODY = CLEAN.split("\n", 1)
ROWS = [line.split(",") for line in CLEAN.splitlines()]

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in row) for row in ROWS),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "header spelling": "User ID, ITEM-ID ,TimeStamp\n" + BODY,
    "recbole": ("user_id:token,item_id:token,timestamp:float\n" + BODY).replace(",", "\t"),
    "no header": BODY,
    "double colons": BODY.replace(",", "::"),
    "title": "Shop export, 2024\n\n" + CLEAN,
    "padded title": "Shop export,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nbob", "\n\n  \n,,\nbob") + ",,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "short rows": HEADER + ",note\n" + BODY.replace("30\n", "30,gift\n"),
    "a cell of two lines": CLEAN.replace("\n", ',"two\nlines"\n'),
    "other column order": "\n".join(",".join(row[::-1]) for row in ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_saved_another_way_gives_the_same_log(save, form):
    log = read_log(save(SAVED_AS[form]))
    assert log.to_lists() == EXPECTED
    assert log.names.to_pylist() == ["ann", "bob"]
    assert log.times[0] == 1_700_000_010_000_000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_usual_encodings_need_no_option(save, encoding):
    assert read_log(save(CLEAN, encoding=encoding)).to_lists() == EXPECTED


@pytest.mark.parametrize(
    "item", ["é", "cafз", "caf用", "A€é", "Ã©tÃ", "商品", "👨‍💻", "µ№㎡", "ÀÉÎÕÜ"]
)
def test_valid_utf8_is_never_taken_for_another_encoding(save, item):
    assert read_log(save(f"user,item\nu,{item}\nu,b\n")).to_lists() == [[item, "b"]]


def test_other_encodings_are_named(save):
    path = save("user,item\nu,商品\n", encoding="shift_jis")
    assert read_log(path, encoding="shift_jis").to_lists() == [["商品"]]
    for wrong in ("ascii", "no-such", "hex"):
        with pytest.raises(InputError, match="--encoding"):
            read_log(path, encoding=wrong)


def test_gzip(save):
    assert read_log(save(gzip.compress(CLEAN.encode()), "LOG.CSV.GZ")).to_lists() == EXPECTED
    with pytest.raises(InputError, match="cannot read"):
        read_log(save(gzip.compress(CLEAN.encode())[:-20], "cut.csv.gz"))


def test_a_compression_bomb_is_refused(save):
    with pytest.raises(InputError, match="unpacks to over"):
        read_log(save(gzip.compress(b"u" * (1 << 20)) * 80, "bomb.csv.gz"))


def test_a_pattern_reads_files_in_natural_order(save, tmp_path):
    save("user,item\nu,010\n", "part10.csv")
    save("item;user\n9;u\n", "part9.csv")
    save("user,item\n", "part11.csv")
    assert read_log(tmp_path / "part*.csv").to_lists() == [["9", "010"]]
    save("session,item\ns,1\n", "part12.csv")
    with pytest.raises(InputError, match="differ in their columns"):
        read_log(tmp_path / "part*.csv")


def test_parquet_keeps_integer_ids_and_typed_times(tmp_path):
    times = pa.array([2, 1], pa.timestamp("s", "Asia/Tokyo"))
    path = tmp_path / "it's [1] *.parquet"
    pyarrow.parquet.write_table(pa.table({"user": [1, 1], "item": [5, 2**62], "time": times}), path)
    log = read_log(path)
    assert log.to_lists() == [[2**62, 5]]
    assert log.times.tolist() == [1_000_000, 2_000_000]


@pytest.mark.parametrize("as_array", [False, True])
def test_json_ids_keep_their_text(save, as_array):
    ids = [12345678901234567890123, "007", 7, "2024-1-1", "550E8400-E29B-41D4-A716-446655440000"]
    records = [{"userId": 1, "item": {"id": item}, "ts": -i} for i, item in enumerate(ids)]
    text = json.dumps(records, indent=1) if as_array else "\n".join(map(json.dumps, records))
    assert read_log(save(text, "log.json")).to_lists() == [list(map(str, ids))[::-1]]


def test_nested_events(save):
    events = [{"aid": 5, "ts": 2, "type": "carts"}, {"aid": 6, "ts": 1, "type": "clicks"}]
    path = save(json.dumps({"session": 0, "tags": ["a", "b", "c"], "events": events}), "log.jsonl")
    assert read_log(path).to_lists() == [["6", "5"]]
    assert read_log(path, event_types=["carts"]).to_lists() == [["5"]]
    assert read_log(save('{"user": 1, "items": [3, "x"]}', "log.txt")).to_lists() == [["3", "x"]]


def test_users_text_is_never_sql(save):
    name = "x'\"); DROP TABLE t; --"
    record = {"user": 1, name: "a", "event": name, "extra": {name: [name]}}
    path = save(json.dumps(record), "it's [a] folder/'; --.jsonl")
    assert read_log(path, item_column=name, event_types=[name]).to_lists() == [["a"]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "is empty"),
        ("\n \n", "log.txt", "is empty"),
        (HEADER + "\n", "log.csv", "no rows"),
        ("[]", "log.json", "empty|no rows"),
        (CLEAN + "ann,1,1700000000,extra\n", "log.csv", "Line: 7"),
        (CLEAN + 'ann,"1,1700000000\nbob,2,1700000001\n', "log.csv", "quote"),
        ('{"user": 1, "item": 2}\n{"user": 1, "it', "log.jsonl", "Malformed JSON"),
        ('{"user": 1, "item": ' + "[" * 100_000 + "]" * 100_000 + "}", "log.jsonl", "depth"),
        ("user,item\n1,2\nuser,item\n1,3\n", "log.csv", "header occurs again"),
        ("user,items\n1,2 3 4\n2,5 6\n", "log.csv", "--file-layout lines"),
        (b"PK\3\4\x14\0", "log.xlsx", "workbook"),
        (b"PAR1 cut short", "log.parquet", "cannot read"),
        ("user,item" + ",x" * 1000 + "\n1,2" + ",0" * 1000, "log.csv", "1,000 columns"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_files_get_one_message(save, content, name, message):
    with pytest.raises(InputError, match=message):
        read_log(save(content, name))


@pytest.mark.parametrize("name", ["missing.csv", "missing/*.csv", "", "nul\0.csv"])
def test_missing_files(name):
    with pytest.raises(InputError, match="does not exist"):
        read_log(name)


def test_reading_imports_no_torch_and_leaves_no_file(save, tmp_path):
    script = (
        "import sys, pyg_seqrec; pyg_seqrec.read_log('log.csv'); assert 'torch' not in sys.modules"
    )
    path = save(CLEAN)
    environment = {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "sequences", "events", "first"),
    [
        ("formats/diginetica-item-views.csv", 2988, 12391, ["9654", "33043", "32118"]),
        ("formats/gru4rec-t*.tsv", 21210, 83846, ["214536502", "214536506"]),
        ("formats/otto.jsonl", 20, 862, ["1517085", "1563459", "1309446"]),
        ("formats/retailrocket-events.csv", 41, 53, ["297662"] * 3),
        ("formats/taobao-user-behavior.csv", 1837, 2000, ["1715"]),
        ("formats/yoochoose-clicks.dat", 125, 500, ["214536502", "214536500", "214536506"]),
        ("ml-latest-small/ratings.csv", 610, 100836, ["804", "1210", "2018"]),
        ("amazon-beauty/Beauty.txt", 22363, 198502, ["1", "2", "3"]),
    ],
)
def test_published_logs(real_data, name, sequences, events, first):
    log = read_log(real_data / name)
    assert (len(log), len(log.sequences.items)) == (sequences, events)
    assert log.to_lists()[0][:3] == first
