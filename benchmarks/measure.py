"""Timing and memory helpers for the benchmarks."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.table import Table


def seconds(run, repeats=5, warmup=1):
    """The median time of `run()`."""
    times = []
    for _ in range(warmup + repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warmup:])


def peak_megabytes():
    """The most resident memory that this process has held (Linux)."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def isolated(function, *args):
    """`function(*args)` in a fresh process, and that process's peak megabytes, imports included."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result(), pool.submit(peak_megabytes).result()


def report(title, columns, rows):
    table = Table(*columns, title=title)
    for row in rows:
        table.add_row(*map(str, row))
    Console().print(table)
