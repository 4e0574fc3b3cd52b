"""Sparse against dense layouts, for SURGE's learned graphs and for session graphs.

python -m benchmarks.layouts
"""

import argparse
import csv
import os
import platform
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks import layouts_histories as histories
from benchmarks import layouts_report as report
from benchmarks import layouts_sessions as sessions
from benchmarks.layouts_histories import LAYOUTS, STAGES, Case
from benchmarks.layouts_timing import Timer
from pyg_seqrec import InputError, read_log
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.ops.hardware import resolve_device

PARTS = ("sweep", "auto", "sessions")
EPSILONS = (0.005, 0.02, 0.1, 0.5)
# Events, histories and candidates.
SWEEP = (
    *[(10, 100, 5), (50, 20, 5), (250, 4, 5), (1000, 1, 5), (4000, 1, 5), (10_000, 1, 5)],
    *[(50, 1, 5), (250, 1, 5), (50, 2, 100), (250, 1, 100), (1000, 1, 30)],
)
# The rule of `layout="auto"` was fitted to the sweep, and to none of these.
UNSEEN = (
    *[Case(30, 24, 8, 0.25), Case(140, 8, 3, 0.02), Case(100, 2, 60, 0.15)],
    *[Case(350, 4, 10, 0.03), Case(450, 1, 40, 0.07), Case(550, 2, 4, 0.35)],
    *[Case(800, 1, 24, 0.01), Case(1300, 1, 4, 0.04), Case(1800, 1, 6, 0.015)],
    *[Case(2200, 1, 18, 0.05), Case(3000, 1, 3, 0.15), Case(5000, 1, 2, 0.02)],
)
COLUMNS = (
    *["part", "stage", *Case._fields, "layout"],
    *["forward_ms", "forward_backward_ms", "peak_mb", "difference", "skipped"],
)


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=PARTS)
    add("--events", nargs="+", type=int, help="history lengths; each size flag replaces the sweep")
    add("--histories", nargs="+", type=int, help="histories in a batch")
    add("--candidates", nargs="+", type=int, help="candidates for each history, at least 2")
    add("--epsilons", nargs="+", type=float, default=EPSILONS)
    add("--stages", nargs="+", choices=STAGES, default=STAGES)
    add("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    add("--session-batches", nargs="+", type=int, default=(1, 4, 16, 100, 512, 4096))
    add("--history-data", help="a log or a data set's name, whose events are cut into histories")
    add("--session-data", help="a log or a data set's name; generated sessions by default")
    add("--device", default="cpu")
    add("--memory", type=float, default=3, help="skip what would need more gigabytes")
    add("--max-seconds", type=float, default=2.5, help="skip higher ε once a pass takes longer")
    add("--seconds", type=float, default=0.1, help="how long to repeat each measurement")
    add("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    add("--out", type=Path, default=Path("results"), help="the folder for the CSV and the plot")
    add("--page", type=Path, help="a Markdown page whose tables and plot to refresh")
    options = parser.parse_args(argv)
    sizes = [*(options.events or []), *(options.histories or []), *options.session_batches]
    if min(sizes) < 1 or min(options.candidates or [2]) < 2:
        parser.error("sizes must be at least 1, and --candidates at least 2")
    return options


def sweep_cases(options):
    sizes = SWEEP
    if options.events or options.histories or options.candidates:
        sizes = product(
            options.events or [250], options.histories or [4], options.candidates or [5]
        )
    return [Case(*size, epsilon) for size in sizes for epsilon in sorted(options.epsilons)]


def measurements(options, timer):
    stream = np.random.default_rng(0).integers(20_000, size=100_000)
    if options.history_data:
        stream = read_log(resolve(options.history_data)).sequences.items

    def run(cases, stages, timer, *more):
        limits = options.memory, options.max_seconds
        return histories.measure(cases, stages, [*options.layouts, *more], stream, timer, *limits)

    if {"sweep", "auto"} & {*options.only}:  # load the kernels before any clock runs
        list(run([Case(20, 2, 2, 0.5)], STAGES, timer._replace(seconds=0)))
        list(run([Case(20, 2, 16, 0.5)], ["model"], timer._replace(seconds=0), "auto"))
    if "sweep" in options.only:
        yield "sweep", run(sweep_cases(options), options.stages, timer)
    if "auto" in options.only:  # differences of 15% take more repeats to see
        yield (
            "auto",
            run(UNSEEN, ["model"], timer._replace(seconds=4 * timer.seconds, repeats=6), "auto"),
        )
    if "sessions" in options.only:
        data = resolve(options.session_data) if options.session_data else generated_sessions()
        sequences = read_log(data).sequences
        list(sessions.measure([1], sequences, timer._replace(seconds=0)))
        yield "sessions", sessions.measure(options.session_batches, sequences, timer)


def conditions(options, timer):
    clock = "CPU time" if options.cpu_time else "wall time"
    return (
        f"{_hardware(timer.device)}, torch {torch.__version__}, "
        f"threads: {torch.get_num_threads()}, {clock}"
    )


def _hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores)"


def main(argv=None):
    options = parse(argv)
    clock = time.process_time if options.cpu_time else time.perf_counter
    timer = Timer(resolve_device(options.device), options.seconds, clock)
    options.out.mkdir(parents=True, exist_ok=True)
    parts = {}
    with (options.out / "layouts.csv").open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for part, rows in measurements(options, timer):
            print(f"Measuring {part}; rows appear in {file.name}", file=sys.stderr)
            for row in rows:
                writer.writerow({"part": part, **row})
                parts.setdefault(part, []).append(row)

    tables = [
        ("sweep", "fastest", report.fastest_table),
        ("sweep", "cost", report.cost_table),
        ("auto", "auto", report.auto_table),
        ("sessions", "sessions", report.session_table),
    ]
    note = f"Measured on {conditions(options, timer)}."
    sections = {
        name: f"{make(parts[part])}\n\n{note}" for part, name, make in tables if part in parts
    }
    for name, section in sections.items():
        print(f"\n## {name}\n{section}")
    if options.page:
        report.update_page(options.page, sections)
    if "sweep" in parts:
        folder = options.page.parent if options.page else options.out
        report.plot(parts["sweep"], folder / "layouts.png")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
