"""What only a GPU can show. `test_devices.py` checks the rest anywhere."""

import numpy as np
import pytest
import torch

from pyg_seqrec import Recommender
from pyg_seqrec.data import SequenceDataset, SequenceLoader
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.models import SRGNN, TAGNN
from pyg_seqrec.models.neural import Recipe
from pyg_seqrec.ops import target_scores
from pyg_seqrec.ops.batches import trust
from pyg_seqrec.ops.target_scores import Queries, cuda_attention, shared_scores
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
SESSIONS = Sequences.from_lists(np.random.default_rng(0).zipf(1.3, (60, 6)).clip(max=299).tolist())


@pytest.mark.parametrize("columns", [1, 513])
@pytest.mark.parametrize("graphs", [3, 4])
def test_the_triton_kernel_gives_the_plain_scores_and_gradients(columns, graphs):
    if cuda_attention(torch.device("cuda", 0)) is None:
        pytest.skip("Triton does not run here")
    ptr, batch = torch.tensor([0, 1, 6, 8, 10]), torch.tensor([0, 1, 1, 1, 1, 1, 2, 2, 3, 3])
    given = torch.randn(10, 7), 20 * torch.randn(10, 7), torch.randn(columns, 7)
    log_counts, weights, results = torch.rand(10), torch.randn(graphs, columns), []
    for like in torch.empty(0, dtype=torch.float64), torch.empty(0, device="cuda"):
        values, keys, candidates = inputs = [each.to(like).requires_grad_() for each in given]
        indices = batch.to(like.device), ptr.to(like.device)
        queries = Queries(values, keys, log_counts.to(like), *indices)
        scores = shared_scores(queries, candidates, graphs)
        results.append([scores, *torch.autograd.grad(scores, inputs, weights.to(like))])
    for expected, found in zip(*results, strict=True):
        torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_step_does_not_synchronise(sparse):
    model = TAGNN(3000, 8).cuda()
    trainer = Trainer(model, SESSIONS, Recipe(epochs=1, batch_size=32, learning_rate=0.01))
    model.embedding.sparse = sparse
    batches = iter(SequenceLoader(SequenceDataset(SESSIONS), 32, device="cuda"))
    trainer.step(trust(next(batches)), 0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.step(trust(batch), 0.01) for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("kind", [SRGNN, TAGNN])
@pytest.mark.parametrize("preset", ["paper", "tuned"])
@pytest.mark.parametrize("triton", [True, False])
def test_replayed_steps_train_the_model_of_plain_steps(kind, preset, triton, monkeypatch):
    def trained():
        torch.manual_seed(0)
        model = kind(3000, 8, preset, attributes=Sequences.from_lists([[0, 1], [2]] * 1500))
        model.observe(SESSIONS)
        recipe = Recipe(epochs=2, batch_size=32, learning_rate=1e-3, sparse=preset == "tuned")
        Trainer(model.cuda(), SESSIONS, recipe, validate=False, precision="float32").run()
        return model.state_dict()

    replayed = trained()
    monkeypatch.setattr(kind, "CAN_REPLAY", False)
    if not triton:
        monkeypatch.setattr(target_scores, "cuda_attention", lambda device: None)
    torch.testing.assert_close(replayed, trained(), rtol=1e-2, atol=3e-4)


@pytest.mark.parametrize("name", ["tagnn", "srgnn", "surge"])
@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_model_trained_on_cuda_learns_and_ranks_alike_on_the_cpu(
    name, preset, precision, tmp_path
):
    clicks = generated_sessions(1500, per_kind=20)
    options = {"preset": preset, "precision": precision, "learning_rate": 0.01}
    options |= {"epochs": 3} if preset == "paper" else {}  # without, it validates and calibrates
    on_cuda = Recommender(name, device="cuda", **options)
    on_cuda.fit(clicks, hold_out=True, checkpoint=tmp_path / "checkpoint").save(tmp_path)
    popular = Recommender("popular").fit(clicks, hold_out=True)
    assert on_cuda.evaluate(clicks).figures["hr@10"] > popular.evaluate(clicks).figures["hr@10"]

    history = on_cuda.read(clicks).to_lists()[0]
    found, expected = (each.recommend(history) for each in (on_cuda, Recommender.load(tmp_path)))
    assert [s for _, s in found] == pytest.approx([s for _, s in expected], abs=1e-2)
    assert on_cuda.explain(history, found[0].item).score == pytest.approx(found[0].score, abs=1e-2)
