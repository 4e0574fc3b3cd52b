"""SURGE and MetricGraph against their plain forms, on real histories and the same weights.

python -m benchmarks.surge LastFM.txt
"""

import argparse
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.utils import dense_to_sparse

from benchmarks import plain_surge
from benchmarks.measure import isolated, matrix_rate, report, seconds
from pyg_seqrec.data import session_batch
from pyg_seqrec.models import SURGE
from pyg_seqrec.nn import MetricGraph
from pyg_seqrec.ops.similar_pairs import edge_count
from pyg_seqrec.sequences import Sequences

PLAIN_ROWS = (25, 100, 400)
"""The plain form gets the fastest of these numbers of pairs at a time."""


def read_users(path):
    """The items of each `user item item …` line."""
    with open(path) as lines:
        return [[int(item) for item in line.split()[1:]] for line in lines if line.strip()]


def windows(users, events, count):
    """`count` runs of `events` events from one user each, and the item after each."""
    runs = [
        user[start : start + events + 1]
        for start in range(0, max(map(len, users)), events // 5)
        for user in users
        if len(user) > start + events
    ][:count]
    if len(runs) < count:
        raise SystemExit(f"the data has only {len(runs)} runs of {events} events; need {count}")
    return [run[:-1] for run in runs], np.array([run[-1] for run in runs])


def scoring(model, histories, labels):
    batch = session_batch(Sequences.from_lists(histories), labels)
    items = torch.randint(model.num_items, (len(histories), 100))
    with torch.inference_mode():
        model.eval()
        ours = partial(model.score, batch, items)
        plain = partial(plain_surge.score, model, histories, items)
        if model.head is None:  # the plain form has no retrieval head to add
            torch.testing.assert_close(ours(), plain(), rtol=1e-3, atol=1e-3)
        return min(seconds(partial(plain, rows), 1, 0) for rows in PLAIN_ROWS), seconds(ours, 15)


def training(model, histories, labels):
    batch = session_batch(Sequences.from_lists(histories), labels)
    negatives = torch.randint(model.num_items, (len(histories), model.settings.negatives))
    items = torch.cat([batch.y.unsqueeze(1), negatives], dim=1)
    optimizer = torch.optim.Adam(model.train().parameters(), lr=1e-4, fused=True)

    def plain(rows):
        step = max(rows // items.size(1), 1)
        for start in range(0, len(items), step):
            part = slice(start, start + step)
            loss = plain_surge.loss(model, histories[part], items[part])
            (loss * len(items[part]) / len(items)).backward()
        optimizer.step()
        optimizer.zero_grad()

    def ours():
        model.loss(batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    return min(seconds(partial(plain, rows), 2, 1) for rows in PLAIN_ROWS), seconds(ours, 15)


def plain_edges(graphs, epsilon):
    """Cosine, sort and `dense_to_sparse` for each graph, with weights of one."""
    edges = []
    for x in graphs:
        z = F.normalize(x, dim=1)
        similarity = z @ z.T
        threshold = similarity.flatten().sort().values[-edge_count(len(x), epsilon)]
        edges.append(dense_to_sparse((similarity >= threshold).float()))
    return edges


@torch.inference_mode()
def graph_building(events, count, epsilon):
    x, layer = torch.randn(count, events, 40), MetricGraph(40, 1, epsilon)
    batch = torch.arange(count).repeat_interleave(events)
    plain = seconds(lambda: plain_edges(x * layer.weight, epsilon), 3)
    return plain, seconds(lambda: layer(x.flatten(0, 1), batch))


def long_history(users, preset):
    """Forward and backward on the file's first 10,001 events as one history."""
    events = [item for user in users for item in user][:10_001]
    model = SURGE(max(events) + 1, preset=preset, epsilon=0.01)
    batch = session_batch(Sequences.from_lists([events[:-1]]), np.array(events[-1:]))
    return seconds(lambda: model.loss(batch).backward(), 1, 0)


def compared(plain, ours):
    return f"{plain * 1e3:,.1f}", f"{ours * 1e3:,.1f}", f"{plain / ours:.1f}×"


def operations(settings, n, candidates):
    """The products' operations for one history's forward pass. `A` needs one for each edge."""
    d, m, a = settings.hidden_channels, settings.clusters, settings.attention_channels
    edges = settings.epsilon * n * n
    shared = 2 * n * n * d + settings.hops * edges * d + 2 * n * d * (3 * d + 4 * a)
    attention = 2 * n * d * a + edges * (d + 1)
    pooling = 2 * n * d * m + edges * m + 2 * n * (m + 1) * d
    evolution, prediction = (2 * m - 1) * 6 * d * d, 2 * 80 * (4 * d + 40)
    return shared + candidates * (attention + pooling + evolution + prediction)


def model_rows(users, run, counts):
    num_items = max(map(max, users)) + 1
    for preset in SURGE.PRESETS:
        for events, count in counts.items():
            # Both forms put every history through SURGE; ours also runs the retrieval head.
            model = SURGE(num_items, preset=preset, rerank_share=1.0)
            plain, ours = run(model, *windows(users, events, count))
            passes, candidates = (1, 100) if run is scoring else (3, 5)
            work = count * passes * operations(model.settings, events, candidates)
            share = f"{work / ours / matrix_rate(True):.0%}"
            yield preset, events, count, *compared(plain, ours), f"{work / 1e9:.1f}", share


def main():
    parts = ["scoring", "training", "memory", "graphs"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a file of `user item item …` lines, with integer items")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    users, times = read_users(arguments.data), ["plain, ms", "ours, ms", "speed-up"]
    columns = ["preset", "events", "histories", *times, "GFLOP", "of the limit"]
    torch.manual_seed(0)

    if "scoring" in arguments.only:
        rows = model_rows(users, scoring, {50: 32, 250: 4})
        report("Scoring 100 candidates for each history", columns, rows)
    if "training" in arguments.only:
        rows = model_rows(users, training, {50: 100, 250: 20})
        report("A training step with 4 negatives", columns, rows)
    if "memory" in arguments.only:
        runs = {preset: isolated(long_history, users, preset) for preset in SURGE.PRESETS}
        rows = [(preset, f"{time:.1f}", f"{peak:,.0f}") for preset, (time, peak) in runs.items()]
        report("10,000 events, ε = 0.01, forward and backward", ["preset", "s", "peak MB"], rows)
    if "graphs" in arguments.only:
        sizes = [(50, 128), (250, 16), (4000, 1)]
        cases = [(*size, epsilon) for size in sizes for epsilon in (0.5, 0.05)]
        rows = [(*case, *compared(*graph_building(*case))) for case in cases]
        report("MetricGraph", ["events", "graphs", "ε", *times], rows)


if __name__ == "__main__":
    main()
