"""TAGNN against the dense form, and `SequenceLoader` against PyG's `DataLoader`.

    python -m benchmarks.tagnn DATA MODEL_DIR

MODEL_DIR is a default TAGNN trained on DATA.
"""

import statistics
import time
from itertools import islice

import cyclopts
import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader

from benchmarks.dense_tagnn import dense_scores, pad
from benchmarks.measure import isolated, matrix_rate, report, seconds
from pyg_seqrec import Recommender, read_log
from pyg_seqrec.data import SequenceDataset, SequenceLoader, session_batch
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.logs import split_log
from pyg_seqrec.models import TAGNN

BATCH = 100


def sample(dataset, count, seed):
    return dataset.examples(np.random.default_rng(seed).choice(len(dataset), count))


def step_seconds(data, dense, steps, passes):
    """The mean time of a `paper` step. Both forms get the same batches, weights and optimiser."""
    train = split_log(read_log(data)).train
    dataset = SequenceDataset(train.sequences)
    torch.manual_seed(0)
    model = TAGNN(len(train.vocabulary), preset="paper")
    adam = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5, fused=True)

    def step(sessions, labels):
        adam.zero_grad()
        if dense:
            scores = dense_scores(model, pad(sessions.to_lists()))
            F.cross_entropy(scores, torch.from_numpy(labels)).backward()
        else:
            model.loss(session_batch(sessions, labels)).backward()
        adam.step()

    step(*sample(dataset, 5, seed=steps))
    batches = [sample(dataset, BATCH, seed) for seed in range(steps)]
    return seconds(lambda: [step(*batch) for batch in batches], passes, warmup=0) / steps


def training_row(data, steps):
    (dense, dense_peak), (ours, peak) = (
        isolated(step_seconds, data, dense, steps, passes) for dense, passes in [(1, 1), (0, 5)]
    )
    name = f"paper training steps (peak {dense_peak:,.0f} and {peak:,.0f} MB)"
    return row(name, 1 / dense, 1 / ours)


def ranking_rows(data, folder, dense_batches):
    recommender, cases = Recommender.load(folder), split_log(read_log(data)).test
    vocabulary, model = recommender.catalogue.vocabulary, recommender.model
    sequences = recommender.catalogue.encode(cases.log)
    dataset = SequenceDataset(sequences, model.settings.max_events, cases.first_label)
    rows = [row for row in sample(dataset, 10_000, 0)[0].to_lists() if min(row) >= 0]
    ids = vocabulary.ids.to_pylist()
    histories = [[ids[item] for item in row] for row in rows]

    # The paper's equations are the cheaper dense form, so they are the baseline.
    paper = TAGNN(model.num_items, model.settings.hidden_channels, "paper")
    batches = [rows[n * BATCH : (n + 1) * BATCH] for n in range(dense_batches)]
    with torch.inference_mode():
        dense = seconds(lambda: [dense_scores(paper, pad(b)).topk(20) for b in batches], 1, 0)
        expected = dense_scores(model, pad(rows[:20])).topk(20).values
    table = recommender.recommend_batch(histories[:20], 20, exclude_seen=False)
    torch.testing.assert_close(torch.tensor(table["score"].to_pylist()), expected.flatten())

    ours = seconds(lambda: recommender.recommend_batch(histories, 20), repeats=3)
    calls = [seconds(lambda h=h: recommender.recommend(h), 1, 0) for h in histories[:2000]]
    print(f"one recommend call: median {1000 * statistics.median(calls):.2f} ms")
    work = sum(len(set(items)) for items in rows) * 2 * model.item_table().numel()
    print(
        f"top-20: its bound's operations run at {work / ours / matrix_rate(True):.0%} of the limit"
    )
    return row("exact top-20, histories", BATCH * dense_batches / dense, len(rows) / ours)


def loader_row(data, size, examples=20_000):
    dataset = SequenceDataset(split_log(read_log(data)).train.sequences)

    def rate(loader, count):
        start = time.perf_counter()
        return sum(batch.num_graphs for batch in islice(loader, count)) / (
            time.perf_counter() - start
        )

    theirs = rate(DataLoader(dataset, size, shuffle=True), examples // size)
    return row(
        f"graphs built, batch {size}", theirs, rate(SequenceLoader(dataset, size, True), None)
    )


def row(name, baseline, ours):
    return name, f"{baseline:,.2f}", f"{ours:,.2f}", f"{ours / baseline:.0f}×"


def main(data: str, model: str, dense_batches: int = 3):
    data = resolve(data)
    rows = [training_row(data, dense_batches), ranking_rows(data, model, dense_batches)]
    rows += [loader_row(data, size) for size in (BATCH, 512)]
    report("A second", ["what", "baseline", "ours", "ratio"], rows)


if __name__ == "__main__":
    cyclopts.run(main)
