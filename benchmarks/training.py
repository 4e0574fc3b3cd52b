"""The rate of the real training loop, and how near it is to the machine's matrix rate.

python -m benchmarks.training diginetica
"""

import time
from contextlib import suppress
from math import inf
from unittest.mock import patch

import cyclopts
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import matrix_rate, report
from pyg_seqrec import read_log
from pyg_seqrec.datasets.files import resolve
from pyg_seqrec.logs import split_log
from pyg_seqrec.models import SRGNN, TAGNN
from pyg_seqrec.ops import target_scores
from pyg_seqrec.training import Trainer

WARM_UP = 5


class Enough(Exception):
    pass


class Stopwatch(Trainer):
    """Notes when each step ends, and stops after `steps` of them."""

    def ends(self, steps):
        self._ends, self._steps = [], steps
        with suppress(Enough):
            self.run()
        return self._ends

    def step(self, batch, learning_rate):
        loss = super().step(batch, learning_rate)
        self._ends.append(time.perf_counter())
        if len(self._ends) == self._steps:
            raise Enough
        return loss


def stopwatch(model, sequences):
    model.observe(sequences)
    precision = "float32" if model.preset == "paper" else "auto"
    recipe = model.recipe(sequences.profile())
    return Stopwatch(model, sequences, recipe, validate=False, precision=precision)


def examples_per_second(model, sequences, steps):
    """Building the batches and the optimiser included."""
    trainer = stopwatch(model, sequences)
    ends = trainer.ends(WARM_UP + steps)[WARM_UP - 1 :]
    return trainer.recipe.batch_size * (len(ends) - 1) / (ends[-1] - ends[0])


def operations_per_example(model, sequences, steps=20):
    """Those of the matrix products, less any that are only repeated to save memory."""
    trainer = stopwatch(model, sequences)
    with (
        FlopCounterMode(display=False) as counter,
        patch.object(target_scores, "TILE_ELEMENTS", inf),
    ):
        trainer.ends(steps)
    return counter.get_total_flops() / steps / trainer.recipe.batch_size


def main(data: str, steps: int = 150):
    train, rows = split_log(read_log(resolve(data))).train, []
    for kind in (TAGNN, SRGNN):
        for preset in ("tuned", "paper"):
            model = kind(len(train.vocabulary), preset=preset)
            rate = examples_per_second(model, train.sequences, steps)
            work = operations_per_example(model, train.sequences)
            limit = matrix_rate(float32_only=preset == "paper")
            figures = f"{rate:,.0f}", f"{work / 1e6:.1f}", f"{limit / 1e9:.0f}"
            rows.append((kind.__name__, preset, *figures, f"{rate * work / limit:.0%}"))
    columns = ["model", "preset", "examples/s", "MFLOP each", "limit, GFLOP/s", "share"]
    report("Training", columns, rows)


if __name__ == "__main__":
    cyclopts.run(main)
