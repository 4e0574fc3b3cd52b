"""RecBole's SRGNN, for `benchmarks.against_peers`. It runs in the peer's own environment.

The paper's settings: 100 channels, one step, batch 100, full softmax. Sessions are cut to 20
events, since RecBole pads each to the limit.
"""

import json
import os
import sys
import time
from itertools import islice
from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender import SRGNN
from recbole.trainer import Trainer

WARM_UP = 10


def main(given, answer):
    data, answer = json.loads(Path(given).read_text()), Path(answer).absolute()
    os.chdir(answer.parent)  # RecBole writes its logs where it runs
    Path("sessions").mkdir(exist_ok=True)
    with open("sessions/sessions.inter", "w") as file:
        file.write("user_id:token\titem_id:token\ttimestamp:float\n")
        for n, items in enumerate(data["train"]):
            file.writelines(f"{n}\t{item}\t{at}\n" for at, item in enumerate(items))
    settings = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "MAX_ITEM_LIST_LENGTH": 20,
        "embedding_size": 100,
        "step": 1,
        "loss_type": "CE",
        "train_neg_sample_args": None,
        "train_batch_size": 100,
        "weight_decay": 1e-5,
        "eval_args": {"split": {"RS": [0.98, 0.01, 0.01]}, "order": "TO", "group_by": "none"},
        "use_gpu": False,
    }
    config = Config("SRGNN", "sessions", config_dict=settings)
    loader = data_preparation(config, create_dataset(config))[0]
    trainer, batches = Trainer(config, SRGNN(config, loader.dataset)), iter(loader)
    trainer._train_epoch(islice(batches, WARM_UP), 0)
    start = time.perf_counter()
    trainer._train_epoch(islice(batches, data["steps"]), 0)
    answer.write_text(json.dumps(100 * data["steps"] / (time.perf_counter() - start)))


if __name__ == "__main__":
    main(*sys.argv[1:3])
