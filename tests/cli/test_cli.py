import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from pyg_seqrec import Recommender
from pyg_seqrec.cli import main
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.training import Trainer, loop

SESSIONS = generated_sessions(120, per_kind=5)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder with `data.txt`; gives its JSON or text, or its error."""
    monkeypatch.chdir(tmp_path)
    Path("data.txt").write_text("".join(f"u{n} {' '.join(s)}\n" for n, s in enumerate(SESSIONS)))

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        out, run.err = capsys.readouterr()
        if status:
            assert out == ""
            return run.err.splitlines()[-1]
        return json.loads(out) if "--json" in command else out

    return run


def test_train_evaluate_recommend_explain(run):
    assert run("inspect data.txt --json")["split"]["test"]["examples"] == 120
    record = run("train data.txt --out m --epochs 1 --settings.num_steps 2 --json")
    assert (record["settings"]["num_steps"], record["training"]["validation"]) == (2, [])
    assert "seen items are kept" in run.err
    assert os.listdir("m") == ["model.safetensors"]

    model = Recommender.load("m")
    assert run("evaluate m data.txt --json") == model.evaluate("data.txt").to_dict()
    assert "full" in run("evaluate m data.txt")
    best = run("recommend m mug-1 x -k 3 --json")
    assert best == [each._asdict() for each in model.recommend(["mug-1"], 3)]
    assert "unknown items: x" in run.err
    assert "popular items" in (run("recommend m x") and run.err)
    assert run("recommend m mug-1 --allow mug-2 mug-3 --block mug-2 --json")[0]["item"] == "mug-3"
    assert run("explain m mug-1 mug-2 --target mug-3 --json")["edges"] == [[1, 2]]
    assert "weight" in run("explain m mug-1 mug-2 --plot why.png")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


def test_the_sampled_protocol(run):
    run("train data.txt --model popular --out m")
    Path("negatives.txt").write_text("".join(f"u{n} x y z\n" for n in reversed(range(120))))
    figures = run("evaluate m data.txt --negatives negatives.txt --json")
    assert figures["protocol"] == "sampled"
    assert figures["mrr"] == figures["ndcg@2"] == 1 - figures["unknown_labels"] / 120
    assert {"auc", "gauc", "hr@10"} <= run("evaluate m data.txt --negatives 20 --json").keys()
    Path("negatives.txt").write_text("u0 x y z\n")
    assert "no negatives for 'u1'" in run("evaluate m data.txt --negatives negatives.txt", 2)


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_recommending_for_a_file(run, suffix, read):
    run("train data.txt --model knn --all --out m")
    command = f"recommend m --input data.txt --output out.{suffix} -k 2"
    assert run(f"{command} --json")["rows"] == 240
    expected = Recommender.load("m").recommend_batch(SESSIONS, 2)["item"].to_pylist()
    assert list(read(f"out.{suffix}")["item"]) == expected
    assert "--overwrite" in run(command, 2)


def test_a_model_is_replaced_only_when_asked(run):
    run("train data.txt --model popular --out m")
    for flag in ("", "--resume"):
        assert "--overwrite" in run(f"train data.txt --model knn --out m {flag}", 2)
    assert Recommender.load("m").name == "popular"
    run("train data.txt --model knn --out m --overwrite --exclude-seen")
    record = run("train data.txt --from m --out n --json")
    assert (record["model"], record["exclude_seen"]) == ("knn", True)


@pytest.mark.parametrize("model", ["tagnn", "surge"])
def test_resuming_after_ctrl_c_gives_the_unbroken_model(run, monkeypatch, model):
    command = f"train data.txt --model {model} --epochs 2 --batch-size 64 --out"
    run(f"{command} whole")
    step = Trainer.step

    def interrupted(trainer, *arguments):
        if trainer.report.epochs == 1:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "FIRST_CHECKPOINT_SECONDS", 0)
        patch.setattr(Trainer, "step", interrupted)
        run(f"{command} broken", 130)
    assert "--resume" in run(f"{command} broken", 2)
    assert "--resume" in run("recommend broken mug-1", 2)
    assert "another model" in run("train data.txt --model knn --out broken --resume", 2)
    assert "differs in its seed" in run(f"{command} broken --resume --seed 5", 2)
    run(f"{command} broken --resume")
    assert "resuming" in run.err
    assert run("recommend broken mug-1 --json") == run("recommend whole mug-1 --json")


def test_later_commands_read_a_log_as_training_did(run):
    rows = [f"s{n},x,{item}\n" for n, session in enumerate(SESSIONS) for item in session]
    Path("a.csv").write_text("session,item,goods\n" + "".join(rows[:300]))
    Path("b.csv").write_text("session,item,goods\n" + "".join(f"new{row}" for row in rows[300:]))
    run("train a.csv --model popular --item-column goods --all --out m")
    assert run("recommend m --input a.csv --output a.parquet --json")["unknown_events"] == 0
    assert run("recommend m --input data.txt --output b.parquet --json")["histories"] == 120
    sessions = len({row.split(",")[0] for row in rows[300:]})
    assert run("evaluate m b.csv --all --json")["examples"] == len(rows) - 300 - sessions
    run("train b.csv --from m --all --out n")
    assert Recommender.load("n").recommend(["x"]).unknown == ["x"]
    run("recommend n mug-1 --block mug-2,mug-3")
    assert "in --block: mug-2,mug-3" in run.err


def test_the_items_file_takes_its_own_column_and_encoding(run):
    Path("items.csv").write_bytes("code,title\nmug-1,Кружка\n".encode("cp1251"))
    options = "--items items.csv --items-column code --items-encoding cp1251"
    run(f"train data.txt --model popular --out m {options}")
    assert run("recommend m x --allow mug-1 --json")[0]["title"] == "Кружка"


def test_compare_and_demo(run):
    rows = run("compare data.txt --models srgnn --epochs 1 --epsilon 0.2 --plot c.svg --json")
    assert [row["model"] for row in rows] == ["popular", "knn", "srgnn"]
    assert "<svg" in Path("c.svg").read_text()
    text = run("demo")
    assert all(word in text for word in ("generated", "popular", "knn", "TAGNN recommends"))


def test_an_id_that_the_terminal_cannot_show_is_spelled_out(run, monkeypatch):
    Recommender("popular").fit([["café", "a"]]).save("m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "ascii"))
    assert main(["recommend", "m", "a"]) == 0
    assert rb"caf\xe9" in raw.getvalue()


def test_ids_stay_text_in_a_terminal(run):
    Recommender("popular").fit([["[red]a", "\x1b[2Jb"]]).save("m")
    text = run("recommend m x")
    assert "[red]a" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train empty.txt --out new", "empty"),
        ("train single.txt --out new", "two events"),
        ("train pickled --out new", "class"),
        ("train missing.txt --out new", "missing.txt"),
        ("train data.txt --out new --colour red", "--colour"),
        ("train data.txt --out new --epochs 0", "epochs"),
        ("train data.txt --out new --model gru", "gru"),
        ("train data.txt --out new --device cuda:99", "cannot use device"),
        ("train data.txt --out new --learning-rate 1e30 --preset paper", "diverged"),
        ("train data.txt --out data.txt/new", "not a writable folder"),
        ("evaluate new data.txt", "holds no model"),
        ("evaluate all data.txt", "learned from"),
        ("recommend all mug-1 -k 0", "k must be"),
        ("recommend all", "give either"),
        ("explain all mug-1", "only tagnn"),
    ],
)
def test_a_mistake_prints_one_message_and_writes_nothing(run, command, message):
    Path("empty.txt").touch()
    Path("single.txt").write_text("u1 a\nu2 b\n")
    Path("pickled").mkdir()
    for name in ("all_train_seq.txt", "test.txt"):
        Path("pickled", name).write_bytes(pickle.dumps([Path("a")]))
    run("train data.txt --model popular --all --out all")
    before = sorted(Path().rglob("*"))
    error = run(command, 2)
    assert error.startswith("error: ")
    assert message in error
    assert sorted(Path().rglob("*")) == before


def test_help_imports_nothing_heavy():
    code = "import sys, pyg_seqrec.cli as c; c.main(['--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "recommend" in words
    assert not {"torch", "numpy", "duckdb", "pyarrow"} & set(words)
