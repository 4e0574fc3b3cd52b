"""Every test run behind docs/results.md. Stop it at any time: it goes on where it was.

python -m benchmarks.accuracy [PATTERN...] [--data FOLDER] [--seeds 3]

A run is named `data/model/variant/seed`, and patterns such as `lastfm/*` choose among them. Results
are kept in accuracy.json, from which the tables are written. Delete an entry to run it again.
"""

import json
import re
import statistics
from fnmatch import fnmatch
from pathlib import Path

import cyclopts

from pyg_seqrec import Recommender
from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.datasets.files import SOURCES, resolve

RESULTS = Path(__file__).with_name("accuracy.json")
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SESSIONS = {"diginetica": "Diginetica", "yoochoose1_64": "Yoochoose 1/64"}
HISTORIES = {"lastfm": "LastFM", "amazon-beauty": "Beauty"}
VARIANTS = {"default": {}, "paper": {"preset": "paper"}}
SESSION_MODELS = [
    *(f"{model}/default" for model in ("popular", "knn", "srgnn", "tagnn")),
    *(f"{model}/paper" for model in ("srgnn", "tagnn")),
]
HISTORY_MODELS = [f"{model}/default" for model in ("popular", "knn", "tagnn", "surge")]
SAMPLED = ["hr@10", "ndcg@10", "auc", "gauc", "mrr", "ndcg@2"]


def run_names(seeds):
    """The baselines and the long `paper` runs have one seed."""
    for seed in range(seeds):
        for sets, models in (HISTORIES, HISTORY_MODELS), (SESSIONS, SESSION_MODELS):
            for model in models:
                if not seed or not re.search("popular|knn|paper", model):
                    yield from (f"{data}/{model}/{seed}" for data in sets)


def run(name, folder, work, device):
    data, model, variant, seed = name.split("/")
    path = Path(resolve(data)) if folder is None else folder / data / SOURCES[data].log
    checkpoint = work / name.replace("/", "-") / "checkpoint.safetensors"
    is_resumed = checkpoint.exists()
    recommender = Recommender(model, seed=int(seed), device=device, **VARIANTS[variant])
    recommender.fit(path, hold_out=True, checkpoint=checkpoint, resume=True).save(checkpoint.parent)
    training = recommender.describe()["training"]
    result = {"full": recommender.evaluate(path).figures, "epochs": training.get("epochs")}
    result |= {"device": device, "validation": training.get("validation")}
    if data in HISTORIES:
        negatives = path.with_name("LastFM_sample.txt") if data == "lastfm" else 99
        result["sampled"] = recommender.evaluate(path, negatives=negatives).figures
    checkpoint.unlink(missing_ok=True)
    return result | {"seconds": None if is_resumed else training["seconds"]}


def cell(runs, protocol, metric):
    """In percent: the mean, and with several seeds their standard deviation."""
    values = [100 * each[protocol][metric] for each in runs]
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"


def label(model):
    return "`{}`".format(model.removesuffix("/default").replace("/", "`, `"))


def full_table(runs_of, sets, models, metrics):
    title = " / ".join(metrics).upper()
    yield ["model", *(heading for name in sets.values() for heading in (f"{name} {title}", "s"))]
    for model in models:
        row = []
        for runs in (runs_of(data, model) for data in sets):
            times = [each["seconds"] for each in runs if each["seconds"] is not None]
            row.append(" / ".join(cell(runs, "full", metric) for metric in metrics) if runs else "")
            row.append(f"{statistics.mean(times):.0f}" if times else "")
        if any(row):
            yield [label(model), *row]


def sampled_table(runs_of):
    yield ["data", "model", *map(str.upper, SAMPLED)]
    for data, name in HISTORIES.items():
        for model in HISTORY_MODELS:
            if runs := runs_of(data, model):
                yield [name, label(model), *(cell(runs, "sampled", each) for each in SAMPLED)]


def with_tables(page, results):
    """Each table follows a comment that names it."""

    def runs_of(data, model):
        return [each for name, each in results.items() if name.startswith(f"{data}/{model}/")]

    tables = {
        "sessions": full_table(runs_of, SESSIONS, SESSION_MODELS, ["hr@20", "mrr@20"]),
        "histories": full_table(runs_of, HISTORIES, HISTORY_MODELS, ["hr@10", "ndcg@10"]),
        "sampled": sampled_table(runs_of),
    }
    for name, (head, *rows) in tables.items():
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
        marker = f"<!-- table: {name} -->\n"
        page = re.sub(rf"{marker}(\|.*\n)*", marker + lines, page)
    return page


def main(
    *patterns: str,
    data: Path | None = None,
    seeds: int = 1,
    timed: bool = True,
    device: str = "cpu",
    work: Path = Path("results/accuracy"),
):
    """Run what is missing, and write the tables.

    Args:
        data: A folder with a folder for each data set. By default they are downloaded.
        timed: Turn this off if the machine is doing other work.
        work: Where checkpoints and models are kept.
    """
    for name in run_names(seeds):
        is_wanted = any(fnmatch(name, pattern) for pattern in patterns or ["*"])
        if is_wanted and name not in json.loads(RESULTS.read_text()):
            print(
                name, result := run(name, data, work, device) | ({} if timed else {"seconds": None})
            )
            results = json.loads(RESULTS.read_text()) | {name: result}
            lines = (f"{json.dumps(key)}: {json.dumps(results[key])}" for key in sorted(results))
            with atomic_write(RESULTS) as file:
                file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    PAGE.write_text(with_tables(PAGE.read_text(), json.loads(RESULTS.read_text())))


if __name__ == "__main__":
    cyclopts.run(main)
