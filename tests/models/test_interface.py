"""What every model promises."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch, Data

from pyg_seqrec import InputError
from pyg_seqrec.models import SRGNN, SURGE, TAGNN, Popular, SessionKNN
from pyg_seqrec.sequences import Sequences
from tests.strategies import LABELS, NUM_ITEMS, SESSIONS, batch_of

CATALOGUE = torch.arange(NUM_ITEMS)
MODELS = [
    (kind, preset) for kind in (SRGNN, TAGNN, SURGE, Popular, SessionKNN) for preset in kind.PRESETS
]


@pytest.fixture(params=MODELS, ids=lambda pair: f"{pair[0].__name__}-{pair[1]}")
def model(request):
    kind, preset = request.param
    model = kind(NUM_ITEMS, preset=preset)
    model.observe(Sequences.from_lists(torch.randint(NUM_ITEMS, (40, 4)).tolist()))
    return model.freeze()


def test_a_score_depends_on_neither_the_batch_nor_the_other_candidates(model):
    together = model.score(batch_of(SESSIONS), CATALOGUE)
    assert together.dtype == torch.float32
    for row, session in enumerate(SESSIONS):
        items = torch.randint(NUM_ITEMS, (1, 4))
        alone = model.score(batch_of([session]), items)
        torch.testing.assert_close(alone[0], together[row, items[0]], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("k", [1, 7, 1000])
@pytest.mark.parametrize("filtered", [False, True])
def test_top_k_equals_a_full_sort(model, k, filtered):
    batch, exclude, allowed = batch_of(SESSIONS), None, None
    scores = model.score(batch, CATALOGUE).detach().clone()
    if filtered:
        exclude, allowed = torch.stack([batch.batch, batch.x])[:, ::2], torch.rand(NUM_ITEMS) < 0.7
        scores[exclude[0], exclude[1]] = scores[:, ~allowed] = -torch.inf
    best, items = model.top_k(batch, k, exclude, allowed)
    torch.testing.assert_close(best, scores.sort(descending=True).values[:, :k])
    torch.testing.assert_close(
        torch.where(items < 0, -torch.inf, scores.gather(1, items % NUM_ITEMS)), best
    )
    assert all(len(set(row[row >= 0].tolist())) == (row >= 0).sum() for row in items)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.top_k(batch_of(SESSIONS), 0), "k must be"),
        (lambda m: m.top_k(batch_of([[NUM_ITEMS]]), 1), "from 0 to 29"),
        (lambda m: m.top_k(batch_of([[1], []]), 1), "at least one event"),
        (lambda m: m.top_k(batch_of([[1]])[0], 1), "expected a Batch"),
        (lambda m: m.top_k(batch_of([[1]]), 1, torch.tensor([[1], [0]])), "graph numbers"),
        (lambda m: m.top_k(batch_of([[1]]), 1, allowed=torch.tensor([True])), "mask of 30"),
        (lambda m: m.score(batch_of([[1]]), torch.tensor([-1])), "from 0 to 29"),
        (lambda m: m.score(batch_of([[1]]), torch.zeros(2, 3).long()), "must have shape"),
    ],
)
def test_bad_calls(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


def test_bad_labels_and_settings():
    with pytest.raises(InputError, match="needs one label"):
        TAGNN(NUM_ITEMS).loss(batch_of(SESSIONS))
    with pytest.raises(InputError, match="from 0 to 29"):
        TAGNN(NUM_ITEMS).loss(batch_of(SESSIONS, [*LABELS[1:], 30]))
    with pytest.raises(InputError, match="no preset 'best'"):
        TAGNN(NUM_ITEMS, preset="best")
    with pytest.raises(InputError, match="no setting 'width'"):
        TAGNN(NUM_ITEMS, width=3)
    with pytest.raises(InputError, match="num_steps must be"):
        TAGNN(NUM_ITEMS, num_steps=-1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_gives_the_cpus_results(model):
    batch = batch_of(SESSIONS, LABELS)
    expected = model.score(batch, CATALOGUE), model.top_k(batch, 5).scores
    model, batch = model.cuda(), batch.cuda()
    results = model.score(batch, CATALOGUE.cuda()), model.top_k(batch, 5).scores
    torch.testing.assert_close(results, expected, check_device=False, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
def test_graphs_built_another_way_rank_each_item_once_and_leave_the_others_alone(kind):
    model = kind(NUM_ITEMS).eval()
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    # A node for each event, and one with no event.
    x, edges = torch.tensor([3, 1, 3, 3, 11]), torch.tensor([[0, 1, 2], [1, 2, 3]])
    other = Data(x=x, edge_index=edges, event_index=torch.arange(4), y=torch.tensor([3]))
    usual = batch_of([[2, 5, 6]], [5])
    batch = Batch.from_data_list([other, usual[0]])
    scores = model.score(batch, CATALOGUE)
    torch.testing.assert_close(scores[1], model.score(usual, CATALOGUE)[0], rtol=1e-4, atol=1e-4)
    best = model.top_k(batch, NUM_ITEMS)
    assert sorted(best.items[0].tolist()) == CATALOGUE.tolist()
    torch.testing.assert_close(best.scores, scores.gather(1, best.items), rtol=1e-4, atol=1e-4)
    if kind is not SURGE:
        torch.testing.assert_close(model.loss(batch), cross_entropy(scores, batch.y))


@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
def test_resetting_drops_the_frozen_table(kind):
    model = kind(NUM_ITEMS).freeze()
    model.reset_parameters()
    torch.testing.assert_close(model.item_table(), model.embedding())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("kind", [SRGNN, TAGNN, SURGE])
def test_cuda_gives_the_cpus_gradients(kind):
    model, gradients = kind(NUM_ITEMS, preset="paper").eval(), []
    for device in ("cpu", "cuda"):
        scores = model.to(device).score(batch_of(SESSIONS).to(device), CATALOGUE.to(device))
        gradients.append(
            torch.autograd.grad(scores.square().sum(), model.embedding.weight)[0].cpu()
        )
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    model.loss(batch_of(SESSIONS, LABELS).cuda()).backward()
    assert model.embedding.weight.grad.isfinite().all()
