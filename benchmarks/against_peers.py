"""Our models against RecBole's SRGNN and RecTools' SASRec, each in an environment of its own.

make peers
python -m benchmarks.against_peers diginetica
"""

import json
import subprocess
import time
from pathlib import Path

import cyclopts
import numpy as np

from benchmarks.measure import report, seconds
from benchmarks.training import examples_per_second
from pyg_seqrec import Recommender, read_log
from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.logs import split_log
from pyg_seqrec.models import SRGNN

VALIDATION_SESSIONS, HISTORIES, STEPS = 8000, 10_000, 400


def validation_split(data):
    """The latest training sessions give the histories, less the items that only they have."""
    sessions = split_log(read_log(resolve(data))).train.sequences
    lists = sessions.to_lists()
    train, known = lists[:-VALIDATION_SESSIONS], set()
    known.update(*train)
    cases = SequenceDataset([[i for i in s if i in known] for s in lists[-VALIDATION_SESSIONS:]])
    rows = np.random.default_rng(0).permutation(len(cases))[:HISTORIES]
    histories, labels = cases.examples(rows)
    split = {"train": train, "histories": histories.to_lists(), "labels": labels.tolist()}
    return sessions, split | {"steps": STEPS}


def run_peer(name, environments, work, again):
    answer, python = work / f"{name}.json", environments / name.partition("_")[0] / "bin/python"
    if again or not answer.exists():
        script = Path(__file__).with_name("peers") / f"{name}.py"
        subprocess.run([python, script, work / "given.json", answer], check=True)
    return json.loads(answer.read_text())


def time_to_reach(target, split):
    """The shortest default run that reaches `target`: its seconds, HR@20 and model."""
    labels = np.array(split["labels"])
    for epochs in range(1, 9):
        start = time.perf_counter()
        ours = Recommender("tagnn", epochs=epochs).fit(split["train"], progress=False)
        taken, lists = time.perf_counter() - start, ours.recommend_batch(split["histories"], 20)
        hits = (lists["item"].to_numpy() == labels[lists["sequence"].to_numpy()]).sum()
        if hits / len(labels) >= target:
            return taken, hits / len(labels), ours
    raise SystemExit(f"TAGNN did not reach {target:.4f}")


def main(
    data: str,
    *,
    environments: Path = Path(".venv-peers"),
    work: Path = Path("results/peers"),
    keep_sasrec: bool = False,
):
    """`keep_sasrec` reuses the long SASRec run that is in `work`."""
    sessions, split = validation_split(data)
    work.mkdir(parents=True, exist_ok=True)
    (work / "given.json").write_text(json.dumps(split))

    epochs = run_peer("rectools_sasrec", environments, work, again=not keep_sasrec)
    best = max(epochs, key=lambda epoch: epoch["hr@20"])
    # Its fastest epoch stands for each, so that a busy moment cannot count against it.
    their_time = (epochs.index(best) + 1) * np.diff([0, *(e["seconds"] for e in epochs)]).min()
    taken, reached, ours = time_to_reach(best["hr@20"], split)
    rate = len(split["labels"]) / seconds(lambda: ours.recommend_batch(split["histories"], 20), 3)
    their_rate = max(epoch["histories/s"] for epoch in epochs)
    theirs = run_peer("recbole_srgnn", environments, work, again=True)
    paper = SRGNN(int(sessions.items.max()) + 1, preset="paper", max_events=20)
    training = examples_per_second(paper, sessions, STEPS)

    hit_rates = f"{best['hr@20']:.2%} in epoch {epochs.index(best) + 1}; ours {reached:.2%}"
    rows = [
        (f"seconds to SASRec's best HR@20 ({hit_rates})", their_time, taken, -1),
        ("top-20, histories a second: SASRec, TAGNN", their_rate, rate, 1),
        ("SR-GNN `paper`, examples a second: RecBole", theirs, training, 1),
    ]
    cells = [
        (what, f"{a:,.0f}", f"{b:,.0f}", f"{(b / a) ** sign:.1f}×") for what, a, b, sign in rows
    ]
    report("Against the peers", ["what", "peer", "ours", "speed-up"], cells)


if __name__ == "__main__":
    cyclopts.run(main)
