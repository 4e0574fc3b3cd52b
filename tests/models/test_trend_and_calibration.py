from dataclasses import replace

import pytest
import torch

from benchmarks.dense_tagnn import dense_scores, pad
from pyg_seqrec.models import SRGNN, SURGE, TAGNN, neural
from pyg_seqrec.models.neural import Recipe
from pyg_seqrec.models.surge_blend import TERMS
from pyg_seqrec.ops.calibration import likeliest_weights
from pyg_seqrec.sequences import Sequences
from pyg_seqrec.training import Trainer
from tests.strategies import LABELS, NUM_ITEMS, SESSIONS, batch_of

CATALOGUE = torch.arange(NUM_ITEMS)


@torch.no_grad()
@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_trend_moves_scores_and_top_k_but_not_the_loss(kind, dtype):
    model, batch = kind(NUM_ITEMS, 8, trend=1).to(dtype).eval(), batch_of(SESSIONS, LABELS)

    def results():
        torch.manual_seed(0)
        return model.score(batch, CATALOGUE), model.loss(batch)

    before, loss = results()
    model.trend.normal_(std=3)
    scores, same_loss = results()
    assert same_loss == loss
    expected = before + model.trend if kind is SURGE else dense_scores(model, pad(SESSIONS))
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)
    best = model.freeze().top_k(batch, 5)
    torch.testing.assert_close(tuple(best), tuple(scores.topk(5)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
def test_only_tuned_models_of_sessions_in_time_order_follow_trends(kind):
    unordered = Sequences.from_lists(SESSIONS).profile()
    ordered = replace(unordered, is_chronological=True)
    assert kind.settings_for("tuned", ordered)["trend"] > 0
    assert "trend" not in kind.settings_for("tuned", unordered)
    assert "trend" not in kind.settings_for("paper", ordered)


def test_the_fit_recovers_the_weights_that_made_the_labels():
    logits, terms, wanted = 2 * torch.randn(4000, 12), torch.randn(4000, 12, 3), torch.arange(3.0)
    logits[:, -2:] = -torch.inf
    labels = (0.7 * (logits + terms @ wanted)).softmax(1).multinomial(1)[:, 0]
    found = likeliest_weights(logits, terms, labels, torch.zeros(3))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.1)
    torch.testing.assert_close(likeliest_weights(logits[:0], terms[:0], labels[:0], wanted), wanted)


@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
@pytest.mark.parametrize("repeats", [False, True])
def test_calibration_learns_whether_held_out_labels_repeat(kind, repeats):
    model, items = kind(NUM_ITEMS, 8).freeze(), torch.rand(400, NUM_ITEMS).argsort(1)[:, :4]
    batch = batch_of(items[:, :3].tolist(), items[:, 0 if repeats else 3].tolist())
    model.calibrate([(batch, None)])
    is_own = (model.top_k(batch, 3).items[..., None] == items[:, None, :3]).any(2)
    assert abs(is_own.float().mean().item() - repeats) < 0.05


def test_the_fit_sees_counts_without_its_labels_and_the_model_keeps_those_of_all(monkeypatch):
    # Each pair is in one sequence, so a held-out label has no votes unless they leak.
    lists = [[2 * n % 40, 40 + n // 20] for n in range(2400)]
    sequences, model, calls = Sequences.from_lists(lists), SURGE(160, 8, shortlist=160), []
    model.observe(sequences)
    monkeypatch.setattr(
        neural, "likeliest_weights", lambda *given: calls.append(given) or given[-1]
    )
    Trainer(model, sequences, Recipe(epochs=3, batch_size=2400, learning_rate=1e-3)).run()
    [(_, terms, labels, _)] = calls
    of_labels = dict(zip(TERMS, terms[torch.arange(240), labels].T, strict=True))
    assert not of_labels["next"].any() and terms[..., [*TERMS].index("next")].any()
    assert of_labels["popularity"].expm1().max() < 19.5
    assert model.item_counts[40:].eq(20).all()
    assert len(model.blend.pairs.partners) == 2 * 2400
