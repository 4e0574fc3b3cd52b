"""RecTools' SASRec, for `benchmarks.against_peers`. It runs in the peer's own environment.

It gets what helps our models most: cosine logits with our scale, our width, dropout and batch,
and a sampled softmax. Its cost is in proportion to its window, so that is 10 events, which holds
nine in ten Diginetica sessions whole. It trains until validation has not improved for two epochs.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

PATIENCE, MOST_EPOCHS = 2, 30


def dataset_of(sequences):
    rows = [(n, item, at) for n, items in enumerate(sequences) for at, item in enumerate(items)]
    frame = pd.DataFrame(rows, columns=[Columns.User, Columns.Item, Columns.Datetime])
    frame[Columns.Datetime] = pd.to_datetime(frame[Columns.Datetime], unit="s")
    return Dataset.construct(frame.assign(**{Columns.Weight: 1.0}))


def main(given, answer):
    data = json.loads(Path(given).read_text())
    train, histories = dataset_of(data["train"]), dataset_of(data["histories"])
    labels = pd.Series(data["labels"])
    torch.manual_seed(0)
    model = SASRecModel(
        n_blocks=1,
        n_heads=2,
        n_factors=100,
        dropout_rate=0.25,
        session_max_len=10,
        loss="sampled_softmax",
        n_negatives=64,
        lr=8e-3,
        batch_size=512,
        item_net_block_types=(IdEmbeddingsItemNet,),
        similarity_module_kwargs={"distance": "cosine"},
        lightning_module_kwargs={"logits_t": 1 / 13},
    )
    epochs, trained = [], 0.0
    while len(epochs) < MOST_EPOCHS:
        start = time.perf_counter()
        model.fit_partial(train, 1, 1)
        middle = time.perf_counter()
        lists = model.recommend(labels.index, histories, 20, False, on_unsupported_targets="ignore")
        rate = len(labels) / (time.perf_counter() - middle)
        trained += middle - start
        hits = (lists[Columns.Item] == lists[Columns.User].map(labels)).sum()
        epochs.append({"seconds": trained, "hr@20": hits / len(labels), "histories/s": rate})
        print(epochs[-1], flush=True)
        if max(epochs, key=lambda epoch: epoch["hr@20"]) not in epochs[-PATIENCE:]:
            break
    Path(answer).write_text(json.dumps(epochs))


if __name__ == "__main__":
    main(*sys.argv[1:])
