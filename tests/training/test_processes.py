"""Two CPU processes under `torchrun`, against one. Run as a script, this is their program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_seqrec import InputError, Recommender, all_processes
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.models import SRGNN, SURGE, TAGNN
from pyg_seqrec.models.neural import Recipe
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Trainer

# 65 examples: the last step has one, which leaves a process without any.
SESSIONS = Sequences.from_lists(np.random.default_rng(0).zipf(1.3, (13, 6)).clip(max=199).tolist())
RUNS = {
    "tagnn": (TAGNN, {"samples": 32}, False),
    "tagnn, sparse": (TAGNN, {"samples": 32}, True),
    "srgnn, paper": (SRGNN, {"preset": "paper"}, False),
    "surge, sparse": (SURGE, {"samples": 32}, True),
    "surge, paper": (SURGE, {"preset": "paper", "dropout": 0.2}, False),
}


def trained(name):
    """In float64, since Adam magnifies the rounding of a gradient that is nearly zero."""
    kind, settings, sparse = RUNS[name]
    torch.manual_seed(0)
    model = kind(200, 8, **settings).double()
    model.observe(SESSIONS)
    recipe = Recipe(epochs=2, batch_size=16, learning_rate=0.01, sparse=sparse)
    Trainer(model, SESSIONS, recipe, validate=False, precision="float32").run()
    return model.state_dict()


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(__file__, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", RUNS)
def test_two_processes_make_the_same_updates_as_one(results, name):
    torch.testing.assert_close(results[0][name], results[1][name], rtol=0, atol=0)
    torch.testing.assert_close(results[0][name], trained(name), rtol=0, atol=1e-7)


def test_all_processes_get_each_refusal(results):
    assert results[0]["refusals"] == results[1]["refusals"]
    causes = ["their data", "their starting weights", "their model", "cannot make the folder"]
    assert all(cause in text for cause, text in zip(causes, results[1]["refusals"], strict=True))


def test_the_commands_give_one_model_and_one_answer(tmp_path):
    data, model = tmp_path / "users.txt", tmp_path / "model"
    lines = (f"u{n} {' '.join(items)}\n" for n, items in enumerate(generated_sessions(300, 5)))
    data.write_text("".join(lines))
    record = torchrun("-m", "pyg_seqrec", "train", data, "--out", model, "--epochs=2", "--json")
    assert json.loads(record)["training"]["epochs"] == 2
    assert [path.name for path in model.iterdir()] == ["model.safetensors"]
    shared = json.loads(torchrun("-m", "pyg_seqrec", "evaluate", model, data, "--json"))
    assert shared == pytest.approx(Recommender.load(model).evaluate(data).to_dict())


def refusal(work):
    with pytest.raises(InputError) as error:
        work()
    return str(error.value)


if __name__ == "__main__":
    rank, clicks = int(os.environ["RANK"]), generated_sessions(30, 3)
    own = Recommender("srgnn", epochs=1, seed=rank).fit(clicks, hold_out=True)
    with all_processes():
        found = {name: trained(name) for name in RUNS}
        found["refusals"] = [
            refusal(lambda: Recommender("popular").fit([[1, 2, rank]])),
            refusal(lambda: Recommender("srgnn").fit(clicks, start_from=own)),
            refusal(lambda: own.evaluate(clicks)),
            refusal(lambda: own.save(Path(__file__) / "model")),
        ]
    torch.save(found, Path(sys.argv[1]) / f"{rank}.pt")
