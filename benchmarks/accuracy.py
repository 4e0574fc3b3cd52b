"""Every run behind docs/results.md and docs/ablations.md. If stopped, it resumes.

python -m benchmarks.accuracy [PATTERN...] [--data FOLDER] [--device cuda]

A run is named `part/data/model/variant/seed`, and patterns such as `test/lastfm/*` choose among
them. Results are kept in accuracy.json, from which the tables are written. Delete an entry to run
it again. Several copies of the command share out the runs.
"""

import json
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import cyclopts
from filelock import FileLock, Timeout

from benchmarks.accuracy_plan import run_names
from benchmarks.accuracy_runs import run
from benchmarks.accuracy_tables import with_tables
from pyg_seqrec.atomic import atomic_write

RESULTS = Path(__file__).with_name("accuracy.json")
PAGES = [Path(__file__).parents[1] / "docs" / name for name in ("results.md", "ablations.md")]


def saved():
    return json.loads(RESULTS.read_text())


def save(results):
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 5))
    lines = (f"{json.dumps(key)}: {json.dumps(rounded[key])}" for key in sorted(rounded))
    with atomic_write(RESULTS) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def main(
    *patterns: str,
    data: Path | None = None,
    device: str = "cpu",
    timed: bool = True,
    work: Path = Path("results/accuracy"),
):
    """Run what is missing, and write the tables.

    Args:
        data: A folder with a folder for each data set. By default they are downloaded.
        timed: Turn this off if the machine is doing other work.
        work: Where checkpoints and models are kept.
    """
    work.mkdir(parents=True, exist_ok=True)
    for name in (n for pattern in patterns or ["*"] for n in run_names() if fnmatch(n, pattern)):
        folder = work / name.replace("/", "-")
        with suppress(Timeout), FileLock(f"{folder}.lock", timeout=0):
            if name not in saved():
                result = run(name, data, folder, device) | ({} if timed else {"seconds": None})
                with FileLock(work / "results.lock"):
                    save(saved() | {name: result})
                print("finished", name)
    with FileLock(work / "results.lock"):
        for page in PAGES:
            page.write_text(with_tables(page.read_text("utf-8"), saved()), "utf-8")


if __name__ == "__main__":
    cyclopts.run(main)
