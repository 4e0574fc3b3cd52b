"""Times the same work in several layouts, checks that they agree, and records their memory."""

import ctypes
import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.measure import peak_megabytes

TOLERANCE = 2e-3
"""The largest relative difference, in the 2-norm, between outputs or gradients that agree."""


class Work(NamedTuple):
    forward: Callable
    """Gives the output; timed without autograd."""
    objective: Callable
    """Gives what the backward pass starts from."""
    leaves: list
    """All that gets a gradient."""
    comparable: Callable
    """From the output, and after a backward pass: tensors that each layout must reproduce."""


class Timer(NamedTuple):
    device: torch.device
    seconds: float
    """About how long to keep repeating each measurement. Slower work runs once."""
    clock: Callable = time.perf_counter
    repeats: int = 1
    """The fewest runs of work that takes under a second."""

    def compare(self, works):
        """For each named `Work`, its milliseconds, its memory and its difference from the first."""
        rows, expected, samples = {}, None, {}
        for name, work in works.items():
            before = _reset_peak(self.device)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                both, _ = self._timed(_forward_and_backward, work)
            peak = _peak(self.device) - before
            forward, out = self._timed(_forward, work)
            found = [tensor.detach().clone() for tensor in work.comparable(out)]
            expected = expected or found
            difference = max(map(_difference, found, expected))
            if not difference <= TOLERANCE:
                raise AssertionError(f"{name} differs from {next(iter(works))} by {difference:.1e}")
            rows[name] = {"peak_mb": round(peak, 1), "difference": float(f"{difference:.1e}")}
            samples[name, _forward], samples[name, _forward_and_backward] = [forward], [both]
            _clear(work)

        # Taking turns spreads a busy spell of the machine over all layouts.
        while due := [key for key, times in samples.items() if self._needs_more(times)]:
            for name, run in due:
                samples[name, run].append(self._timed(run, works[name])[0])
                _clear(works[name])
        for (name, run), times in samples.items():
            column = "forward_ms" if run is _forward else "forward_backward_ms"
            rows[name][column] = round(1e3 * statistics.median(times[1:] or times), 4)
        return rows

    def _needs_more(self, times):
        return sum(times) < self.seconds or (len(times) < self.repeats and times[0] < 1)

    def _timed(self, run, work):
        start = self.clock()
        result = run(work)
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return self.clock() - start, result


def _forward(work):
    with torch.no_grad():
        return work.forward()


def _forward_and_backward(work):
    out = work.objective()
    # A sparse adjacency's own construction is shared by all repeats, so the graph is kept.
    out.backward(torch.ones_like(out), retain_graph=True, inputs=work.leaves)


def _clear(work):
    for leaf in work.leaves:
        leaf.grad = None


def _difference(found, expected):
    difference = ((found - expected).norm() / expected.norm().clamp(min=1e-30)).item()
    return math.inf if math.isnan(difference) else difference


def _reset_peak(device):
    """Start a new peak from the megabytes in use; NaN where the system cannot."""
    if device.type != "cpu":
        torch.accelerator.reset_peak_memory_stats()
        return _peak(device)
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
        return peak_megabytes()
    return math.nan


def _peak(device):
    if device.type != "cpu":
        return torch.accelerator.max_memory_allocated() / 1e6
    return peak_megabytes() if Path("/proc/self/status").exists() else math.nan
