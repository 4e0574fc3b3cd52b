"""Saves the files that `test_releases.py` opens. Run it once for each new format version.

python -m tests.recommender.save_release
"""

import gzip
import json
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from pyg_seqrec import Recommender
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.recommender import archive
from pyg_seqrec.training import Trainer, loop

FORMATS = Path(__file__).with_name("formats")
SMALL = {"hidden_channels": 6, "precision": "float32"}


def dated_log(clicks):
    """Integer ids, users who come back, and a column that only an option finds."""
    ids = sorted({item for session in clicks for item in session})
    return [
        {"user": n % 100, "thing": ids.index(item), "time": 1_700_000_000 + 600 * n + step}
        for n, session in enumerate(clicks)
        for step, item in enumerate(session)
    ]


def save_models(folder, clicks, dated):
    ids = sorted({item for session in clicks for item in session})
    rows = [{"id": item, "title": item.upper(), "kind": item.split("-")[0]} for item in ids]
    items = pa.Table.from_pylist(rows)
    models = {name: Recommender(name).fit(clicks[:50]) for name in ("knn", "popular")}
    for name in ("tagnn", "srgnn", "surge"):
        models[name] = Recommender(name, **SMALL).fit(clicks, items=items, hold_out=True)
        paper = Recommender(name, preset="paper", epochs=3, learning_rate=0.03, **SMALL)
        models[f"{name}-paper"] = paper.fit(clicks)
    large = generated_sessions(1500, per_kind=200)
    models["trend-and-index"] = Recommender(settings={"trend": 0.5}, **SMALL).fit(large)
    models["dated"] = Recommender(**SMALL).fit(
        pa.Table.from_pylist(dated), hold_out=True, item_column="thing", session_gap=30
    )

    expected = {}
    for name, model in models.items():
        histories = [[3, 5], [20]] if name == "dated" else [*clicks[:3], ["unknown"]]
        expected[name] = [(each, [*model.recommend(each, k=len(ids))]) for each in histories]
        if name.endswith("index"):
            model.build_index(large, 0.9)
        model.save(folder / name)
    return expected


def save_checkpoint(path, clicks):
    """Stops just after a validation, when a checkpoint has all of its parts."""
    options, take = {"model": "tagnn", **SMALL}, Trainer.checkpoint

    def until_validated(trainer):
        if trainer.report.validation and trainer.report.step > 1:
            raise KeyboardInterrupt
        return take(trainer)

    with (
        patch.multiple(loop, FIRST_CHECKPOINT_SECONDS=0, _WORK_PER_CHECKPOINT=0),
        patch.object(Trainer, "checkpoint", until_validated),
        suppress(KeyboardInterrupt),
    ):
        Recommender(**options).fit(clicks, checkpoint=path)
    return options


if __name__ == "__main__":
    folder, clicks = FORMATS / str(archive.FORMAT_VERSION), generated_sessions(700, per_kind=4)
    folder.mkdir(parents=True)  # a released format's files are never replaced
    dated = dated_log(clicks)
    record = {"models": save_models(folder, clicks, dated), "clicks": clicks, "dated": dated}
    record["checkpoint"] = save_checkpoint(folder / archive.CHECKPOINT_FILE, clicks)
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
