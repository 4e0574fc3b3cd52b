"""How default TAGNN grows with items, history length and events, on generated logs.

python -m benchmarks.scale growth
python -m benchmarks.scale epochs FOLDER
python -m benchmarks.scale index FOLDER [DATA]
"""

import statistics
import time
from pathlib import Path

import cyclopts
import numpy as np

from benchmarks.generated_log import as_log, generated_sequences
from benchmarks.measure import isolated, report, seconds
from benchmarks.training import examples_per_second
from pyg_seqrec import Recommender
from pyg_seqrec.data import SequenceDataset
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.models import TAGNN
from pyg_seqrec.training import Ranker

USUAL = {"items": 40_000, "events": 1_000_000, "mean_length": 5}
MILLION = 1_000_000, 3_000_000
"""Items and events."""
app = cyclopts.App()


def prefixes(sequences, count):
    dataset = SequenceDataset(sequences)
    return dataset.examples(np.random.default_rng(0).choice(len(dataset), count))[0]


def rates(sizes):
    """Examples and top-20 lists a second, near the start of training."""
    sequences, model = generated_sequences(**sizes), TAGNN(sizes["items"])
    training = examples_per_second(model, sequences, 100)
    ranker, histories = Ranker(model.freeze(), False), prefixes(sequences, 1000)
    return training, len(histories) / seconds(lambda: ranker.top_k(histories, 20), 3)


@app.command
def growth():
    """The usual size, then ten times each of its dimensions."""
    rows = []
    for larger in [None, *USUAL]:
        sizes = {name: size * (10 if name == larger else 1) for name, size in USUAL.items()}
        figures, peak = isolated(rates, sizes)
        rows.append([f"{value:,.0f}" for value in (*sizes.values(), *figures, peak)])
    report("Growth", [*USUAL, "examples/s", "top-20/s", "peak MB"], rows)


def epoch(items, events, folder):
    """Examples a second of a whole `fit`: reading, checkpoints and saving included."""
    log, start = as_log(generated_sequences(items, events)), time.perf_counter()
    model = Recommender("tagnn", epochs=1)
    model.fit(log, checkpoint=folder / "checkpoint", progress=False).save(folder)
    return model.describe()["training"]["data"]["examples"] / (time.perf_counter() - start)


def calls(model, histories):
    """The median milliseconds of one `recommend`, and each call's items."""
    times, lists = [], []
    for history in histories:
        start = time.perf_counter()
        lists.append({item for item, _ in model.recommend(history, 20)})
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), lists


@app.command
def epochs(folder: Path):
    """An epoch on 40,000 and on 1,000,000 items. The larger model is left in `folder`."""
    rows = []
    for items, events in [(40_000, 600_000), MILLION]:
        rate, peak = isolated(epoch, items, events, folder)
        rows.append([f"{value:,.0f}" for value in (items, events, rate, peak)])
    report("One epoch", ["items", "events", "examples/s", "peak MB"], rows)


@app.command
def index(folder: Path, data: str | None = None):
    """`recommend` without and with an index, on `data`'s latest sequences or on generated ones."""
    model = Recommender.load(folder)
    if data is None:
        setup = generated_sequences(*MILLION, seed=1).take(np.arange(5000)).to_lists()
        histories = prefixes(generated_sequences(*MILLION, seed=2), 1000).to_lists()
    else:
        latest = model.read(resolve(data)).to_lists()[-6000:]
        setup, histories = latest[:-1000], latest[-1000:]
    exact_time, exact = calls(model, histories)
    start = time.perf_counter()
    print(f"index: {model.build_index(setup)}, built in {time.perf_counter() - start:.0f} s")
    index_time, found = calls(model, histories)
    recall = statistics.mean(len(a & b) / 20 for a, b in zip(exact, found, strict=True))
    rows = [("exact", f"{exact_time:.1f}", 1), ("index", f"{index_time:.1f}", f"{recall:.4f}")]
    report("One recommend", ["ranking", "median ms", "recall@20"], rows)


if __name__ == "__main__":
    app()
