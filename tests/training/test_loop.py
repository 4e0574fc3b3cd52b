import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from pyg_seqrec import InputError
from pyg_seqrec.models import TAGNN
from pyg_seqrec.models.neural import Recipe
from pyg_seqrec.ops.hardware import has_fast_bfloat16, resolve_device
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Trainer, loop
from pyg_seqrec.training.optimizer import RowAdam
from pyg_seqrec.training.schedule import Schedule, cut_last_events, cut_sequences
from tests.strategies import batch_of

RINGS = Sequences.from_lists([[(start + n) % 600 for n in range(7)] for start in range(600)])
RECIPE = Recipe(epochs=4, batch_size=400, learning_rate=0.03, sparse=True)


def trainer(recipe=RECIPE, **options):
    torch.manual_seed(0)
    model = TAGNN(600, 16, samples=64)
    model.observe(RINGS)
    return Trainer(model, RINGS, recipe, **options)


def weights_after(run):
    run.run()
    return run.model.state_dict()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns(precision):
    run = trainer(replace(RECIPE, epochs=6), precision=precision, validate=False)
    run.run()
    best = run.model.top_k(batch_of([[n, n + 1] for n in range(500)]), 3).items
    assert (best == torch.arange(2, 502)[:, None]).any(1).float().mean() > 0.8


def test_a_seed_fixes_the_model_and_the_callers_random_state_is_left_alone():
    run = trainer(replace(RECIPE, epochs=1))
    before = torch.get_rng_state()
    first = weights_after(run)
    assert torch.equal(torch.get_rng_state(), before)
    torch.testing.assert_close(weights_after(trainer(run.recipe)), first, rtol=0, atol=0)
    other = weights_after(trainer(run.recipe, seed=1))
    assert not torch.equal(other["embedding.weight"], first["embedding.weight"])


def test_resuming_from_any_checkpoint_gives_the_same_model(monkeypatch):
    monkeypatch.setattr(loop, "FIRST_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_WORK_PER_CHECKPOINT", 0)
    whole, checkpoints = trainer(), []
    whole.run(save=lambda checkpoint: checkpoints.append(copy.deepcopy(checkpoint)))
    assert [check["epoch"] for check in whole.report.validation] == [1, 2, 3]
    for checkpoint in (checkpoints[12], checkpoints[26], checkpoints[-1]):
        resumed = trainer()
        resumed.restore(checkpoint)
        torch.testing.assert_close(weights_after(resumed), whole.model.state_dict(), rtol=0, atol=0)


def test_a_run_that_gets_worse_returns_to_its_best_epoch(monkeypatch):
    run, evaluate, snapshots = (
        trainer(replace(RECIPE, epochs=5, batch_size=2000)),
        loop.evaluate_full,
        [],
    )

    def worse_at_the_third_check(ranker, cases):
        snapshots.append(ranker.model.embedding.weight.detach().clone())
        ranks = np.full(len(cases), [3.0, 2.0, 9.0][len(snapshots) - 1])
        return replace(evaluate(ranker, cases), ranks=ranks)

    step = run.step
    monkeypatch.setattr(loop, "evaluate_full", worse_at_the_third_check)
    monkeypatch.setattr(run, "step", lambda batch, rate: step(batch, rate * (len(snapshots) < 3)))
    report = run.run()
    assert (report.best_epoch, report.epochs) == (2, 3)
    assert torch.equal(run.model.embedding.weight, snapshots[1])


def test_validation_is_cut_by_whole_sequences_and_rejoins_for_the_closing_epochs(monkeypatch):
    rest, held = cut_sequences(RINGS, 300, seed=0)
    assert len(held) == 300
    assert sorted(rest.to_lists() + held.sequences.to_lists()) == RINGS.to_lists()
    assert cut_sequences(RINGS.take(np.arange(50)), 300, seed=0) is None

    run, sizes = trainer(replace(RECIPE, batch_size=4000)), []
    monkeypatch.setattr(
        run, "step", lambda batch, _: sizes.append(batch.num_graphs) or torch.ones(())
    )
    run.run()
    assert sizes == [3240, 3240, 3240, 3600]


@pytest.mark.parametrize(("sequences", "length", "each"), [(600, 7, 1), (30, 101, 10), (9, 9, 0)])
def test_histories_give_their_last_events_to_validation(sequences, length, each):
    lists = np.arange(sequences * length).reshape(sequences, length).tolist()
    cut = cut_last_events(Sequences.from_lists([*lists, [0]]), 300, seed=0)
    if not each:
        assert cut is None
        return
    labels = cut[1].labels(np.arange(len(cut[1])))
    assert len(labels) == 300 and (labels % length >= length - each).all()
    assert sorted([*cut[0].items, *labels]) == [0, *range(sequences * length)]


def test_the_schedules():
    linear = Schedule.plan("linear", 4, validate=True)
    assert [linear.rate_factor(epoch, 0, 1000) for epoch in range(5)] == [0.01, 0.75, 0.5, 0.25, 0]
    assert [linear.cut_back(1).rate_factor(1, step, 1000) for step in (0, 500)] == [0.75, 0.375]
    steps = [Schedule.plan("step", 8, False).rate_factor(epoch, 5, 10) for epoch in (2, 3, 6)]
    assert steps == pytest.approx([1, 0.1, 0.01])
    cut_back = Schedule.plan("step", 8, True).cut_back(4)
    assert [cut_back.rate_factor(epoch, 0, 10) for epoch in (3, 4)] == pytest.approx([0.1, 0.01])


@pytest.mark.parametrize("sparse", [False, True])
def test_row_adam_is_adam_on_the_rows_in_use(sparse):
    ours = torch.nn.Embedding(5, 3, sparse=sparse)
    theirs = torch.nn.Embedding.from_pretrained(ours.weight.detach().clone(), freeze=False)
    row_adam, adam = RowAdam(ours, 0.0), torch.optim.Adam(theirs.parameters(), 0.1)
    for _ in range(3):
        for table in (ours, theirs):
            table(torch.tensor([3, 1, 3])).pow(3).sum().backward()
        row_adam.step(0.1)
        adam.step()
        adam.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_divergence_is_an_error():
    run = trainer()
    run.model.head.lin_key.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="diverged"):
        run.run()


@pytest.mark.parametrize(
    ("features", "fast"), [({"avx2": True}, False), ({"avx512_bf16": True}, True)]
)
def test_precision_follows_the_hardware(monkeypatch, features, fast):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert has_fast_bfloat16(torch.device("cpu")) is trainer().bfloat16 is fast


@pytest.mark.parametrize("name", ["tpu9", "cuda:99", "meta"])
def test_a_missing_device_is_one_message(name):
    with pytest.raises(InputError, match="cannot use device"):
        resolve_device(name)
