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


def save_models(folder, clicks):
    ids = sorted({item for session in clicks for item in session})
    rows = [{"id": item, "title": item.upper(), "kind": item.split("-")[0]} for item in ids]
    items = pa.Table.from_pylist(rows)
    models = {name: Recommender(name).fit(clicks[:50]) for name in ("knn", "popular")}
    for name in ("tagnn", "srgnn", "surge"):
        models[name] = Recommender(name, **SMALL).fit(clicks, items=items, hold_out=True)
        paper = Recommender(name, preset="paper", epochs=1, **SMALL)
        models[f"{name}-paper"] = paper.fit(clicks[:50])
    large = generated_sessions(1500, per_kind=200)
    models["trend-and-index"] = Recommender(settings={"trend": 0.5}, **SMALL).fit(large)

    expected, histories = {}, [*clicks[:3], ["unknown"]]
    for name, model in models.items():
        expected[name] = [dict(model.recommend(history, k=len(ids))) for history in histories]
        if name.endswith("index"):
            model.build_index(large, 0.9)
        model.save(folder / name)
    return {"histories": histories, "models": expected}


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
    record = save_models(folder, clicks) | {"clicks": clicks}
    record["checkpoint"] = save_checkpoint(folder / archive.CHECKPOINT_FILE, clicks)
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
