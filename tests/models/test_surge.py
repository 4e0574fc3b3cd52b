import pytest
import torch
import torch.nn.functional as F

from benchmarks import plain_surge
from pyg_seqrec import InputError
from pyg_seqrec.models import SURGE, surge, surge_network
from pyg_seqrec.ops.batches import Shard
from pyg_seqrec.sequences import Profile, Sequences
from tests.strategies import LABELS, NUM_ITEMS, SESSIONS, batch_of, plain_pair_counts, plain_votes

CATALOGUE = torch.arange(NUM_ITEMS)
EVERYTHING = CATALOGUE.expand(len(SESSIONS), -1)
# SURGE alone, with all that `tuned` adds to it.
EXTRAS = {"preset": "paper", "heads": 2, "clusters": 7, "num_positions": 9, "similarity": 2.0}
VARIANTS = {
    "paper": {"preset": "paper"},
    "extras": {**EXTRAS, "position_form": "scale_free", "epsilon": 0.2},
    "ablated": {"preset": "paper", "clusters": 0, "cluster_aware": False},
}
FLOAT32 = {"rtol": 1e-3, "atol": 2e-5, "check_dtype": False}


def lively(**settings):
    """Weights large enough for every part to move the score."""
    model = SURGE(NUM_ITEMS, 6, attention_channels=4, **settings)
    for name, weight in model.named_parameters():
        weight.data += (0.01 if "repeat" in name else 0.3) * torch.randn_like(weight)
    return model.eval()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("layout", ["dense", "edges", "csr", "torch_sparse"])
@pytest.mark.parametrize("megabytes", [4, 0.003], ids=["one tile", "many tiles"])
def test_the_loss_and_its_gradients_match_the_plain_form(variant, layout, megabytes, monkeypatch):
    if layout == "torch_sparse":
        pytest.importorskip("torch_sparse")
    weights = {"link_weight": 0.1, "entropy_weight": 0.2, "position_weight": 0.03}
    model = lively(**VARIANTS[variant], **weights, layout=layout, tile_megabytes=megabytes).double()
    items = surge._with_negatives(Shard.of_step(torch.tensor(LABELS), 0, 1), NUM_ITEMS, 4)
    monkeypatch.setattr(surge, "_with_negatives", lambda *_: items)
    loss, expected = (
        model.loss(batch_of(SESSIONS, LABELS)),
        plain_surge.loss(model, SESSIONS, items),
    )
    torch.testing.assert_close(loss, expected)
    leaves = list(model.parameters())
    wanted = torch.autograd.grad(expected, leaves)
    torch.testing.assert_close(torch.autograd.grad(loss, leaves), wanted)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("megabytes", [4, 0.01])
def test_the_fused_kernel_matches_the_plain_form(variant, megabytes, monkeypatch):
    model = lively(**VARIANTS[variant], tile_megabytes=megabytes)
    monkeypatch.delattr(surge_network.InterestNetwork, "_interests")
    sessions = SESSIONS if megabytes > 1 else SESSIONS[1:3]
    items = torch.randint(NUM_ITEMS, (len(sessions), 250))
    with torch.no_grad():
        scores = model.score(batch_of(sessions), items)
        expected = plain_surge.score(model, sessions, items)
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("clusters", [1, 7, 30])
@pytest.mark.parametrize("longest", [1, 17, 90])
def test_the_training_kernel_matches_the_plain_form(clusters, longest, monkeypatch):
    weights = {"link_weight": 0.1, "entropy_weight": 0.2, "position_weight": 0.003}
    model = lively(**EXTRAS | {"heads": 1, "clusters": clusters}, **weights)
    sessions = [torch.randint(NUM_ITEMS, (size,)).tolist() for size in (longest, 1, 16, 3)]
    items = torch.randperm(20).view(4, 5)
    monkeypatch.setattr(surge, "_with_negatives", lambda *_: items)
    monkeypatch.setattr(model.network.pooling, "assign", None)
    loss = model.loss(batch_of(sessions, items[:, 0].tolist()))
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    expected = plain_surge.loss(model.double(), sessions, items)
    wanted = torch.autograd.grad(expected, list(model.parameters()))
    torch.testing.assert_close((loss, gradients), (expected, wanted), **FLOAT32)


@pytest.mark.parametrize("factor", [30, 1e6])
def test_very_large_logits_stay_right_with_and_without_the_kernel(factor):
    model = lively(preset="paper", epsilon=0.1)
    model.network.attention.query_score.out.weight.data *= factor
    expected = plain_surge.score(model, SESSIONS, EVERYTHING)
    for mode in torch.enable_grad, torch.no_grad:
        with mode():
            scores = model.score(batch_of(SESSIONS), CATALOGUE)
        torch.testing.assert_close(scores, expected, rtol=1e-3, atol=1e-3)


def test_negatives_cover_all_items_but_the_label():
    items = surge._with_negatives(Shard.of_step(torch.arange(4), 0, 1), 4, 200)
    for label, row in enumerate(items.tolist()):
        assert row[0] == label
        assert set(row[1:]) == {0, 1, 2, 3} - {label}


@pytest.mark.parametrize("preset", SURGE.PRESETS)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("heads", [1, 2])
def test_every_parameter_gets_a_gradient(preset, autocast, heads):
    model = SURGE(NUM_ITEMS, 8, preset, heads=heads, rerank_share=1.0)
    model.observe(Sequences.from_lists(SESSIONS))
    with torch.autocast("cpu", enabled=autocast):
        loss = model.loss(batch_of(SESSIONS, LABELS))
    loss.backward()
    for name, weight in model.named_parameters():
        assert weight.grad.isfinite().all() and weight.grad.any(), name


@pytest.mark.parametrize("preset", SURGE.PRESETS)
@pytest.mark.parametrize(("num_items", "history"), [(1, [0]), (3, [1] * 9), (3, [2, 0, 1])])
@pytest.mark.parametrize("scale", [0, 1, 1e3], ids=["zero vectors", "plain", "long vectors"])
def test_degenerate_histories_stay_finite(preset, num_items, history, scale):
    model, batch = SURGE(num_items, 4, preset), batch_of([history], [0])
    model.embedding.weight.data *= scale
    model.loss(batch).backward()
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.grad is not None)
    assert model.eval().top_k(batch, 3).scores.isfinite().all()


def plain_head(model, history):
    head, table = model.head, model.embedding()
    events = (table + 5 * model.settings.event_shift * head.shift)[history[::-1]]
    views = F.normalize((5 * head.log_weight[:, : len(history)]).exp(), dim=1) @ events
    u = views.sum(0) + 1.5 * head.mix(views.flatten())
    logits = model.settings.logit_scale * F.cosine_similarity(table, u[None])
    ages = [history[::-1].index(item) if item in history else None for item in range(NUM_ITEMS)]
    extra = [0 if age is None else head.repeat[0] + head.repeat[1] / (1 + age) for age in ages]
    return torch.stack([logit + 100 * more for logit, more in zip(logits, extra, strict=True)])


def test_the_heads_loss_is_a_softmax_over_its_plain_logits():
    model = lively(rerank=False, samples=10_000).double()
    logits = torch.stack([plain_head(model, history) for history in SESSIONS])
    loss = model.loss(batch_of(SESSIONS, LABELS))
    expected = F.cross_entropy(logits, torch.tensor(LABELS))
    torch.testing.assert_close(loss, expected)
    leaves = list(model.parameters())
    wanted = torch.autograd.grad(expected, leaves)
    torch.testing.assert_close(torch.autograd.grad(loss, leaves), wanted)


def test_the_reranker_trains_on_the_heads_likely_items_but_never_the_label(monkeypatch):
    model, calls = lively(samples=10_000, negatives=300, position_weight=0).double(), []
    run = surge.tiled_training_logits
    monkeypatch.setattr(surge, "tiled_training_logits", lambda *a: calls.append(a) or run(*a))
    loss = model.loss(batch_of(SESSIONS, LABELS))
    *_, chosen, vectors = calls[0]
    items, labels = (vectors @ model.embedding().T).argmax(2), torch.tensor(LABELS)
    assert torch.equal(items == labels[chosen, None], (torch.arange(301) == 0).expand_as(items))

    head = torch.stack([plain_head(model, history) for history in SESSIONS])
    odds = head.scatter(1, labels[:, None], -torch.inf).softmax(1)[chosen]
    assert (F.one_hot(items[:, 1:], NUM_ITEMS).double().mean(1) - odds).abs().max() < 0.1
    logits = plain_surge.score(model, [SESSIONS[row] for row in chosen], items)
    corrected = logits - head[chosen].gather(1, items) / 2
    expected = F.cross_entropy(head, labels) - corrected.log_softmax(1)[:, 0].mean()
    torch.testing.assert_close(loss, expected, rtol=0, atol=1e-3)  # less the tiny regularisers


def test_the_recipe_and_the_shifts_follow_the_data():
    tiny, large = Profile(20, 100, 9, 80, 0.0), Profile(10**5, 10**7, 10**6, 99 * 10**5, 0.0)
    model = SURGE(9, 2)
    assert model.recipe(tiny).batch_size < model.recipe(large).batch_size
    assert model.recipe(tiny).epochs > model.recipe(large).epochs
    assert SURGE(9, 2, **SURGE.settings_for("tuned", tiny)).head.shift is not None
    assert SURGE(9, 2, **SURGE.settings_for("tuned", large)).head.shift is None


@torch.no_grad()
@pytest.mark.parametrize("k", [3, 12])
def test_top_k_reranks_the_heads_shortlist_after_exclusions(k):
    model, batch = lively(shortlist=8), batch_of(SESSIONS)
    training = torch.randint(NUM_ITEMS, (40, 2)).tolist()
    model.observe(Sequences.from_lists(training))
    weight = model.blend.weight.normal_()
    head = torch.stack([plain_head(model, history) for history in SESSIONS])
    votes = torch.stack(
        [torch.tensor(plain_votes(plain_pair_counts(training), each)) for each in SESSIONS]
    ).float()
    total = head + weight[0] * plain_surge.score(model, SESSIONS, EVERYTHING)
    total += weight[1] * model.item_counts.log1p() + weight[7] * votes[..., 5]
    total += (votes[..., :5] * torch.tensor([1, 1, 3, 3, 100])).log1p() @ weight[2:7]
    torch.testing.assert_close(model.score(batch, CATALOGUE), total, rtol=1e-4, atol=1e-4)

    exclude, allowed = torch.stack([torch.arange(len(head)), head.argmax(1)]), CATALOGUE % 4 > 0
    head[exclude[0], exclude[1]] = head[:, ~allowed] = -torch.inf
    shortlist = head.topk(min(max(2 * k, 8), 21)).indices  # 21 items are left
    expected = shortlist.gather(1, total.gather(1, shortlist).topk(k).indices)
    assert torch.equal(model.top_k(batch, k, exclude, allowed).items, expected)


@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_explain_gives_the_plain_forms_graph_importance_and_clusters(layout):
    model, history = lively(preset="paper", layout=layout), SESSIONS[-1]
    evidence = model.explain(batch_of([[4, 2], history]), torch.tensor([0, 7]))
    network, h = model.network, model.embedding(torch.tensor([history]))
    mask = torch.ones(1, len(history), dtype=torch.bool)
    adj = plain_surge.metric_graph(network.metric, h, mask)
    target = model.embedding(torch.tensor([7]))
    fused, gamma = plain_surge.fusion(network.attention, h, adj, target, mask)
    torch.testing.assert_close(evidence.weight[2:], gamma[0])
    clusters = plain_surge.assignment(network.pooling, fused, adj, mask)[0].argmax(1)
    assert torch.equal(evidence.cluster[2:], clusters)
    assert torch.equal(evidence.edge_index[:, 2:].flip(0).T - 2, adj[0].nonzero())


def test_float_features_take_the_place_of_ids():
    features, batch = torch.randn(NUM_ITEMS, 5), batch_of(SESSIONS)
    model = SURGE(NUM_ITEMS, 6, features=features).eval()
    model.blend.weight[-1] = 0  # without ids, nothing is a repeat
    expected = model.score(batch, CATALOGUE)
    batch.x = features[batch.x]
    torch.testing.assert_close(model.score(batch, CATALOGUE), expected)


@pytest.mark.parametrize("preset", SURGE.PRESETS)
def test_reset_parameters_forgets_training(preset):
    model = lively(preset=preset)
    before = [weight.clone() for weight in model.parameters()]
    model.reset_parameters()
    assert not any(map(torch.equal, model.parameters(), before))


@pytest.mark.parametrize(
    "settings",
    [{"epsilon": 0}, {"epsilon": 1.5}, {"layout": "coo"}, {"heads": 0}, {"rerank": False}],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} must be"):
        SURGE(NUM_ITEMS, preset="paper", **settings)


def test_a_history_past_the_limit_is_refused():
    with pytest.raises(InputError, match="keep fewer events or lower epsilon"):
        SURGE(2, 2).score(batch_of([[1] * 30_000]), torch.tensor([0]))


def test_summed_assignments_match_the_plain_form():
    model, items = lively(preset="paper", aggr="sum"), torch.randint(NUM_ITEMS, (len(SESSIONS), 20))
    assert model.network.pooling.aggr == "sum"
    with torch.no_grad():
        scores, expected = (
            model.score(batch_of(SESSIONS), items),
            plain_surge.score(model, SESSIONS, items),
        )
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)
