"""Every model through every interface, on a small and a large generated catalogue.

python -m benchmarks.interfaces

The models are trained only briefly, on histories of 5 events on average.
"""

import subprocess
import sys
import tempfile

import cyclopts
import numpy as np

from benchmarks.generated_log import as_log, generated_sequences
from benchmarks.measure import report, seconds
from pyg_seqrec import Recommender
from pyg_seqrec.data import session_batch

HISTORIES = 1000


def timings(name, items, folder):
    sequences = generated_sequences(items, max(int(1.2 * items), 20_000))
    Recommender(name, epochs=1).fit(as_log(sequences), progress=False).save(folder)
    model, histories = Recommender.load(folder), sequences.take(np.arange(HISTORIES)).to_lists()
    rows = model.catalogue.vocabulary.encode(sequences.items[: sequences.offsets[HISTORIES]])
    batch = session_batch(type(sequences)(rows, sequences.offsets[: HISTORIES + 1]))
    command = [sys.executable, "-m", "pyg_seqrec", "recommend", folder, *map(str, histories[0])]

    def each(call, count=100):
        return seconds(lambda: [call(history) for history in histories[:count]], 3) / count

    return [
        seconds(lambda: model.model.top_k(batch, 20), 3) / HISTORIES,
        seconds(lambda: model.recommend_batch(histories, 20), 3) / HISTORIES,
        each(model.recommend),
        each(lambda history: model.recommend(history, block=[0])),
        None if name == "knn" else each(model.explain, 20),
        seconds(lambda: Recommender.load(folder), 3),
        seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1, 0),
    ]


def main(sizes: tuple[int, ...] = (2000, 50_000)):
    rows = []
    for name in ("tagnn", "srgnn", "surge", "knn"):
        for items in sizes:
            with tempfile.TemporaryDirectory() as folder:
                times = (
                    "" if t is None else f"{1000 * t:.4g}" for t in timings(name, items, folder)
                )
                rows.append((name, f"{items:,}", *times))
    columns = ["top_k", "batch", "one call", "filtered", "explain", "load", "command"]
    report("Milliseconds; in batches, for each history", ["model", "items", *columns], rows)


if __name__ == "__main__":
    cyclopts.run(main)
