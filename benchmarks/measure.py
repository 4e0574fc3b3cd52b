"""Timing and memory helpers for the benchmarks."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from pyg_seqrec.ops.hardware import has_fast_bfloat16


def seconds(run, repeats=5, warmup=1):
    """The median time of `run()`."""
    times = []
    for _ in range(warmup + repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warmup:])


@cache
def matrix_rate(float32_only=False):
    """The machine's limit: operations a second in the fastest of several products and types."""
    rates = []
    has_bfloat16 = not float32_only and has_fast_bfloat16(torch.device("cpu"))
    for rows, inner, columns in [(700, 100, 2048), (2048, 2048, 2048)]:
        for dtype in [torch.float32, torch.bfloat16][: 1 + has_bfloat16]:
            a, b = torch.randn(rows, inner, dtype=dtype), torch.randn(columns, inner, dtype=dtype)
            runs = [partial(torch.mm, a, b.T, out=a @ b.T)]
            if torch.backends.mkldnn.is_available():
                runs.append(partial(torch.nn.functional.linear, a.to_mkldnn(), b.to_mkldnn()))
            rates += [2 * rows * inner * columns / seconds(run, 9) for run in runs]
    return max(rates)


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
