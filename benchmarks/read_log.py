"""A large CSV log to sequences: `read_log` against pandas, each in a fresh process.

python -m benchmarks.read_log --events 2_000_000 20_000_000
"""

import argparse
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.measure import isolated, report


def write_log(path, events, text_ids):
    """A month of interleaved sessions, five clicks long on average, over 200,000 items.

    Rows are in order of arrival, which is up to a minute after the click.
    """
    random = np.random.default_rng(0)
    session = random.integers(events // 5, size=events)
    start = random.integers(30 * 86_400_000, size=events // 5)
    clicked = 1_700_000_000_000 + start[session] + random.integers(600_000, size=events)
    rows = np.argsort(clicked + random.integers(60_000, size=events))
    item = 214_000_000 + (200_000 * random.random(events) ** 3).astype(np.int64)
    columns = {"session_id": session[rows], "item_id": item, "timestamp": clicked[rows]}
    if text_ids:
        for name, prefix in (("session_id", "s"), ("item_id", "sku")):
            digits = pa.array(columns[name]).cast(pa.string())
            columns[name] = pc.binary_join_element_wise(prefix, digits, "-")
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def with_read_log():
    import pandas  # noqa: F401  (Arrow imports it on first use, where it is installed)

    from pyg_seqrec.logs import read_log

    def read(path):
        log = read_log(path)
        return log.sequences.items, log.sequences.lengths

    return read


def with_pandas(options):
    import pandas as pd

    def read(path):
        frame = pd.read_csv(path, **options)
        frame["session_id"], _ = pd.factorize(frame["session_id"])
        frame["item_id"], _ = pd.factorize(frame["item_id"])
        frame = frame.sort_values(["session_id", "timestamp"], kind="stable")
        return frame["item_id"].to_numpy(), frame.groupby("session_id").size().to_numpy()

    return read


def timed(path, reader, *arguments):
    """Wall seconds, CPU seconds and a checksum of the result. Imports are not timed."""
    read = reader(*arguments)
    wall, cpu = time.perf_counter(), time.process_time()
    items, lengths = read(path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return wall, cpu, (zlib.crc32(items), zlib.crc32(lengths))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--text-ids", action="store_true", help="ids such as sku-17, not numbers")
    arguments = parser.parse_args()
    readers = {
        "pandas": (with_pandas, {}),
        "pandas, pyarrow engine": (with_pandas, {"engine": "pyarrow"}),
        "pandas, ids as text": (with_pandas, {"dtype": {"session_id": str, "item_id": str}}),
        "read_log": (with_read_log,),
    }
    rows = []
    for events in arguments.events:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "clicks.csv"
            isolated(write_log, path, events, arguments.text_ids)
            results = {name: isolated(timed, path, *reader) for name, reader in readers.items()}
        (baseline, _, expected), _ = results["pandas"]
        for name, ((wall, cpu, checksum), peak) in results.items():
            assert checksum == expected, f"{name} gave other sequences than pandas"
            speedup = f"{baseline / wall:.1f}×"
            rows.append([f"{events:,}", name, f"{wall:.2f}", f"{cpu:.2f}", speedup, f"{peak:,.0f}"])
    report("CSV to sequences", ["events", "reader", "s", "CPU s", "speed", "peak MB"], rows)


if __name__ == "__main__":
    main()
